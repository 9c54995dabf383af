//! An HTTP/3 client and server for tokio, on the `http`, `http-body` and tower traits.
//!
//! A [`Server`] runs any tower service, such as an axum router. A [`Client`] sends requests over a
//! pool of connections. Both also speak HTTP/2 and HTTP/1.1, for networks that block QUIC. Bodies
//! stream both ways at once, without a copy. [`webtransport`] and [`connect_udp`] run on HTTP/3.
//! [`tls`] has the certificates and [`quic`] the
//! transport's settings, so a program names `eddy-quic` itself only to turn on its features.
//!
//! ```
#![doc = include_str!("../examples/hello.rs")]
//! ```

#![forbid(unsafe_code)]

#[cfg(any(feature = "files", feature = "proxy"))]
mod blocking;
// The services use the rest of it.
#[cfg_attr(not(all(feature = "files", feature = "proxy")), allow(dead_code, unused_imports))]
mod budget;
mod client;
pub mod connect_udp;
mod contiguous;
mod error;
#[cfg(feature = "files")]
mod files;
#[cfg(all(unix, any(test, fuzzing), feature = "files", feature = "proxy"))]
#[doc(hidden)]
pub mod fuzz;
mod hop;
mod http1;
mod http2;
mod intercept;
mod owner;
mod recv;
mod send;
mod server;
mod session;
mod sync;
mod tunnel;
mod waiters;
pub mod webtransport;

pub use client::{
    AltSvcCache, Client, ClientConnection, ClientError, ClientOptions, ConnectError, Connector,
    ExtraPath, InvalidExtraPath, Link, PathChange, PathFailure, PathOptions, PathReport,
    PathReports, Protocols, ProxyRules, Redirected, Resolver, ResponseBody, TcpLink, TunnelError,
    parse_url,
};
pub use eddy_h3::session::{RequestError, TunnelEnd};
pub use eddy_h3::{Code, Config, ConnectProtocol, Error as Violation};
pub use eddy_quic::{self as quic, tls};
pub use error::{BoxError, Error};
#[cfg(feature = "files")]
pub use files::{FileBody, FolderView, ServeFiles};
pub use http;
pub use recv::RecvBody;
pub use server::{
    AccessRecord, EarlyData, HttpService, Interim, Limits, Peer, RequestBody, RequestBodyError,
    Server, ServerBuilder, shutdown_signal,
};
#[cfg(feature = "proxy")]
pub use server::{InvalidUpstream, Proxy, ProxyBody};

/// The ALPN protocol list that selects HTTP/3, for the TLS settings of both ends.
pub const ALPN: &[&str] = &["h3"];
