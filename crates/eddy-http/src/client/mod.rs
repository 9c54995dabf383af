//! The client. Modules import only from rows further down.
//!
//! | Modules | Job |
//! |---|---|
//! | `exchange`, `attempt`, `redirect` | [`Client`]: one request, with its retries and redirects |
//! | `extended_connect` | requests for WebTransport and CONNECT-UDP |
//! | `response_body`, `pool`, `dial`, `origin_pool`, `blackhole` | the use of each origin's connections, and the choice between QUIC and TCP |
//! | `options`, `link`, `tcp`, `connect`, `connection`, `multipath`, `tunnel`, `tcp_link`, `addresses` | settings, and one connection with its paths |
//! | `http2`, `tcp_body` | HTTP/2's requests, and the body of a response over TCP |
//! | `upload` | the outcome of sending a body |
//! | `request_body`, `response_timeout`, `socket` | bodies that can be sent again, the time-out, and the state of a TCP stream |
//! | `alt_svc`, `proxy_rules`, `resolver`, `url`, `origin`, `error` | what is known about servers, and how they are named and reached |

mod addresses;
mod alt_svc;
mod attempt;
mod blackhole;
mod connect;
mod connection;
mod dial;
mod error;
mod exchange;
mod extended_connect;
mod http2;
mod link;
mod multipath;
mod options;
mod origin;
mod origin_pool;
mod pool;
mod proxy_rules;
mod redirect;
mod request_body;
mod resolver;
mod response_body;
mod response_timeout;
mod socket;
mod tcp;
mod tcp_body;
mod tcp_link;
mod tunnel;
mod upload;
mod url;

pub use alt_svc::AltSvcCache;
pub use connect::Connector;
pub use connection::ClientConnection;
pub use error::{ClientError, ConnectError};
pub use exchange::Client;
pub use extended_connect::TunnelError;
pub use link::Link;
pub use multipath::{
    ExtraPath, InvalidExtraPath, PathChange, PathFailure, PathOptions, PathReport, PathReports,
};
pub use options::{ClientOptions, Protocols};
pub use proxy_rules::ProxyRules;
pub use redirect::Redirected;
pub use resolver::Resolver;
pub use response_body::ResponseBody;
pub use tcp_link::TcpLink;
pub use url::parse_url;
