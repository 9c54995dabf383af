//! The flags that say how to connect.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::TypedValueParser;
use eddy_http::{ALPN, ClientOptions, Connector, Protocols};
use eddy_quic::rustls::{self, KeyLogFile};
use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{ClientConfig, Version};

use super::explain::GIVE_IT;
use super::paths::PathArgs;
use crate::failure::{Exit, Failure};
use crate::network::NetworkArgs;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Settings {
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
    /// Use HTTP/3 if QUIC gets through, and otherwise TCP; the default
    #[arg(long, group = "http")]
    http3: bool,
    /// Never fall back to TCP
    #[arg(long, group = "http")]
    http3_only: bool,
    /// Use TCP: HTTP/2, or HTTP/1.1 if the server lacks that
    #[arg(long, group = "http")]
    http2: bool,
    /// Use HTTP/1.1
    #[arg(long = "http1.1", group = "http")]
    http1: bool,
    /// Remember in FILE, in curl's format, where servers have HTTP/3 and where QUIC is blocked
    #[arg(long, value_name = "FILE", value_parser = clap::builder::OsStringValueParser::new().map(PathBuf::from))]
    pub(super) alt_svc: Option<PathBuf>,
    /// The QUIC version; implies --http3-only [default: as auto]
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["http2", "http1"])]
    quic_version: Option<VersionChoice>,
    /// Give up when the server is silent for this long [default: 10 to connect, then 30, or 300 if
    /// it keeps the connection alive]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    pub(super) paths: PathArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum VersionChoice {
    /// Start in v1, and switch to VReverso during the handshake if the server has it
    Auto,
    /// Only v1
    V1,
    /// Start in v1, and switch to v2 during the handshake if the server has it
    V2,
    /// Start in VReverso, and fall back if the server lacks it
    Reverso,
}

pub(super) fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 86400")
}

impl Settings {
    pub(super) fn connector(&self) -> Result<Connector, Failure> {
        let mut connector = Connector::new(self.quic()?);
        connector.gso = self.network.gso();
        Ok(connector)
    }

    pub(super) fn options(&self) -> ClientOptions {
        let mut options = ClientOptions::default();
        options.protocols = match self {
            Self { http1: true, .. } => Protocols::Http1,
            Self { http2: true, .. } => Protocols::Tcp,
            _ if self.http3_only || self.quic_version.is_some() || self.paths.are_wanted() => {
                Protocols::Http3
            }
            _ => Protocols::Any,
        };
        // QUIC's own timeout does not notice a response that makes no progress, because the server
        // acknowledges our keep-alives.
        options.timeout = self.timeout.or(options.timeout);
        options.max_http1_connections = 6;
        options
    }

    /// Whether a setting would be lost on TCP.
    pub(super) fn tunes_quic(&self) -> bool {
        self.network.is_tuned()
    }

    fn tls(&self) -> Result<rustls::ClientConfig, Failure> {
        let trust = match &self.cacert {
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
        tls.key_log = Arc::new(KeyLogFile::new());
        tls.enable_early_data = true;
        Ok(tls)
    }

    fn quic(&self) -> Result<ClientConfig, Failure> {
        let mut transport = self.network.transport()?;
        let idle_timeout = self.timeout.unwrap_or(Duration::from_secs(30));
        transport.handshake_timeout = self.timeout.unwrap_or(Duration::from_secs(10));
        transport.idle_timeout = Some(idle_timeout);
        // While a slow reader holds the transfer up, nothing else is sent. And after a NAT has
        // rebound, the server learns the new address only from a packet of ours.
        transport.keep_alive = Some((idle_timeout / 4).min(Duration::from_secs(1)));

        let mut config = ClientConfig::new(self.tls()?);
        config.transport = Arc::new(transport);
        match self.quic_version.unwrap_or(VersionChoice::Auto) {
            VersionChoice::Auto => {}
            VersionChoice::V1 => config.versions = vec![Version::V1],
            VersionChoice::V2 => config.versions = vec![Version::V2, Version::V1],
            VersionChoice::Reverso => config.first_version = Version::Reverso,
        }
        Ok(config)
    }
}
