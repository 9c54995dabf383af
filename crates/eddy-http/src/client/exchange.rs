//! Takes a request to its final response.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use eddy_quic::{ClientConfig, ConnectionError, rustls};
use http::{HeaderValue, Request, Response, StatusCode, Uri, request};
use http_body::Body;

use super::connect::Connector;
use super::dial::Dialer;
use super::error::ClientError;
use super::options::{ClientOptions, Protocols};
use super::origin::Origin;
use super::patience::Patience;
use super::pool::{Lease, Pool};
use super::redirect::{self, Redirected};
use super::request_body::{BodySource, RequestBody};
use super::response_body::{ResponseBody, Source};
use super::slot::{Channel, Quic};
use crate::{BoxError, Error};

/// How often a request is sent again that servers keep refusing.
const MAX_REFUSALS: usize = 10;
/// Without one, QUIC would end a connection whose server takes long over a response.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

type Outcome = Result<Response<ResponseBody>, ClientError>;

/// An HTTP client with a pool of connections. It is also a tower service, and clones share the pool.
///
/// It prefers HTTP/3, and falls back to HTTP/2 or HTTP/1.1 where QUIC does not get through. It
/// follows redirects, and sends a request again if that is safe.
///
/// ```no_run
/// # async fn fetch() -> Result<(), eddy_http::BoxError> {
/// use eddy_quic::tls::{self, Trust};
///
/// let client = eddy_http::Client::new(tls::client(Trust::Platform, eddy_http::ALPN)?);
/// let response = client.get("https://example.com/").await?;
/// println!("{:?} {}", response.version(), response.status());
/// let page = response.into_body().bytes(1 << 20).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    pool: Arc<Pool>,
}

/// A reason to send a request again.
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    /// The server is known not to have processed it.
    Refused,
    /// It may have been processed, but is idempotent, and another connection may do better.
    Lost,
    /// Status 425 (RFC 8470 §5.2), or 421 from an alternative service (RFC 7838 §6).
    Asked,
}

impl Client {
    /// A client with default settings. `tls` must offer [`ALPN`](crate::ALPN).
    pub fn new(tls: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        Self::with_options(Connector::new(ClientConfig::new(tls)), ClientOptions::default())
    }

    /// A client whose TCP connections, too, take their trust and limits from `connector`. If its
    /// transport has no keep-alive, it gets one of 5 seconds.
    pub fn with_options(mut connector: Connector, options: ClientOptions) -> Self {
        Arc::make_mut(&mut connector.quic.transport).keep_alive.get_or_insert(KEEP_ALIVE);
        Self { pool: Pool::new(Dialer::new(connector, options)) }
    }

    /// Sends a GET request.
    pub async fn get(&self, url: impl TryInto<Uri>) -> Outcome {
        let mut request = Request::new(String::new());
        *request.uri_mut() = url.try_into().or(Err(ClientError::Url("is malformed")))?;
        self.send(request).await
    }

