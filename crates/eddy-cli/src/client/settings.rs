//! The flags that say how to connect.

use std::time::Duration;

use eddy_http::{ClientOptions, Connector, Protocols};

use super::paths::PathArgs;
use crate::client::proxy::NoProxyArgs;
use crate::client::quic::{self, VersionChoice};
use crate::client::trust::TrustArgs;
use crate::failure::Failure;
use crate::network::NetworkArgs;
use crate::units;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Settings {
    #[command(flatten)]
    trust: TrustArgs,
    /// Use HTTP/3 if QUIC gets through, and otherwise TCP; the default
    #[arg(long, overrides_with_all = ["http3_only", "http2", "http1"])]
    http3: bool,
    /// Never fall back to TCP
    #[arg(long, overrides_with_all = ["http2", "http1"])]
    http3_only: bool,
    /// Use TCP: HTTP/2, or HTTP/1.1 if the server lacks that
    #[arg(long, overrides_with_all = ["http1"])]
    http2: bool,
    /// Use HTTP/1.1
    #[arg(long = "http1.1")]
    http1: bool,
    /// Fall back to TCP even though a plugin such as privacy-padding protects only QUIC
    #[arg(long)]
    unprotected_fallback: bool,
    /// Connect over TCP through this http, https, socks4, socks4a, socks5 or socks5h proxy
    /// [default: $https_proxy or $ALL_PROXY]
    #[arg(short = 'x', long, value_name = "URL")]
    proxy: Option<String>,
    #[command(flatten)]
    no_proxy: NoProxyArgs,
    /// The QUIC version; implies --http3-only [default: as auto]
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["http2", "http1"])]
    quic_version: Option<VersionChoice>,
    /// Give up when the server is silent for this long [default: 10 to connect, then 30, or 300 if
    /// it keeps the connection alive]
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds)]
    timeout: Option<Duration>,
    /// Try a transfer that breaks off again, until it has got no further for this long; 0 never
    /// does [default: 120, or --timeout]
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds_or_none)]
    retry_for: Option<Duration>,
    #[command(flatten)]
    pub(crate) paths: PathArgs,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
}

impl Settings {
    pub(crate) fn retry_for(&self) -> Duration {
        self.retry_for.or(self.timeout).unwrap_or(eddy_transfer::DEFAULT_RETRY_TIME)
    }

    /// It trusts no certificate unless it `needs_trust`, so a machine need not have any.
    pub(crate) fn connector(&self, needs_trust: bool) -> Result<Connector, Failure> {
        let tls = self.trust.tls(needs_trust)?;
        let mut connector = quic::connector(tls, &self.network, self.quic_version, self.timeout)?;
        connector.paths = self.paths.options();
        Ok(connector)
    }

    pub(crate) fn options(&self) -> ClientOptions {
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
        options.unprotected_fallback = self.unprotected_fallback;
        options.proxy = self.proxy.iter().fold(self.no_proxy.rules(), |it, url| it.through(url));
        options.max_http1_connections = 6;
        options
    }
}
