//! The server's certificates, and those that it asks of clients.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use eddy_http::ALPN;
use eddy_quic::rustls;
use eddy_quic::tls::{self, Certificates, ClientAuth, Identity};

use super::certificate::Store;
use super::listen;
use crate::failure::{Exit, Failure};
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

/// What tells one version of a file from the next: its time, size and inode.
type Stamp = Option<(SystemTime, u64, Option<u64>)>;

impl CredentialArgs {
    pub(super) fn has_certificates(&self) -> bool {
        !self.cert.is_empty()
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
            Some((metadata.modified().ok()?, metadata.len(), os::inode(&metadata)))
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
    /// The folder for that one.
    store: Option<PathBuf>,
}

/// Where the certificates in use came from.
#[derive(Debug)]
struct Files {
    args: CredentialArgs,
    /// As they were before the files were last read.
    stamps: Vec<Stamp>,
}

impl Files {
    fn of(args: &CredentialArgs) -> Self {
        Self { args: args.clone(), stamps: args.stamps() }
    }
}

impl Credentials {
    pub(super) fn load(args: &CredentialArgs, addresses: &[SocketAddr]) -> Result<Self, Failure> {
        let (store, files) = (Store::in_data_directory(), Arc::new(Mutex::new(Files::of(args))));
        let (mut identities, mut cacert) = (args.identities()?, None);
        if identities.is_empty() {
            let store = store.as_ref().ok_or_else(Store::homeless)?;
            identities.push(store.identity(&listen::names(addresses))?);
            cacert = Some(store.certificate());
        }
        let certificates = Certificates::new(&identities).map_err(explain)?;
        Ok(Self { certificates, files, cacert, store: store.map(Store::into_folder) })
    }

    pub(super) fn tls(&self) -> Result<rustls::ServerConfig, Failure> {
        self.files().args.tls(self.certificates.clone())
    }

    pub(super) fn cacert(&self) -> Option<&Path> {
        self.cacert.as_deref()
    }

    /// The folder that holds the key of the self-signed certificate.
    pub(super) fn store(&self) -> Option<&Path> {
        self.store.as_deref()
    }

    /// The files, if any is not as it was at the last call. This blocks.
    pub(super) fn changed(&self) -> Option<CredentialArgs> {
        let mut files = self.files();
        let now = files.args.stamps();
        (std::mem::replace(&mut files.stamps, now) != files.stamps).then(|| files.args.clone())
    }

    /// Uses the certificates of `args` from now on, or keeps all as they are. This blocks.
    pub(super) fn replace(&self, args: &CredentialArgs) -> Result<(), Failure> {
        let files = Files::of(args);
        self.certificates.replace(&args.identities()?).map_err(explain)?;
        *self.files() = files;
        Ok(())
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn explain(error: tls::Error) -> Failure {
    match error {
        tls::Error::Read { .. } => Exit::Local
            .with(error)
            .advise("check --cert and --key, or leave both out for a self-signed certificate"),
        _ => Exit::Local.with(error),
    }
}
