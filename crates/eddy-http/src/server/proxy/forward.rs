//! Sends one request to the application, and waits for the head of its response.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header, request};
use http_body::Body;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use tokio::time::{sleep, timeout};

use super::body::Lease;
use super::connection::Connection;
use super::read_ahead::ReadAhead;
use super::response::{self, Answer};
use super::sender::HTTP2_WINDOW;
use super::spool::Spool;
use super::upload::{BATCH, Content, MAX_QUEUED, Upload};
use super::{Proxy, fields, link};
use crate::budget::{Account, MIN_PIECE, Resource, is_shortage};
use crate::server::exchange::expects_continue;
use crate::server::interim::Interim;
use crate::server::peer::account_of;
use crate::server::request_body::{RequestBody, RequestBodyError};

/// By then an upload has filled its first window, if it is going to, and that is counted as it is.
const WINDOW_FILL_TIME: Duration = Duration::from_secs(1);

/// Why there is no response.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Http(#[from] hyper::Error),
    #[error(transparent)]
    Connect(#[from] std::io::Error),
    #[error("it did not answer in time")]
    TimedOut,
}

/// A request as the application gets it.
pub(super) struct Forward<'a> {
    proxy: &'a Proxy,
    head: Request<()>,
    interim: Option<Interim>,
    account: Arc<Account>,
}

impl<'a> Forward<'a> {
    pub(super) async fn answer(
        proxy: &'a Proxy,
        request: Request<RequestBody>,
    ) -> Result<Answer, StatusCode> {
        // What a request is about to take counts at once, so that requests that arrive together are
        // not all admitted.
        let account = account_of(request.extensions());
        let _first_pieces = account.reserve(Resource::Buffers, 2 * MIN_PIECE);
        let most = (account.budget.first_window + MAX_QUEUED) as u64;
        let expected = request.body().size_hint().lower().min(most);
        let first_window = account.reserve(Resource::Buffers, expected as usize);
        let mut answer = pin!(Self::forward(proxy, request, account));
        if expected > 0
            && let Ok(answer) = timeout(WINDOW_FILL_TIME, &mut answer).await
        {
            return answer;
        }
        drop(first_window);
        answer.await
    }

    async fn forward(
        proxy: &'a Proxy,
        request: Request<RequestBody>,
        account: Arc<Account>,
    ) -> Result<Answer, StatusCode> {
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT {
            return Err(StatusCode::NOT_IMPLEMENTED);
        }
        fields::count_forward(&mut head)?;
        let websocket = head.extensions.remove::<OnUpgrade>();
        let websocket =
            websocket.filter(|_| response::is_websocket(&head.headers) && !proxy.upstream.is_http2);
        let content = content(proxy, &head, body, &account).await?;
        let mut forward = Self::new(proxy, head, &content, account);
        if websocket.is_some() {
            response::ask_for_websocket(forward.head.headers_mut());
        }
        let (response, lease) = forward.send(content).await.map_err(|it| explain(proxy, &it))?;
        response::relay(response, lease, websocket, proxy.timeout)
    }

    /// Only the path comes from the client, so no request can name another machine.
    pub(super) fn new(
        proxy: &'a Proxy,
        mut client: request::Parts,
        content: &Content,
        account: Arc<Account>,
    ) -> Self {
        let (mut head, interim) = (Request::new(()), client.extensions.remove::<Interim>());
        let target = client.uri.path_and_query().cloned();
        *head.uri_mut() = target.unwrap_or(PathAndQuery::from_static("/")).into();
        *head.method_mut() = client.method.clone();
        // The client of a spooled upload has been told to go on already.
        let expects =
            expects_continue(&client) && !matches!(content, Content::Empty | Content::Spooled(_));
        let takes_trailers = fields::takes_trailers(&client.headers);
        *head.headers_mut() = fields::for_upstream(client, content.length(), proxy.upstream());
        if proxy.upstream.is_http2 {
            fields::adapt_to_http2(&mut head, takes_trailers);
        } else if expects {
            head.headers_mut().insert(header::EXPECT, HeaderValue::from_static("100-continue"));
        }
        Self { proxy, head, interim, account }
    }

    /// The application may close a kept connection just as a request arrives. One that can be
    /// repeated then goes again on a new connection (RFC 9112 §9.3.1).
    async fn send(&self, mut content: Content) -> Result<(Response<Incoming>, Lease), Failure> {
        let is_repeatable = matches!(content, Content::Empty) && self.head.method().is_idempotent();
        if let Some(mut kept) = self.proxy.pool.take(is_repeatable) {
            kept.transfer(&self.account);
            match self.send_on(kept, content).await {
                Err(Failure::Http(error)) if is_repeatable && !error.is_parse() => {}
                result => return result,
            }
            content = Content::Empty;
        }
        let new = Connection::open(&self.proxy.upstream, self.proxy.timeout, &self.account).await?;
        self.send_on(new, content).await
    }

