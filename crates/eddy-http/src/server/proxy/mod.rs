//! A reverse proxy for one application that speaks HTTP/1.1.

mod body;
mod connection;
mod fields;
pub(crate) mod forward;
mod link;
mod pool;
mod read_ahead;
mod response;
mod spool;
mod upload;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::{Authority, Scheme};
use http::{Request, Uri};
use tower_service::Service;

use super::limits::YEAR;
use super::request_body::RequestBody;
pub use body::ProxyBody;
use forward::Forward;
use pool::Pool;
use response::Answer;
use spool::SpoolSpace;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_SPOOL: u64 = 8 << 30;

/// A service that forwards every request to one application over HTTP/1.1, without TLS.
///
/// Bodies stream both ways, except that an upload of unknown length is [spooled](Self::spool) first.
/// The application sees the client's `host`, and learns the rest from
/// `x-forwarded-for`, `x-forwarded-host`, `x-forwarded-proto`, `client-cert` (RFC 9440) and
/// `early-data` (RFC 8470). A client cannot forge these.
#[derive(Clone, Debug)]
pub struct Proxy {
    upstream: Authority,
    timeout: Duration,
    spool: Option<Arc<SpoolSpace>>,
    pool: Arc<Pool>,
}

/// Why a URL cannot be a [`Proxy`]'s target.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}, as in http://127.0.0.1:8080")]
pub struct InvalidUpstream(&'static str);

impl Proxy {
    /// Forwards to `http://HOST:PORT`. The scheme can be left out, and `:PORT` is on localhost.
    ///
    /// # Errors
    ///
    /// If `upstream` has another scheme, a path, a query or a user name, or no host.
    pub fn new(upstream: &str) -> Result<Self, InvalidUpstream> {
        let (upstream, spool) = (parse(upstream)?, Some(SpoolSpace::new(DEFAULT_SPOOL)));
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

    /// The application's host and port.
    pub fn upstream(&self) -> &Authority {
        &self.upstream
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

fn parse(url: &str) -> Result<Authority, InvalidUpstream> {
    const NO_URL: InvalidUpstream = InvalidUpstream("give the application's host and port");
    let url = match url {
        _ if url.contains("://") => url.to_owned(),
        _ if url.starts_with(':') => format!("http://localhost{url}"),
        _ => format!("http://{url}"),
    };
    let uri: Uri = url.parse().or(Err(NO_URL))?;
    let authority = uri.authority().ok_or(NO_URL)?;
    let host = authority.host();
    if uri.scheme() != Some(&Scheme::HTTP) {
        Err(InvalidUpstream("the application must speak HTTP without TLS"))
    } else if uri.path() != "/" || uri.query().is_some() || authority.as_str().contains('@') {
        Err(InvalidUpstream("give no path, query or user name"))
    } else if host.bytes().all(|byte| byte.is_ascii_digit())
        || (authority.port().is_none() && authority.as_str() != host)
    {
        // A port alone would be taken for an IPv4 address, and a bad port for 80.
        Err(NO_URL)
    } else {
        Ok(authority.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upstream_is_a_host_and_a_port() {
        for (url, authority) in [
            ("http://127.0.0.1:8080/", "127.0.0.1:8080"),
            ("localhost:3000", "localhost:3000"),
            (":8080", "localhost:8080"),
            ("HTTP://app", "app"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(parse(url).unwrap(), authority);
        }
        for url in ["", "8080", ":", "::1", "a:99999", "a b", "https://a", "a/b", "a?b", "user@a"] {
            assert!(parse(url).is_err(), "{url}");
        }
    }
}
