//! HTTP/2, by h2. hyper's layer on top of it cannot send 1xx responses, and would wait for ever
//! for a client that opens no window.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, ready};

use bytes::Bytes;
use eddy_quic::TransportConfig;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream, SendStream};
use http::{Request, Response};
use http_body::{Body, Frame};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::exchange::{Exchange, HttpService};
use super::interim::{Interim, Next};
use super::limits::GRACE;
use super::peer::Peer;
use super::request_body::Source;
use super::settings::{Context, Settings};
use super::socket::TlsStream;
use crate::budget::{Reservation, Resource};
use crate::http2::{Bounds, Http2Body, Readers, WindowBudget, WindowTuner};
use crate::intercept::Intercepted;
use crate::send::announced_length;
use crate::{BoxError, hop, owner};

/// How much content of all responses of a connection may wait for the socket.
const SEND_BUFFER: usize = 256 * 1024;
/// The most that a response queues at a time, so that responses take turns.
const MAX_QUEUED_AT_ONCE: usize = SEND_BUFFER / 4;
/// No connection is closed for holding this much of request bodies unread.
const HARMLESS: usize = 64 << 10;

/// What the requests of a connection share.
struct Shared {
    settings: Arc<Settings>,
    peer: Peer,
    readers: Arc<Readers>,
    /// The content that flow control has let through.
    bytes_sent: AtomicU64,
    /// A permit for each byte of the [`SEND_BUFFER`]. h2's own limit is for each stream.
    send_buffer: Arc<Semaphore>,
}

impl Shared {
    fn new(settings: Arc<Settings>, peer: Peer, readers: Arc<Readers>) -> Self {
        let send_buffer = Arc::new(Semaphore::new(SEND_BUFFER));
        Self { settings, peer, readers, bytes_sent: 0.into(), send_buffer }
    }
}

pub(super) async fn serve(
    stream: TlsStream,
    peer: Peer,
    transport: &TransportConfig,
    budget: &WindowBudget,
    context: &Context,
    service: impl HttpService,
) -> Result<(), BoxError> {
    let (Intercepted(socket), _) = stream.get_ref();
    let (settings, is_blocked) = (&context.settings, socket.is_blocked.clone());
    let handshake = builder(transport, settings).handshake(stream);
    let mut connection = timeout(transport.handshake_timeout, handshake).await??;
    let mut tuner = WindowTuner::new(Bounds::new(transport), budget, connection.ping_pong());
    let mut unread = peer.account().reserve(Resource::Buffers, 0);
    let shared = Arc::new(Shared::new(settings.clone(), peer, tuner.readers.clone()));
    let mut draining = pin!(context.draining());
    let mut leaving = false;
    // h2's limit on streams bounds this set.
    let mut requests = JoinSet::new();
    loop {
        let progress_timeout = if leaving { GRACE * 2 } else { settings.limits.idle_timeout };
        let accept = poll_fn(|cx| {
            tuner.poll(cx, &mut connection);
            let accepted = connection.poll_accept(cx).map_err(BoxError::from);
            count_unread(&shared.readers, &mut unread)?;
            accepted
        });
        let leaves = tokio::select! {
            biased;
            Some(_) = requests.join_next() => false,
            () = &mut draining, if !leaving => true,
            accepted = accept => {
                let Some((request, reply)) = accepted.transpose()? else { return Ok(()) };
                requests.spawn(respond(request, reply, shared.clone(), service.clone()));
                false
            }
            () = sleep(progress_timeout), if requests.is_empty() => true,
        };
        match (leaves, leaving) {
            // RFC 9113 §6.8: h2 sends a GOAWAY and a PING, and after the answer the last GOAWAY.
            (true, false) => connection.graceful_shutdown(),
            // The client does not answer, and nothing is left to send.
            (true, true) if !is_blocked.load(Relaxed) => return Ok(()),
            _ => {}
        }
        leaving |= leaves;
    }
}

/// Flow-control credit cannot be taken back, so a connection must go if it fills an overrun server.
fn count_unread(readers: &Readers, reservation: &mut Reservation) -> Result<(), BoxError> {
    let unread = readers.unread();
    reservation.set(unread);
    if unread > HARMLESS && reservation.account().budget.is_overrun(unread) {
        return Err("the server is out of memory".into());
    }
    Ok(())
}

fn builder(transport: &TransportConfig, settings: &Settings) -> Builder {
    let Bounds { stream, connection } = Bounds::new(transport);
    let mut builder = Builder::new();
    builder
        .max_concurrent_streams(transport.max_bidi_streams)
        .initial_window_size(stream.initial as u32)
        .initial_connection_window_size(connection.initial as u32)
        .max_header_list_size(settings.config.max_field_section_size)
        .max_send_buffer_size(SEND_BUFFER);
    builder
}

/// Why a response was not sent to its end.
#[derive(Debug, thiserror::Error)]
enum Abort {
    #[error("the client has left or takes nothing")]
    Client,
    #[error(transparent)]
    Service(BoxError),
}

