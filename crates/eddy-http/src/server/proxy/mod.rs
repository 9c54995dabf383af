//! A reverse proxy for one application that speaks HTTP/1.1.

mod body;
mod fields;
mod link;
mod upload;

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::{self, Authority, Scheme};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::sleep;
use tower_service::Service;

use super::interim::Interim;
use super::request_body::RequestBody;
use crate::hop;
pub use body::ProxyBody;
use link::Connector;
use upload::Upload;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Shorter than common servers keep an idle connection, so that no request meets one that closes.
const KEEP_ALIVE: Duration = Duration::from_millis(1500);

type Answer = Response<ProxyBody>;

/// A service that forwards every request to one application over HTTP/1.1, without TLS.
///
/// Bodies stream both ways. The application sees the client's `host`, and learns the rest from
/// `x-forwarded-for`, `x-forwarded-host`, `x-forwarded-proto`, `client-cert` (RFC 9440) and
/// `early-data` (RFC 8470). A client cannot forge these.
#[derive(Clone, Debug)]
pub struct Proxy {
    upstream: Authority,
    timeout: Duration,
    client: Client<Connector, Upload>,
}

/// Why a URL cannot be a [`Proxy`]'s target.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}, as in http://127.0.0.1:8080")]
pub struct InvalidUpstream(&'static str);

impl Proxy {
    /// Forwards to `http://HOST:PORT`. The scheme can be left out.
    ///
    /// # Errors
    ///
    /// If `upstream` has another scheme, a path, a query or a user name, or no host.
    pub fn new(upstream: &str) -> Result<Self, InvalidUpstream> {
        Ok(Self::with(parse(upstream)?, DEFAULT_TIMEOUT))
    }

    fn with(upstream: Authority, timeout: Duration) -> Self {
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(KEEP_ALIVE)
            .build(Connector::new(timeout));
        Self { upstream, timeout, client }
    }

    /// How long the application may take from the end of a request to the head of its response,
    /// and how long it may take nothing of a request. Then the status is 504. The default is 300 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self::with(self.upstream, timeout)
    }

    /// The application's host and port.
    pub fn upstream(&self) -> &Authority {
        &self.upstream
    }

    async fn forward(self, request: Request<RequestBody>) -> Result<Answer, StatusCode> {
        let (mut head, body) = request.into_parts();
        let target = self.target(&head.method, &head.uri)?;
        let websocket =
            head.extensions.remove::<OnUpgrade>().filter(|_| is_websocket(&head.headers));
        let (upload, uploaded) = Upload::new(body).await.or(Err(StatusCode::BAD_REQUEST))?;
        let interim = head.extensions.remove::<Interim>();

        let mut request = Request::new(upload);
        (*request.method_mut(), *request.uri_mut()) = (head.method.clone(), target);
        *request.headers_mut() = fields::for_upstream(head, request.body());
        if websocket.is_some() {
            ask_for_websocket(request.headers_mut());
        }
        if let Some(interim) = interim {
            hyper::ext::on_informational(&mut request, move |early| {
                if early.status() != StatusCode::CONTINUE {
                    interim.send(early.status(), early.headers().clone());
                }
            });
        }
        let too_late = async {
            uploaded.await;
            sleep(self.timeout).await;
        };
        tokio::select! {
            result = self.client.request(request) => {
                relay(result.map_err(|error| self.explain(&error))?, websocket)
            }
            () = too_late => {
                tracing::warn!("http://{} did not answer in time", self.upstream);
                Err(StatusCode::GATEWAY_TIMEOUT)
            }
        }
    }

    /// Only the path comes from the client, so no request can name another machine.
    fn target(&self, method: &Method, uri: &Uri) -> Result<Uri, StatusCode> {
        if method == Method::CONNECT {
            return Err(StatusCode::NOT_IMPLEMENTED);
        }
        let mut parts = uri::Parts::default();
        (parts.scheme, parts.authority) = (Some(Scheme::HTTP), Some(self.upstream.clone()));
        parts.path_and_query = uri.path_and_query().cloned();
        Uri::from_parts(parts).or(Err(StatusCode::BAD_REQUEST))
    }

    fn explain(&self, error: &(dyn Error + 'static)) -> StatusCode {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        if causes().any(|cause| cause.is::<super::request_body::RequestBodyError>()) {
            return StatusCode::BAD_REQUEST;
        }
        let cause = causes().last().unwrap_or(error);
        tracing::warn!("no answer from http://{}: {cause}", self.upstream);
        if causes().any(link::is_stall) {
            StatusCode::GATEWAY_TIMEOUT
        } else {
            StatusCode::BAD_GATEWAY
        }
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
        let answer = self.clone().forward(request);
        Box::pin(async { Ok(answer.await.unwrap_or_else(error_page)) })
    }
}

fn parse(url: &str) -> Result<Authority, InvalidUpstream> {
    const NO_URL: InvalidUpstream = InvalidUpstream("give the application's host and port");
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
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

/// Makes the application's response the client's.
fn relay(mut from: Response<Incoming>, websocket: Option<OnUpgrade>) -> Result<Answer, StatusCode> {
    let mut headers = std::mem::take(from.headers_mut());
    if !fields::normalize_framing(&mut headers) {
        tracing::warn!("the application used a transfer coding other than chunked");
        return Err(StatusCode::BAD_GATEWAY);
    }
    hop::remove_fields(&mut headers);
    // The application's alternatives are not this server's.
    headers.remove(header::ALT_SVC);
    let status = from.status();
    if status == StatusCode::SWITCHING_PROTOCOLS {
        tokio::spawn(tunnel(
            websocket.ok_or(StatusCode::BAD_GATEWAY)?,
            hyper::upgrade::on(&mut from),
        ));
        ask_for_websocket(&mut headers);
    }
    let mut response = Response::new(ProxyBody::relayed(from.into_body()));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

/// No other upgrade passes: after one to HTTP/2 a client could send any field that it likes.
fn is_websocket(headers: &http::HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn ask_for_websocket(headers: &mut http::HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

async fn tunnel(client: OnUpgrade, application: OnUpgrade) {
    if let Ok((client, application)) = tokio::try_join!(client, application) {
        let (mut client, mut application) = (TokioIo::new(client), TokioIo::new(application));
        _ = tokio::io::copy_bidirectional(&mut client, &mut application).await;
    }
}

fn error_page(status: StatusCode) -> Answer {
    let mut response = Response::new(ProxyBody::text(format!("{status}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upstream_is_a_host_and_a_port() {
        for (url, authority) in [
            ("http://127.0.0.1:8080/", "127.0.0.1:8080"),
            ("localhost:3000", "localhost:3000"),
            ("HTTP://app", "app"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(parse(url).unwrap(), authority);
        }
        for url in ["", "8080", ":8080", "a:99999", "a b", "https://a", "a/b", "a?b", "user@a"] {
            assert!(parse(url).is_err(), "{url}");
        }
    }
}
