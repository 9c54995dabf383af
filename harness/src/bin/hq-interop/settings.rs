//! Turns the environment into configurations.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use eddy_http::Code;
use eddy_qlog::Qlog;
use eddy_quic::{ClientConfig, ServerConfig, TransportConfig, VarInt, Version, Window};

use crate::tls;

/// Outlasts a run of losses, each of which doubles the wait.
const PATIENCE: Duration = Duration::from_secs(60);

/// What an endpoint has to do. Many of the runner's cases differ only in the network.
#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Transfer,
    MultiConnect,
    ChaCha20,
    Retry,
    Resumption,
    ZeroRtt,
    Http3,
    KeyUpdate,
    V2,
    Migration,
}

impl Case {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "handshake" | "transfer" | "longrtt" | "multiplexing" | "blackhole" | "ecn"
            | "amplificationlimit" | "transferloss" | "transfercorruption" | "ipv6"
            | "rebind-port" | "rebind-addr" => Self::Transfer,
            "multiconnect" | "handshakeloss" | "handshakecorruption" => Self::MultiConnect,
            "chacha20" => Self::ChaCha20,
            "retry" => Self::Retry,
            "resumption" => Self::Resumption,
            "zerortt" => Self::ZeroRtt,
            "http3" => Self::Http3,
            "keyupdate" => Self::KeyUpdate,
            "v2" => Self::V2,
            "connectionmigration" => Self::Migration,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http09,
    Http3,
}

impl Protocol {
    fn alpn(self) -> Vec<u8> {
        match self {
            Self::Http09 => "hq-interop".into(),
            Self::Http3 => eddy_http::ALPN[0].into(),
        }
    }

    /// The code of a clean close.
    pub fn no_error(self) -> VarInt {
        match self {
            Self::Http09 => 0u32.into(),
            Self::Http3 => (Code::H3_NO_ERROR.0 as u32).into(),
        }
    }
}

pub struct Settings {
    pub case: Case,
    pub protocol: Protocol,
    /// Replaces the wildcard address, and the server's port 443.
    pub bind: Option<SocketAddr>,
    pub www: PathBuf,
    pub downloads: PathBuf,
    certs: PathBuf,
}

impl Settings {
    pub fn from_env(case: Case) -> Result<Self> {
        let protocol = match env::var("ALPN").ok().as_deref() {
            None if case == Case::Http3 => Protocol::Http3,
            None | Some("hq-interop") => Protocol::Http09,
            Some("h3") => Protocol::Http3,
            Some(other) => bail!("ALPN is {other:?}, not hq-interop or h3"),
        };
        let bind = env::var_os("BIND").map(|text| text.to_string_lossy().parse());
        let folder = |name, default: &str| env::var_os(name).unwrap_or(default.into()).into();
        Ok(Self {
            case,
            protocol,
            bind: bind.transpose().context("BIND")?,
            www: folder("WWW", "/www"),
            downloads: folder("DOWNLOADS", "/downloads"),
            certs: folder("CERTS", "/certs"),
        })
    }

    pub fn server(&self) -> Result<ServerConfig> {
        let mut tls = tls::server(&self.certs, self.case == Case::ChaCha20)?;
        tls.alpn_protocols = vec![self.protocol.alpn()];
        if self.case == Case::ZeroRtt {
            tls.max_early_data_size = u32::MAX;
        }
        let mut config = ServerConfig::new(tls);
        config.transport = Arc::new(transport()?);
        config.versions = self.versions();
        if self.case == Case::Retry {
            config.retry_above = 0;
        }
        Ok(config)
    }

    pub fn client(&self) -> Result<ClientConfig> {
        let mut tls = tls::client(self.case == Case::ChaCha20)?;
        tls.alpn_protocols = vec![self.protocol.alpn()];
        tls.enable_early_data = self.case == Case::ZeroRtt;

        let mut transport = transport()?;
        // The runner wants to see both windows raised during a transfer of a few megabytes.
        transport.stream_window = Window::fixed(256 << 10);
        transport.connection_window = Window::fixed(512 << 10);
        // After a NAT has rebound, only a packet from the client shows the server the way.
        transport.keep_alive = Some(Duration::from_secs(2));

        let mut config = ClientConfig::new(tls);
        config.transport = Arc::new(transport);
        config.versions = self.versions();
        Ok(config)
    }

    /// The runner fails a case in which it sees any version but the one it expects.
    fn versions(&self) -> Vec<Version> {
        if self.case == Case::V2 { vec![Version::V2, Version::V1] } else { vec![Version::V1] }
    }
}

fn transport() -> Result<TransportConfig> {
    let mut config = TransportConfig::default();
    config.handshake_timeout = PATIENCE;
    config.idle_timeout = Some(PATIENCE);
    if let Some(qlog) = Qlog::from_env()? {
        config.observer = Some(Arc::new(qlog));
    }
    Ok(config)
}
