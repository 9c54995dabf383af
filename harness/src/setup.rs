//! The settings that every stack gets alike.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::{RcvBufForce, SndBufForce};
use rustls::crypto::{CryptoProvider, aws_lc_rs, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use socket2::SockRef;

use crate::credentials::Credentials;

/// Any free port on loopback.
pub const LOOPBACK: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
/// The UDP payload of a full datagram.
pub const DATAGRAM: usize = 1350;
/// The most full datagrams that one system call takes.
pub const MAX_SEGMENTS: usize = 48;
pub const SOCKET_BUFFER: usize = 4 << 20;
/// The flow-control window of a stream in benchmarks.
pub const STREAM_WINDOW: u32 = 4 << 20;
/// The flow-control window of a connection in benchmarks.
pub const CONNECTION_WINDOW: u32 = 2 * STREAM_WINDOW;
/// A flow-control window or a buffer that limits nobody on the emulated links.
pub const NETWORK_WINDOW: u32 = 128 << 20;
/// The UDP payload of a full datagram there: the default ceiling of Eddy and of quinn.
pub const NETWORK_DATAGRAM: usize = 1452;
/// How long a silent peer is waited for.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// How long a connection or a client program may last. A stalled one need not be silent.
pub const TIME_LIMIT: Duration = Duration::from_secs(60);

/// What a connection is for, which decides its settings.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Raw streams with each stack's defaults.
    Streams,
    /// HTTP/3 with each stack's defaults. A request is a path, and a reply is a body.
    Http3,
    /// WebTransport's streams, with each stack's defaults or as in `Loopback`.
    WebTransport { benchmark: bool },
    /// Raw streams with AES-128-GCM, [`DATAGRAM`]-byte datagrams and equal, fixed windows.
    Loopback,
    /// As `Loopback`, but Eddy may have to do without guessing where v1 data belongs, or without
    /// system calls that take many datagrams.
    Ablation { speculate: bool, batched: bool },
    /// As `Loopback`, with no pacing and a window that lets every batch be full.
    Pipe,
    /// As `Pipe`, with HTTP/3.
    Page,
    /// Many connections with each stack's defaults, AES-128-GCM, X25519 and full handshakes.
    Crowd { http3: bool },
    /// Raw streams from this address across an emulated link. quinn and quiche get their BBR,
    /// pacing, and windows of [`NETWORK_WINDOW`]. It needs root.
    Network(IpAddr),
}

#[derive(Clone)]
pub struct Setup {
    pub credentials: Credentials,
    pub purpose: Purpose,
}

impl Setup {
    pub fn is_benchmark(&self) -> bool {
        matches!(
            self.purpose,
            Purpose::Loopback
                | Purpose::Ablation { .. }
                | Purpose::WebTransport { benchmark: true }
        ) || self.is_in_memory()
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(self.purpose, Purpose::Pipe | Purpose::Page)
    }

    pub fn is_network(&self) -> bool {
        matches!(self.purpose, Purpose::Network(_))
    }

    /// A socket on a free port.
    pub fn udp_socket(&self) -> Result<UdpSocket> {
        let Purpose::Network(ip) = self.purpose else { return udp_socket() };
        let socket = UdpSocket::bind((ip, 0))?;
        // The machine's `rmem_max` must not decide a peer's result.
        setsockopt(&socket, RcvBufForce, &SOCKET_BUFFER)?;
        setsockopt(&socket, SndBufForce, &SOCKET_BUFFER)?;
        Ok(socket)
    }

    fn is_crowd(&self) -> bool {
        matches!(self.purpose, Purpose::Crowd { .. })
    }

    /// The first connections of a crowd lie idle while the others are made.
    pub fn idle_timeout(&self) -> Duration {
        if self.is_crowd() { Duration::from_secs(600) } else { PATIENCE }
    }

    /// How many bidirectional streams may be open. A page must not wait for the credit of the last.
    pub fn max_streams(&self) -> u32 {
        if self.purpose == Purpose::Page { 400 } else { 100 }
    }

    pub fn alpn(&self) -> &'static [u8] {
        match self.purpose {
            Purpose::Http3
            | Purpose::Page
            | Purpose::Crowd { http3: true }
            | Purpose::WebTransport { .. } => b"h3",
            _ => b"harness",
        }
    }

    pub fn rustls_server(&self) -> Result<Arc<rustls::ServerConfig>> {
        let key = PrivateKeyDer::from_pem_file(&self.credentials.key)?;
        let mut config = rustls::ServerConfig::builder_with_provider(self.provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![CertificateDer::from_pem_file(&self.credentials.cert)?], key)?;
        config.alpn_protocols = vec![self.alpn().to_vec()];
        Ok(Arc::new(config))
    }

    pub fn rustls_client(&self) -> Result<Arc<rustls::ClientConfig>> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.credentials.cert)?)?;
        let mut config = rustls::ClientConfig::builder_with_provider(self.provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        if self.is_crowd() {
            config.resumption = rustls::client::Resumption::disabled();
        }
        config.alpn_protocols = vec![self.alpn().to_vec()];
        Ok(Arc::new(config))
    }

    fn provider(&self) -> Arc<CryptoProvider> {
        let mut provider = aws_lc_rs::default_provider();
        if self.is_crowd() {
            provider.kx_groups = vec![aws_lc_rs::kx_group::X25519];
        }
        if self.is_benchmark() || self.is_crowd() {
            provider.cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
        }
        // Eddy chooses its own ciphers. The others that use rustls get the faster of its two.
        if self.is_benchmark() && is_ring_faster() {
            provider.cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
        }
        Arc::new(provider)
    }
}

/// ring has AES-GCM for VAES with AVX2, and aws-lc only with AVX-512, unless that is masked.
fn is_ring_faster() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("vaes")
        && (!is_x86_feature_detected!("avx512vl")
            || std::env::var_os("OPENSSL_ia32cap").is_some());
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// A socket on a free loopback port, with buffers of [`SOCKET_BUFFER`] bytes.
pub fn udp_socket() -> Result<UdpSocket> {
    udp_socket_on(LOOPBACK.ip())
}

/// The same on another address than 127.0.0.1.
pub fn udp_socket_on(ip: IpAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind((ip, 0))?;
    set_buffers(&SockRef::from(&socket))?;
    Ok(socket)
}

/// As Eddy does, it passes the machine's limits if it has the privilege.
pub fn set_buffers(socket: &socket2::Socket) -> Result<()> {
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    socket.set_send_buffer_size(SOCKET_BUFFER)?;
    _ = setsockopt(socket, RcvBufForce, &SOCKET_BUFFER);
    _ = setsockopt(socket, SndBufForce, &SOCKET_BUFFER);
    Ok(())
}
