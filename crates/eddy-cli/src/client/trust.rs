//! The flags that say whom to believe, and who to be.

use std::path::PathBuf;
use std::sync::Arc;

use eddy_http::ALPN;
use eddy_quic::rustls::{self, KeyLogFile};
use eddy_quic::tls::{self, Identity, Trust};
use eddy_transfer::fs::durable::{self, Access};

use super::explain::GIVE_IT;
use crate::failure::{Exit, Failure};

#[derive(Debug, clap::Args)]
pub(crate) struct TrustArgs {
    /// Trust the certificates in FILE, PEM or DER, instead of the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Accept any certificate, and so any impostor
    #[arg(short = 'k', long)]
    insecure: bool,
    /// Present the certificate chain in FILE to a server that asks for one
    #[arg(short = 'E', long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The key for --cert [default: in the same file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl TrustArgs {
    pub(crate) fn tls(&self, needs_trust: bool) -> Result<rustls::ClientConfig, Failure> {
        let trust = match &self.cacert {
            _ if !needs_trust => Ok(Trust::Fingerprints(Vec::new())),
            _ if self.insecure => Ok(Trust::Insecure),
            Some(path) => Trust::from_file(path),
            None => Ok(Trust::Platform),
        };
        let identity = self
            .cert
            .as_ref()
            .map(|cert| Identity::from_files(cert, self.key.as_ref().unwrap_or(cert)));
        let identity = identity
            .transpose()
            .map_err(|error| Exit::Local.with(error).advise("check --cert and --key"))?;
        let tls = trust.and_then(|trust| match &identity {
            Some(identity) => tls::client_as(identity, trust, ALPN),
            None => tls::client(trust, ALPN),
        });
        let mut tls = tls.map_err(|error| match error {
            tls::Error::Contents { .. } => Exit::Local.with(error),
            _ => Exit::Local.with(error).advise(GIVE_IT),
        })?;
        // rustls would create the file for all to read. It reports any error itself.
        if let Some(path) = std::env::var_os("SSLKEYLOGFILE") {
            _ = durable::create_new(path.as_ref(), Access::Owner);
        }
        tls.key_log = Arc::new(KeyLogFile::new());
        tls.enable_early_data = true;
        Ok(tls)
    }
}
