//! UDP through an HTTP/3 proxy (RFC 9298).
//!
//! [`UdpProxy`] is the proxy, as a tower service. A [`UdpTunnel`] is a client's way to one target,
//! and also a socket for `eddy-quic`, so that a QUIC connection can run inside it.
//!
//! ```
//! use eddy_http::connect_udp::{self, DEFAULT_PATH, UdpProxy, UdpTunnel};
//! use eddy_http::{BoxError, Connector, Server};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! # use eddy_http::{ALPN, quic::ClientConfig, tls};
//! # let identity = tls::Identity::self_signed(&["127.0.0.1"])?;
//! # let tls = tls::client(tls::Trust::Fingerprints(vec![identity.fingerprint()]), ALPN)?;
//! let target = tokio::net::UdpSocket::bind("127.0.0.1:0").await?;
//! let port = target.local_addr()?.port();
//!
//! let proxy = UdpProxy::default().allow("127.0.0.1/32".parse()?, port..=port);
//! let server = Server::bind("127.0.0.1:0".parse()?, &identity)?.connect_udp(true);
//! let url = format!("https://{}", server.local_addr()?);
//! tokio::spawn(server.serve(axum::Router::new().route_service(DEFAULT_PATH, proxy)));
//!
//! let request = connect_udp::request(&url, "localhost", port)?;
//! let tunnel = UdpTunnel::connect(&Connector::new(ClientConfig::new(tls)), request).await?;
//! tunnel.send(b"ping").await?;
//! let (_, proxy) = target.recv_from(&mut [0; 4]).await?;
//! target.send_to(b"pong", proxy).await?;
//! assert_eq!(tunnel.recv().await?, "pong");
//! # Ok(()) }
//! ```

mod payloads;
mod proxy;
mod relay;
mod rules;
mod socket;
mod tunnel;

pub use eddy_h3::connect_udp::{DEFAULT_PATH, Target};
pub use ipnet::IpNet;
pub use proxy::UdpProxy;
pub use tunnel::{UdpTunnel, request};

pub use crate::tunnel::SendDatagramError;

/// The field by which both ends say that their stream holds capsules (RFC 9297 §3.4).
const CAPSULE_PROTOCOL: (http::HeaderName, http::HeaderValue) =
    (http::HeaderName::from_static("capsule-protocol"), http::HeaderValue::from_static("?1"));
