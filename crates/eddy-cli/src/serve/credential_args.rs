//! The flags that name the server's certificates, and those that it asks of clients.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use eddy_http::ALPN;
use eddy_quic::rustls;
use eddy_quic::tls::{self, Certificates, ClientAuth, Identity};

use super::config::{Keys, Value};
use crate::failure::{Exit, Failure};
use crate::os;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Certificates")]
pub(super) struct CredentialArgs {
    /// A certificate chain, PEM or DER; repeat it with --key for other names
    /// [default: a self-signed one, kept between runs]
    #[arg(long, value_name = "FILE")]
    pub(super) cert: Vec<PathBuf>,
    /// The certificate's private key, PEM or DER
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Admit only clients with a certificate from one of the authorities in this file
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
}

/// What tells one version of a file from the next: its times, size and inode.
pub(super) type Stamp = Option<(SystemTime, u64, Option<(u64, i64, i64)>)>;

impl Keys for CredentialArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "cert" => self.cert = value.list(Value::path)?,
            "key" => self.key = value.list(Value::path)?,
            "client-ca" => self.client_ca = Some(value.path()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl CredentialArgs {
    pub(super) fn has_certificates(&self) -> bool {
        !self.cert.is_empty()
    }

    pub(super) fn client_ca(&self) -> Option<&Path> {
        self.client_ca.as_deref()
    }

    pub(super) fn has_client_ca(&self) -> bool {
        self.client_ca.is_some()
    }

    /// The files that hold keys. This blocks.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &Path> {
        let certificates = self.cert.iter().chain(&self.client_ca);
        let with_keys = certificates.filter(|path| tls::holds_key(path.as_path()));
        self.key.iter().chain(with_keys).map(PathBuf::as_path)
    }

    /// Whether the files can be used. No certificate is generated for this.
    pub(super) fn check(&self) -> Result<(), Failure> {
        let mut identities = self.identities()?;
        if identities.is_empty() {
            identities.push(Identity::self_signed(&["localhost"]).map_err(explain)?);
        }
        self.tls(Certificates::new(&identities).map_err(explain)?).map(drop)
    }

    /// Whether every certificate is valid now.
    pub(super) fn check_dates(&self) -> Result<(), Failure> {
        self.cert.iter().zip(&self.identities()?).try_for_each(check_dates)
    }

    pub(super) fn identities(&self) -> Result<Vec<Identity>, Failure> {
        if self.cert.len() > self.key.len() {
            return Err(Exit::Usage.with("each --cert needs its private key; add --key FILE"));
        } else if self.cert.len() < self.key.len() {
            return Err(Exit::Usage.with("each --key needs its certificate; add --cert FILE"));
        }
        let read = |(cert, key)| Identity::from_files(cert, key).map_err(explain);
        self.cert.iter().zip(&self.key).map(read).collect()
    }

    pub(super) fn tls(&self, certificates: Certificates) -> Result<rustls::ServerConfig, Failure> {
        let clients = self.client_ca.as_ref().map_or(Ok(ClientAuth::None), ClientAuth::from_file);
        let tls = clients.and_then(|clients| tls::server_with(certificates, clients, ALPN));
        tls.map_err(|error| Exit::Local.with(error).advise("check --client-ca"))
    }

    pub(super) fn stamps(&self) -> Vec<Stamp> {
        let stamp = |path: &PathBuf| {
            let metadata = path.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), os::inode_change(&metadata)))
        };
        self.cert.iter().chain(&self.key).map(stamp).collect()
    }
}

pub(super) fn check_dates((path, identity): (&PathBuf, &Identity)) -> Result<(), Failure> {
    let ((start, end), now) = (identity.validity().into_inner(), SystemTime::now());
    let problem = match (now < start, now > end) {
        (true, _) => format!("is not valid before {}", httpdate::fmt_http_date(start)),
        (_, true) => format!("expired on {}", httpdate::fmt_http_date(end)),
        _ => return Ok(()),
    };
    Err(Exit::Local.with(format_args!("the certificate in {path:?} {problem}")))
}

pub(super) fn explain(error: tls::Error) -> Failure {
    match error {
        tls::Error::Read { .. } => Exit::Local
            .with(error)
            .advise("check --cert and --key, or leave both out for a self-signed certificate"),
        _ => Exit::Local.with(error),
    }
}