    /// Sends a request to an `https` URL, and waits for the head of the final response.
    ///
    /// The body's first chunk and 1 MiB more are kept until then, for a retry or a redirect. Use
    /// [`send_repeatable`](Self::send_repeatable) for a longer one that can be read again.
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
    /// servers have been told, so that the program can exit.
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
            let keeps_body = redirect::rewrite(&mut head, &origin, response.status(), location)?;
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
        let (mut retries, mut loss) = (Vec::new(), None);
        loop {
            // A request that may have been processed must not look as if it was never sent.
            let lease =
                self.pool.lease(origin).await.map_err(|error| loss.take().unwrap_or(error))?;
            let (outcome, retry) =
                self.attempt(lease, Request::from_parts(head.clone(), body)).await;
            if let Ok(response) = &outcome {
                self.options().alt_svc.learn(origin, response.version(), response.headers());
            }
            let allowed = |retry: &Retry| match retry {
                Retry::Refused => retries.len() < MAX_REFUSALS,
                _ => !retries.contains(retry),
            };
            let Some(retry) = retry.filter(allowed) else { return outcome };
            let Some(again) = bodies.next() else { return outcome };
            tracing::debug!(path = ?head.uri.path(), "sending the request again");
            retries.push(retry);
            loss = outcome.err().filter(|_| retry == Retry::Lost);
            body = again;
        }
    }

    async fn attempt(
        &self,
        mut lease: Lease,
        mut request: Request<RequestBody>,
    ) -> (Outcome, Option<Retry>) {
        let mut patience = Patience::new(self.options().timeout);
        request.body_mut().clock = Some(patience.upload.clone());
        let (result, retry) = tokio::select! {
            biased;
            ended = self.exchange(&mut lease, request) => ended,
            () = poll_fn(|cx| patience.poll_exhausted(cx)) => (Err(ClientError::TimedOut), None),
        };
        // A TCP connection may be dead without a sign, and must not get request after request.
        if let (Err(ClientError::TimedOut), Channel::Tcp(tcp)) = (&result, &lease.channel) {
            lease.slot.retire_tcp(tcp);
        }
        patience.renew();
        let body = |source| ResponseBody::new(source, patience, lease.release());
        (result.map(|response| response.map(body)), retry)
    }

    async fn exchange(
        &self,
        lease: &mut Lease,
        request: Request<RequestBody>,
    ) -> (Result<Response<Source>, ClientError>, Option<Retry>) {
        // RFC 9110 §9.2.2. A connection that has been idle may have ended as the request left.
        let if_lost = (request.method().is_idempotent() && !lease.is_new).then_some(Retry::Lost);
        let tcp = match &mut lease.channel {
            Channel::Tcp(tcp) => tcp,
            Channel::Quic(quic) => {
                let quic = quic.clone();
                return self.over_quic(lease, quic, request, if_lost).await;
            }
        };
        match tcp.send(request).await {
            Ok(response) => {
                tracing::debug!(status = response.status().as_u16(), "got a response over TCP");
                (Ok(response.map(Source::Tcp)), None)
            }
            Err(failure) => {
                lease.slot.retire_tcp(tcp);
                let if_lost =
                    if_lost.filter(|_| !failure.error.is_user() && !failure.error.is_parse());
                let retry = if failure.unprocessed { Some(Retry::Refused) } else { if_lost };
                (Err(ClientError::tcp(failure.error)), retry)
            }
        }
    }

    async fn over_quic(
        &self,
        lease: &Lease,
        Quic { connection, target, darkness }: Quic,
        mut request: Request<RequestBody>,
        if_lost: Option<Retry>,
    ) -> (Result<Response<Source>, ClientError>, Option<Retry>) {
        let (origin, alt_svc) = (&lease.slot.origin, &self.options().alt_svc);
        // RFC 7838 §5
        if target != *origin
            && let Ok(used) = HeaderValue::try_from(target.to_string())
        {
            request.headers_mut().insert("alt-used", used);
        }
        // Another request waits on, since it may have been processed and its response may come.
        let can_move = request.method().is_idempotent();
        let moved =
            async { if can_move { darkness.clone().fallen().await } else { pending().await } };
        let result = tokio::select! {
            biased;
            result = connection.send(request) => result,
            () = moved => return (Err(ClientError::TimedOut), Some(Retry::Refused)),
        };
        let retry = match result.as_ref().map(Response::status) {
            Ok(StatusCode::MISDIRECTED_REQUEST) if target != *origin => {
                alt_svc.mark_broken(origin, &target);
                lease.slot.retire_quic(&target);
                Some(Retry::Asked)
            }
            Ok(StatusCode::TOO_EARLY) => {
                connection.quic().handshake().await.ok().map(|()| Retry::Asked)
            }
            Ok(_) => {
                alt_svc.mark_working(origin, &target);
                None
            }
            Err(Error::Rejected) => Some(Retry::Refused),
            // A resumption has failed, before which only safe requests are sent.
            Err(Error::Connection(_)) if connection.quic().handshake().await.is_err() => {
                Some(Retry::Refused)
            }
            // The idle timeout is shorter than it takes to notice darkness.
            Err(Error::Connection(ConnectionError::TimedOut)) => {
                alt_svc.mark_broken(origin, &target);
                (can_move && self.options().protocols == Protocols::Any)
                    .then_some(Retry::Lost)
                    .or(if_lost)
            }
            Err(Error::Connection(_)) => if_lost,
            Err(_) => None,
        };
        (
            result
                .map(|response| response.map(|body| Source::Http3(body, darkness)))
                .map_err(Into::into),
            retry,
        )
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