    async fn send_on(
        &self,
        mut connection: Connection,
        content: Content,
    ) -> Result<(Response<Incoming>, Lease), Failure> {
        let window = if connection.sender.is_http2() { HTTP2_WINDOW as usize } else { 0 };
        let memory = self.account.reserve(Resource::Buffers, 3 * MIN_PIECE + window);
        let (mut upload, mut uploaded) = Upload::new(content, &self.account);
        let expects = self.head.headers().contains_key(header::EXPECT);
        let permission = expects.then(|| upload.await_permission());
        let mut request = self.head.clone().map(|()| upload);
        let (interim, on_continue) = (self.interim.clone(), permission.clone());
        hyper::ext::on_informational(&mut request, move |early| match early.status() {
            StatusCode::CONTINUE => _ = on_continue.as_ref().map(|it| it.try_send(true)),
            status => _ = interim.as_ref().map(|it| it.send(status, early.headers().clone())),
        });
        let mut is_uploaded = false;
        let too_late = async {
            _ = (&mut uploaded).await;
            is_uploaded = true;
            sleep(self.proxy.timeout).await;
        };
        let response = tokio::select! {
            response = connection.sender.send_request(request) => response?,
            () = too_late => return Err(Failure::TimedOut),
        };
        // An application that accepts a request before it has the body is still going to read it.
        let is_wanted = response.status().is_success();
        let is_withheld = permission.is_some_and(|it| it.try_send(is_wanted).is_ok()) && !is_wanted;
        let pool = (!is_withheld).then(|| self.proxy.pool.clone());
        let upload = (!is_uploaded && !is_withheld).then_some(uploaded);
        Ok((response, Lease { connection, pool, upload, memory }))
    }
}

async fn content(
    proxy: &Proxy,
    head: &request::Parts,
    body: RequestBody,
    account: &Arc<Account>,
) -> Result<Content, StatusCode> {
    // A gRPC client may wait for the response before it sends anything, so nothing is read ahead.
    if proxy.upstream.is_http2 {
        return Ok(if body.is_end_stream() { Content::Empty } else { Content::WithTrailers(body) });
    }
    let content = match (body.size_hint().exact(), &proxy.spool) {
        (None, Some(space)) => Content::Spooled(Spool::fill(body, space, account).await?),
        (None, None) if !expects_continue(head) => {
            Content::unless_empty(body).await.or(Err(StatusCode::BAD_REQUEST))?
        }
        (Some(length), Some(space))
            if head.version <= Version::HTTP_11 && length > BATCH as u64 =>
        {
            Content::ReadAhead(ReadAhead::new(body, space, account))
        }
        _ => Content::Streamed { first: None, rest: body },
    };
    Ok(if content.length() == Some(0) { Content::Empty } else { content })
}

fn explain(proxy: &Proxy, failure: &Failure) -> StatusCode {
    let error: &(dyn Error + 'static) = failure;
    let causes = || std::iter::successors(Some(error), |&error| error.source());
    if causes().any(|cause| cause.is::<RequestBodyError>()) {
        return StatusCode::BAD_REQUEST;
    }
    tracing::warn!("no answer from {proxy}: {}", causes().last().unwrap_or(error));
    match failure {
        Failure::Connect(error) if is_shortage(error) => StatusCode::SERVICE_UNAVAILABLE,
        Failure::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        _ if causes().any(link::is_stall) => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    }
}

/// Relays what an application sends on `stream` as the response to a request with this `head`.
#[cfg(any(test, fuzzing))]
pub(crate) async fn relay_from(stream: tokio::io::DuplexStream, head: request::Parts) -> Answer {
    let (proxy, account) = (Proxy::new("127.0.0.1:1").unwrap(), account_of(&head.extensions));
    let descriptor = account.reserve(Resource::Files, 0);
    let connection =
        Connection::over(stream, &proxy.upstream, proxy.timeout, descriptor).await.unwrap();
    let forward = Forward::new(&proxy, head, &Content::Empty, account);
    let sent = forward.send_on(connection, Content::Empty).await.map_err(|it| explain(&proxy, &it));
    let relay = |(response, lease)| response::relay(response, lease, None, proxy.timeout);
    sent.and_then(relay).unwrap_or_else(response::page)
}
