//! A reverse proxy for one application that speaks HTTP/1.1 or HTTP/2.

mod body;
mod connection;
mod fields;
pub(crate) mod forward;
mod link;
mod pool;
mod read_ahead;
mod response;
mod sender;
mod spool;
mod upload;
mod upstream;

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Request;
use http::uri::Authority;
use tower_service::Service;

use super::limits::YEAR;
use super::request_body::RequestBody;
pub use body::ProxyBody;
use forward::Forward;
use pool::Pool;
use response::Answer;
use spool::SpoolSpace;
pub use upstream::InvalidUpstream;
use upstream::Upstream;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_SPOOL: u64 = 8 << 30;

/// A service that forwards every request to one application, without TLS. It displays as that
/// application's URL.
///
/// Bodies stream both ways, except that for HTTP/1.1 an upload of unknown length is
/// [spooled](Self::spool) first.
/// The application sees the client's `host`, and learns the rest from
/// `x-forwarded-for`, `x-forwarded-host`, `x-forwarded-proto`, `client-cert` (RFC 9440) and
/// `early-data` (RFC 8470). A client cannot forge these.
#[derive(Clone, Debug)]
pub struct Proxy {
    upstream: Upstream,
    timeout: Duration,
    spool: Option<Arc<SpoolSpace>>,
    pool: Arc<Pool>,
}

impl Proxy {
    /// Forwards to `http://HOST:PORT`. The scheme can be left out, and `:PORT` is on localhost.
    /// `h2c://HOST:PORT` speaks HTTP/2, with trailers both ways, as gRPC needs. `unix:PATH` and
    /// `h2c+unix:PATH` name a Unix socket.
    ///
    /// # Errors
    ///
    /// If `upstream` has another scheme, a path, a query or a user name, or no host.
    pub fn new(upstream: &str) -> Result<Self, InvalidUpstream> {
        let (upstream, spool) = (Upstream::parse(upstream)?, Some(SpoolSpace::new(DEFAULT_SPOOL)));
        // Without a thread only spooling and names fail, and only until the system has one.
        _ = crate::blocking::prepare();
        Ok(Self { upstream, timeout: DEFAULT_TIMEOUT, spool, pool: Arc::default() })
    }

    /// How long the application may take nothing of a request, and how long it may be silent after
    /// the request's end. Then the status is 504, or the response that has begun is aborted.
    /// The default is 300 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(YEAR), pool: Arc::default(), ..self }
    }

    /// How many bytes the uploads of unknown length may take together, while they are collected so
    /// that the application gets each with a length. A longer one gets 413, and one that finds no
    /// room 503. With `None` they are passed on at once, in chunks. The default is 8 GiB.
    ///
    /// They wait in unnamed files in `TMPDIR`, or else in `/var/tmp`.
    #[must_use]
    pub fn spool(self, limit: Option<u64>) -> Self {
        Self { spool: limit.map(SpoolSpace::new), ..self }
    }

    /// Takes the [spool](Self::spool) of `other`, so that one limit holds for both.
    #[must_use]
    pub fn share_spool(self, other: &Self) -> Self {
        Self { spool: other.spool.clone(), ..self }
    }

    /// The application's host and port, which for a Unix socket is `localhost`.
    pub fn upstream(&self) -> &Authority {
        &self.upstream.authority
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.upstream.fmt(f)
    }
}

impl Service<Request<RequestBody>> for Proxy {
    type Response = Answer;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Answer, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let proxy = self.clone();
        Box::pin(async move {
            Ok(Forward::answer(&proxy, request).await.unwrap_or_else(response::page))
        })
    }
}