impl From<h2::Error> for Abort {
    fn from(_: h2::Error) -> Self {
        Self::Client
    }
}

async fn respond(
    request: Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    shared: Arc<Shared>,
    service: impl HttpService,
) {
    let (head, stream) = request.into_parts();
    let body = Http2Body::new(stream, announced_length(&head.headers), &shared.readers);
    let (source, interim) = (Source::Http2(body), Interim::new(true));
    let exchange = Exchange { head, source, peer: shared.peer.clone(), interim };
    match answer(exchange, &mut reply, &shared, service).await {
        Ok(()) => {}
        Err(Abort::Client) => reply.send_reset(Reason::CANCEL),
        Err(Abort::Service(error)) => {
            tracing::warn!(%error, "resetting a response");
            reply.send_reset(Reason::INTERNAL_ERROR);
        }
    }
}

async fn answer(
    exchange: Exchange,
    reply: &mut SendResponse<Bytes>,
    shared: &Shared,
    service: impl HttpService,
) -> Result<(), Abort> {
    let interim = exchange.interim.clone();
    let (mut answer, mut done) = (pin!(exchange.answer(service, &shared.settings)), None);
    let response = loop {
        let next = tokio::select! {
            biased;
            _ = poll_fn(|cx| reply.poll_reset(cx)) => return Err(Abort::Client),
            next = interim.next(answer.as_mut(), &mut done) => next,
        };
        match next {
            Next::Interim(early) => reply.send_informational(without_hop_fields(early))?,
            Next::Final(response) => break response.map_err(Abort::Service)?,
        }
    };
    let (head, body) = without_hop_fields(response).into_parts();
    if head.status.is_informational() {
        return Err(Abort::Service("a final response cannot have status 1xx".into()));
    }
    let is_empty = body.is_end_stream();
    let stream = reply.send_response(Response::from_parts(head, ()), is_empty)?;
    if is_empty { Ok(()) } else { send_body(body, stream, shared).await }
}

/// RFC 9113 §8.2.2.
fn without_hop_fields<B>(mut response: Response<B>) -> Response<B> {
    hop::remove_fields(response.headers_mut());
    response
}

async fn send_body(
    body: impl Body<Data = Bytes, Error = BoxError>,
    mut stream: SendStream<Bytes>,
    shared: &Shared,
) -> Result<(), Abort> {
    let mut body = pin!(body);
    loop {
        let next = poll_fn(|cx| match stream.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(Some(Err(Abort::Client))),
            Poll::Pending => body.as_mut().poll_frame(cx).map_err(Abort::Service),
        });
        match next.await.transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => {
                let is_last = body.is_end_stream();
                send_data(data, is_last, &mut stream, shared).await?;
                if is_last {
                    return Ok(());
                }
            }
            Some(Err(frame)) => {
                let mut trailers = frame.into_trailers().unwrap_or_default();
                hop::remove_fields(&mut trailers);
                return Ok(stream.send_trailers(trailers)?);
            }
            None => return Ok(stream.send_data(Bytes::new(), true)?),
        }
        // A body that is always ready must not starve the other tasks.
        tokio::task::consume_budget().await;
    }
}

/// Gives h2 only what flow control allows, since it would buffer any amount.
async fn send_data(
    mut data: Bytes,
    is_last: bool,
    stream: &mut SendStream<Bytes>,
    shared: &Shared,
) -> Result<(), Abort> {
    if data.is_empty() && is_last {
        return Ok(stream.send_data(data, true)?);
    }
    while !data.is_empty() {
        let piece = tokio::select! {
            biased;
            piece = next_piece(&mut data, stream, shared) => piece,
            () = shared.settings.limits.stalled(|| Some(shared.bytes_sent.load(Relaxed))) => None,
        };
        let piece = piece.ok_or(Abort::Client)?;
        shared.bytes_sent.fetch_add(piece.len() as u64, Relaxed);
        stream.send_data(piece, is_last && data.is_empty())?;
    }
    Ok(())
}

/// Splits off what flow control and the connection's send buffer have room for.
async fn next_piece(
    data: &mut Bytes,
    stream: &mut SendStream<Bytes>,
    shared: &Shared,
) -> Option<Bytes> {
    stream.reserve_capacity(data.len().min(MAX_QUEUED_AT_ONCE));
    let credit = poll_fn(|cx| match stream.capacity() {
        0 => Poll::Ready(ready!(stream.poll_capacity(cx)).and_then(Result::ok)),
        credit => Poll::Ready(Some(credit)),
    });
    let length = credit.await?.min(data.len()).min(MAX_QUEUED_AT_ONCE);
    let permit = tokio::select! {
        biased;
        permit = shared.send_buffer.clone().acquire_many_owned(length as u32) => permit.ok()?,
        _ = poll_fn(|cx| stream.poll_reset(cx)) => return None,
    };
    Some(owner::with_guard(data.split_to(length), permit))
}
