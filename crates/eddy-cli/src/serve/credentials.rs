//! The server's certificates, and those that it asks of clients.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use aws_lc_rs::hmac;
use eddy_http::ALPN;
use eddy_quic::rustls::pki_types::CertificateDer;
use eddy_quic::tls::{self, Certificates, ClientAuth, Identity};
use eddy_quic::{Secrets, rustls};

use super::certificate::Store;
use super::listen;
use crate::failure::{Exit, Failure, note};
use crate::os;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Certificates")]
pub(super) struct CredentialArgs {
    /// A certificate chain, PEM or DER; repeat it with --key for other names
    /// [default: a self-signed one, kept between runs]
    #[arg(long, value_name = "FILE")]
    cert: Vec<PathBuf>,
    /// The certificate's private key, PEM or DER
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Admit only clients with a certificate from one of the authorities in this file
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
}

/// What tells one version of a file from the next: its times, size and inode.
type Stamp = Option<(SystemTime, u64, Option<(u64, i64, i64)>)>;

impl CredentialArgs {
    pub(super) fn has_certificates(&self) -> bool {
        !self.cert.is_empty()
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

    fn identities(&self) -> Result<Vec<Identity>, Failure> {
        if self.cert.len() > self.key.len() {
            return Err(Exit::Usage.with("each --cert needs its private key; add --key FILE"));
        } else if self.cert.len() < self.key.len() {
            return Err(Exit::Usage.with("each --key needs its certificate; add --cert FILE"));
        }
        let read = |(cert, key)| Identity::from_files(cert, key).map_err(explain);
        self.cert.iter().zip(&self.key).map(read).collect()
    }

    fn tls(&self, certificates: Certificates) -> Result<rustls::ServerConfig, Failure> {
        let clients = self.client_ca.as_ref().map_or(Ok(ClientAuth::None), ClientAuth::from_file);
        let tls = clients.and_then(|clients| tls::server_with(certificates, clients, ALPN));
        tls.map_err(|error| Exit::Local.with(error).advise("check --client-ca"))
    }

    fn stamps(&self) -> Vec<Stamp> {
        let stamp = |path: &PathBuf| {
            let metadata = path.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), os::inode_change(&metadata)))
        };
        self.cert.iter().chain(&self.key).map(stamp).collect()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Credentials {
    certificates: Certificates,
    files: Arc<Mutex<Files>>,
    /// The self-signed certificate, if that is in use.
    cacert: Option<PathBuf>,
    /// It is derived from the first private key at the start.
    lasting_key: hmac::Key,
}

/// The certificates in use, and where they came from.
#[derive(Debug)]
struct Files {
    args: CredentialArgs,
    /// As they were before the files were read.
    stamps: Vec<Stamp>,
    in_use: Vec<CertificateDer<'static>>,
}

impl Files {
    fn read(args: &CredentialArgs) -> Result<(Self, Vec<Identity>), Failure> {
        let (stamps, identities) = (args.stamps(), args.identities()?);
        let in_use =
            identities.iter().filter_map(|it| it.certificates().first().cloned()).collect();
        Ok((Self { args: args.clone(), stamps, in_use }, identities))
    }
}

impl Credentials {
    pub(super) fn load(args: &CredentialArgs, addresses: &[SocketAddr]) -> Result<Self, Failure> {
        let ((files, mut identities), mut cacert) = (Files::read(args)?, None);
        // There is no better one to keep, and renewing it may need a running server.
        args.cert.iter().zip(&identities).filter_map(|it| check_dates(it).err()).for_each(note);
        if identities.is_empty() {
            let store = Store::in_data_directory().ok_or_else(Store::homeless)?;
            identities.push(store.identity(&listen::names(addresses))?);
            cacert = Some(store.certificate());
        }
        let certificates = Certificates::new(&identities).map_err(explain)?;
        let lasting_key = hmac::Key::new(hmac::HMAC_SHA256, identities[0].key().secret_der());
        Ok(Self { certificates, files: Arc::new(Mutex::new(files)), cacert, lasting_key })
    }

    /// The secret of the server with this unique `name`, if it has no secret file. It outlasts a restart, so
    /// the server can reset its old connections, and their clients need not wait for a time-out.
    pub(super) fn lasting_secrets(&self, name: &str) -> Secrets {
        let tag = hmac::sign(&self.lasting_key, format!("eddy stateless reset {name}").as_bytes());
        Secrets::new(tag.as_ref().try_into().expect("SHA-256 gives 32 bytes"), &[])
    }

    pub(super) fn tls(&self) -> Result<rustls::ServerConfig, Failure> {
        self.files().args.tls(self.certificates.clone())
    }

    pub(super) fn cacert(&self) -> Option<&Path> {
        self.cacert.as_deref()
    }

    /// The files, if any is not as it was when the certificates in use were read. This blocks.
    pub(super) fn changed(&self) -> Option<CredentialArgs> {
        let files = self.files();
        (files.args.stamps() != files.stamps).then(|| files.args.clone())
    }

    /// Uses the certificates of `args` from now on, or keeps all as they are. One that has expired
    /// while in use does not hold up the others. This blocks.
    pub(super) fn replace(&self, args: &CredentialArgs) -> Result<(), Failure> {
        let ((new, identities), mut files) = (Files::read(args)?, self.files());
        let is_new =
            |it: &Identity| it.certificates().first().is_none_or(|own| !files.in_use.contains(own));
        args.cert.iter().zip(&identities).filter(|(_, it)| is_new(it)).try_for_each(check_dates)?;
        self.certificates.replace(&identities).map_err(explain)?;
        *files = new;
        Ok(())
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn check_dates((path, identity): (&PathBuf, &Identity)) -> Result<(), Failure> {
    let ((start, end), now) = (identity.validity().into_inner(), SystemTime::now());
    let problem = match (now < start, now > end) {
        (true, _) => format!("is not valid before {}", httpdate::fmt_http_date(start)),
        (_, true) => format!("expired on {}", httpdate::fmt_http_date(end)),
        _ => return Ok(()),
    };
    Err(Exit::Local.with(format_args!("the certificate in {path:?} {problem}")))
}

fn explain(error: tls::Error) -> Failure {
    match error {
        tls::Error::Read { .. } => Exit::Local
            .with(error)
            .advise("check --cert and --key, or leave both out for a self-signed certificate"),
        _ => Exit::Local.with(error),
    }
}
