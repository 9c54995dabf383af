//! Takes a request to its final response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use eddy_quic::{ClientConfig, rustls};
use http::{Request, Response, StatusCode, Uri, request};
use http_body::Body;

use super::attempt::{Retries, Retry, attempt};
use super::connect::Connector;
use super::dial::Dialer;
use super::error::ClientError;
use super::options::ClientOptions;
use super::origin::Origin;
use super::pool::Pool;
use super::redirect::{self, Redirected};
use super::request_body::{BodySource, RequestBody};
use super::response_body::ResponseBody;
use crate::BoxError;

type Outcome = Result<Response<ResponseBody>, ClientError>;

/// An HTTP client with a pool of connections. It is also a tower service, and clones share the pool.
///
/// It prefers HTTP/3, and falls back to HTTP/2 or HTTP/1.1 where QUIC does not get through. It
/// follows redirects, and sends a request again if that is safe. Its futures need a tokio runtime.
///
/// ```
/// use eddy_http::http::Request;
/// use eddy_http::tls::{self, Trust};
/// use eddy_http::{ALPN, Client};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), eddy_http::BoxError> {
/// # let identity = tls::Identity::self_signed(&["127.0.0.1"])?;
/// # let server = eddy_http::Server::bind("127.0.0.1:0".parse()?, &identity)?;
/// # let url = format!("https://{}/", server.local_addr()?);
/// # let echo = axum::routing::any(async |body: String| body);
/// # tokio::spawn(server.serve(axum::Router::new().route("/", echo)));
/// let trust = Trust::Platform;
/// # let trust = Trust::Certificates(identity.certificates().to_vec());
/// let client = Client::new(tls::client(trust, ALPN)?);
/// let response = client.get(&url).await?;
/// println!("{:?} {}", response.version(), response.status());
///
/// let echo = client.send(Request::post(&url).body(String::from("hello"))?).await?;
/// assert_eq!(echo.into_body().bytes(1 << 20).await?, "hello");
/// client.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    pool: Arc<Pool>,
}

impl Client {
    /// A client with default settings. The ALPN lists are set here, whatever `tls` has.
    pub fn new(tls: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        Self::with_options(Connector::new(ClientConfig::new(tls)), ClientOptions::default())
    }

    /// A client whose TCP connections, too, take their trust and limits from `connector`. If its
    /// transport has no keep-alive, it gets one of 5 seconds, or of 1 with [`Connector::paths`].
    pub fn with_options(mut connector: Connector, options: ClientOptions) -> Self {
        connector.prepare_for_long_requests();
        Self { pool: Pool::new(Dialer::new(connector, options)) }
    }

    /// Like [`send`](Self::send), for a GET request. [`parse_url`](crate::parse_url) reads a URL
    /// that a person has typed.
    pub async fn get(&self, url: impl TryInto<Uri>) -> Outcome {
        let mut request = Request::new(String::new());
        *request.uri_mut() = url.try_into().or(Err(ClientError::Url("is malformed")))?;
        self.send(request).await
    }

    /// Sends a request to an `https` URL, and waits for the head of the final response.
    ///
    /// The body's first chunk and 1 MiB more are kept until then, for a retry or a redirect. Use
    /// [`send_repeatable`](Self::send_repeatable) for a longer one that can be read again.
    ///
    /// # Errors
    ///
    /// If no response comes, or a redirect cannot be followed. A status of 4xx or 5xx is no error.
    pub fn send<B>(&self, request: Request<B>) -> impl Future<Output = Outcome> + Send + use<B>
    where
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        let (head, body) = request.into_parts();
        self.clone().follow(head, BodySource::recording(body))
    }

    /// Like [`send`](Self::send), with a function that makes the body for each attempt.
    pub fn send_repeatable<F, B>(
        &self,
        request: Request<F>,
    ) -> impl Future<Output = Outcome> + Send + use<F, B>
    where
        F: FnMut() -> B + Send + 'static,
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        let (head, make) = request.into_parts();
        self.clone().follow(head, BodySource::repeating(make))
    }

    /// Empties the pool, and ends the requests on its QUIC connections. It waits until their
    /// servers have been told, so that the program can exit. A TCP connection on which
    /// [`ResponseBody::finish_upload`] has succeeded gets up to 10 seconds to end in order.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    fn options(&self) -> &ClientOptions {
        &self.pool.dialer.options
    }

    async fn follow(self, mut head: request::Parts, mut bodies: BodySource) -> Outcome {
        let mut redirects = Vec::new();
        let mut body = bodies.next();
        loop {
            let origin = Origin::of(&head.uri).map_err(ClientError::Url)?;
            let first = body.ok_or_else(|| {
                redirect::failed(&head.uri, "needs the request's body again, which was not kept")
            })?;
            let mut response = self.persist(&origin, &head, first, &mut bodies).await?;
            let limit = self.options().max_redirects;
            let Some(location) = redirect::location(&response).filter(|_| limit.is_some()) else {
                if !redirects.is_empty() {
                    response.extensions_mut().insert(Redirected { uri: head.uri, redirects });
                }
                return Ok(response);
            };
            let (status, keeps_method) = (response.status(), self.options().redirect_keeps_method);
            let keeps_body = redirect::rewrite(&mut head, &origin, status, location, keeps_method)?;
            if Some(redirects.len()) == limit {
                return Err(redirect::failed(&head.uri, "is one too many"));
            }
            redirects.push(response.into_parts().0);
            if !keeps_body {
                bodies = BodySource::empty();
            }
            body = bodies.next();
        }
    }

    /// Sends the request to one origin, again if that is safe and may help.
    async fn persist(
        &self,
        origin: &Origin,
        head: &request::Parts,
        mut body: RequestBody,
        bodies: &mut BodySource,
    ) -> Outcome {
        let (mut retries, mut loss) = (Retries::default(), None);
        loop {
            // A request that may have been processed must not look as if it was never sent.
            let lease = self.pool.lease(origin).await.map_err(|e| loss.take().unwrap_or(e))?;
            let (slot, request) =
                (Arc::clone(&lease.slot), Request::from_parts(head.clone(), body));
            let (outcome, retry) = attempt(self.options(), lease, request).await;
            // RFC 7838 §6
            if let Ok(response) = &outcome
                && response.status() != StatusCode::MISDIRECTED_REQUEST
            {
                self.options().alt_svc.learn(origin, response.version(), response.headers());
            }
            let retry = retry.filter(|&retry| retries.allow(retry, slot.answered()));
            let Some(again) = retry.and_then(|_| bodies.next()) else { return outcome };
            tracing::debug!(path = ?head.uri.path(), "sending the request again");
            loss = outcome.err().filter(|_| retry == Some(Retry::Lost));
            body = again;
        }
    }
}

impl<B> tower_service::Service<Request<B>> for Client
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = ClientError;
    type Future = Pin<Box<dyn Future<Output = Outcome> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(self.send(request))
    }
}
