//! Serves a tower service over HTTP/3, HTTP/2 and HTTP/1.1.
//!
//! `http3`, `http2` and `http1` move messages. Whatever they have in common is in `exchange`.

pub(crate) mod access_log;
mod bind;
mod cached_headers;
mod eviction;
mod exchange;
mod http1;
mod http2;
mod http3;
mod interim;
mod limits;
#[cfg_attr(not(feature = "metrics"), path = "meter/absent.rs")]
mod meter;
mod peer;
#[cfg(feature = "proxy")]
pub(crate) mod proxy;
mod request_body;
mod response_body;
mod serve;
mod settings;
mod signal;
mod socket;
mod tcp;
mod tcp_connection;
mod upgrade;

pub use access_log::AccessRecord;
pub use bind::ServerBuilder;
pub use exchange::HttpService;
#[cfg(all(any(test, fuzzing), feature = "files", feature = "proxy"))]
pub(crate) use exchange::complete;
pub(crate) use exchange::unavailable;
pub use interim::Interim;
pub use limits::Limits;
pub(crate) use peer::account_of;
pub use peer::{EarlyData, Peer};
#[cfg(feature = "proxy")]
pub use proxy::{InvalidUpstream, Proxy, ProxyBody};
pub use request_body::{RequestBody, RequestBodyError};
pub use serve::Server;
pub use signal::shutdown_signal;
pub(crate) use upgrade::OnUpgrade;
