//! HTTP/2, by h2. hyper's layer on top of it has no windows that grow beyond 16 MiB.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Buf;
use eddy_quic::TransportConfig;
use h2::client::{Builder, SendRequest};
use h2::{Reason, SendStream};
use http::{Method, Request, Response, header};
use http_body::{Body, Frame};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::AbortHandle;

use super::upload::{Chunk, TrackedBody};
use crate::hop;
use crate::http2::{Bounds, Http2Body, Readers, WindowBudget, WindowTuner};
use crate::send::announced_length;

/// How much of one upload may wait for the socket.
const SEND_BUFFER: usize = 1 << 20;
/// The streams to open before the server's limit is known (RFC 9113 §6.5.2).
const ASSUMED_STREAM_LIMIT: usize = 100;
/// The connection's window starts at so many times QUIC's, as far as its ceiling allows, so that
/// many responses can wait while the application reads others.
const INITIAL_WINDOWS: u64 = 3;

/// A request's failure.
pub(super) enum Http2Failure {
    /// The connection was gone before the request could leave.
    Unsent(h2::Error),
    Sent(h2::Error),
}

/// A handle to a connection, which ends when all handles and bodies are gone.
#[derive(Clone, Debug)]
pub(super) struct Http2Sender {
    requests: SendRequest<Data>,
    readers: Arc<Readers>,
}

impl Http2Sender {
    pub(super) async fn start(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        transport: &TransportConfig,
        budget: &WindowBudget,
        max_field_section_size: u32,
    ) -> Result<Self, h2::Error> {
        let mut bounds = Bounds::new(transport);
        let window = &mut bounds.connection;
        window.initial = window.max.min(INITIAL_WINDOWS * window.initial);
        let mut builder = Builder::new();
        builder
            .enable_push(false)
            .initial_max_send_streams(ASSUMED_STREAM_LIMIT)
            .initial_window_size(bounds.stream.initial as u32)
            .initial_connection_window_size(bounds.connection.initial as u32)
            .max_frame_size(1 << 18)
            .max_header_list_size(max_field_section_size)
            .max_send_buffer_size(SEND_BUFFER);
        let (requests, mut connection) = builder.handshake(stream).await?;
        let mut tuner = WindowTuner::new(bounds, budget, connection.ping_pong());
        let readers = tuner.readers.clone();
        tokio::spawn(poll_fn(move |cx| {
            tuner.poll(cx, &mut connection);
            Pin::new(&mut connection).poll(cx)
        }));
        Ok(Self { requests, readers })
    }

    /// False after a GOAWAY, too.
    pub(super) fn is_open(&self) -> bool {
        let ready = self.requests.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        !matches!(ready, Poll::Ready(Err(_)))
    }

    pub(super) async fn send(
        &self,
        request: Request<TrackedBody>,
    ) -> Result<Response<Http2Body>, Http2Failure> {
        let (mut head, body) = request.into_parts();
        // RFC 9113 §8.2.2
        let te = head.headers.get(header::TE).filter(|value| *value == "trailers").cloned();
        hop::remove_fields(&mut head.headers);
        head.headers.extend(te.map(|value| (header::TE, value)));
        let is_head = head.method == Method::HEAD;
        let (request, is_empty) = (Request::from_parts(head, ()), body.is_end_stream());
        let mut requests = self.requests.clone().ready().await.map_err(Http2Failure::Unsent)?;
        let (response, stream) =
            requests.send_request(request, is_empty).map_err(Http2Failure::Sent)?;
        let mut upload = CancelOnDrop(None);
        if !is_empty {
            // A stream that waits for the server's limit must not take the others' credit.
            _ = requests.ready().await;
            upload.0 = Some(tokio::spawn(send_body(body, stream)).abort_handle());
        }
        let response = response.await;
        // The server may answer first and read afterwards.
        upload.0 = None;
        let response = response.map_err(Http2Failure::Sent)?;
        let length = if is_head { Some(0) } else { announced_length(response.headers()) };
        Ok(response.map(|stream| Http2Body::new(stream, length, &self.readers)))
    }
}

/// Ends the upload of a request that has been dropped. h2 then resets its stream.
struct CancelOnDrop(Option<AbortHandle>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

/// The payload of DATA frames. `None` is that of an empty one.
#[derive(Debug)]
struct Data(Option<Chunk>);

impl Buf for Data {
    fn remaining(&self) -> usize {
        self.0.as_ref().map_or(0, Chunk::remaining)
    }

    fn chunk(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], Chunk::chunk)
    }

    fn advance(&mut self, count: usize) {
        self.0.iter_mut().for_each(|chunk| chunk.advance(count));
    }
}

/// The body reports its own outcome, so a failure here only ends the work.
async fn send_body(mut body: TrackedBody, mut stream: SendStream<Data>) -> Option<()> {
    loop {
        let next = poll_fn(|cx| match stream.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => Pin::new(&mut body).poll_frame(cx).map(Some),
        });
        match next.await?.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => {
                if chunk.has_remaining() {
                    wait_for_room(&mut stream).await?;
                }
                let is_last = body.is_end_stream();
                stream.send_data(Data(Some(chunk)), is_last).ok()?;
                if is_last {
                    return Some(());
                }
            }
            Some(Ok(Err(frame))) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
            Some(Err(_)) => {
                stream.send_reset(Reason::INTERNAL_ERROR);
                return None;
            }
            None => return stream.send_data(Data(None), true).ok(),
        }
        // A body that is always ready must not starve the other tasks.
        tokio::task::consume_budget().await;
    }
}

/// h2 would buffer any amount, so a chunk waits until those before it have credit and room.
async fn wait_for_room(stream: &mut SendStream<Data>) -> Option<()> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
    }
    Some(())
}
