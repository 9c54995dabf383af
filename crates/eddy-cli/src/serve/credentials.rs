//! The server's certificates, and those that it asks of clients.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use eddy_http::ALPN;
use eddy_quic::rustls;
use eddy_quic::tls::{self, Certificates, ClientAuth, Identity};

use super::certificate::Store;
use super::listen;
use crate::failure::{Exit, Failure, note};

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
type Stamp = Option<(SystemTime, u64, u64)>;

impl CredentialArgs {
    fn identities(&self) -> Result<Vec<Identity>, tls::Error> {
        self.cert.iter().zip(&self.key).map(|(cert, key)| Identity::from_files(cert, key)).collect()
    }

    fn stamps(&self) -> Vec<Stamp> {
        let stamp = |path: &PathBuf| {
            let metadata = path.metadata().ok()?;
            #[cfg(unix)]
            let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
            #[cfg(not(unix))]
            let inode = 0;
            Some((metadata.modified().ok()?, metadata.len(), inode))
        };
        self.cert.iter().chain(&self.key).map(stamp).collect()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Credentials {
    args: CredentialArgs,
    certificates: Certificates,
    /// Of the files, as they were before they were last read.
    stamps: Arc<Mutex<Vec<Stamp>>>,
    /// The self-signed certificate, if that is in use.
    cacert: Option<PathBuf>,
    /// The folder for that one.
    store: Option<PathBuf>,
}

impl Credentials {
    pub(super) fn load(args: &CredentialArgs, addresses: &[SocketAddr]) -> Result<Self, Failure> {
        let (store, stamps) = (Store::in_data_directory(), Arc::new(Mutex::new(args.stamps())));
        let (identities, cacert) = if args.cert.len() > args.key.len() {
            return Err(Exit::Usage.with("each --cert needs its private key; add --key FILE"));
        } else if args.cert.len() < args.key.len() {
            return Err(Exit::Usage.with("each --key needs its certificate; add --cert FILE"));
        } else if args.cert.is_empty() {
            let store = store.as_ref().ok_or_else(Store::homeless)?;
            (vec![store.identity(&listen::names(addresses))?], Some(store.certificate()))
        } else {
            (args.identities().map_err(explain)?, None)
        };
        let certificates = Certificates::new(&identities).map_err(explain)?;
        Ok(Self {
            args: args.clone(),
            certificates,
            stamps,
            cacert,
            store: store.map(Store::into_folder),
        })
    }

    pub(super) fn tls(&self) -> Result<rustls::ServerConfig, Failure> {
        let clients =
            self.args.client_ca.as_ref().map_or(Ok(ClientAuth::None), ClientAuth::from_file);
        let tls =
            clients.and_then(|clients| tls::server_with(self.certificates.clone(), clients, ALPN));
        tls.map_err(|error| Exit::Local.with(error).advise("check --client-ca"))
    }

    pub(super) fn cacert(&self) -> Option<&Path> {
        self.cacert.as_deref()
    }

    /// The files and folders that hold keys. This blocks.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &Path> {
        let certificates = self.args.cert.iter().chain(&self.args.client_ca);
        let with_keys = certificates.filter(|path| tls::holds_key(path.as_path()));
        self.args.key.iter().chain(&self.store).chain(with_keys).map(PathBuf::as_path)
    }

    /// Whether any file is not as it was at the last call. This blocks.
    pub(super) fn have_changed(&self) -> bool {
        let now = self.args.stamps();
        self.stamps.lock().is_ok_and(|mut last| std::mem::replace(&mut *last, now) != *last)
    }

    /// Reads all certificates again, or keeps all as they are. This blocks.
    pub(super) fn reload(&self) {
        if self.cacert.is_some() {
            return;
        }
        match self.args.identities().and_then(|new| self.certificates.replace(&new)) {
            Ok(()) => note("reloaded the certificates"),
            Err(error) => note(format_args!("keeping the old certificates: {error}")),
        }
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
