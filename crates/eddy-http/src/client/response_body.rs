//! The body of a response, whichever transport brings it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, SizeHint};
use http_body_util::{BodyExt, Limited};

use super::blackhole::BlackholeSignal;
use super::error::ClientError;
use super::origin_pool::PoolUse;
use super::response_timeout::ResponseTimeout;
use super::tcp_body::TcpBody;
use super::upload::Upload;
use crate::contiguous::{Polled, ReadAhead};
use crate::recv::Receiver;

#[derive(Debug)]
pub(super) enum Source {
    Http3(Receiver, BlackholeSignal),
    Tcp(TcpBody),
}

/// The body of a response to a [`Client`](crate::Client).
///
/// Over HTTP/3 its data are slices of the buffers that QUIC decrypted into. It ends without an
/// error only if it is whole. Dropping it early cancels the request.
#[derive(Debug)]
pub struct ResponseBody {
    timed: TimedSource,
    ahead: ReadAhead,
    upload: Upload,
    _slot: PoolUse,
}

#[derive(Debug)]
struct TimedSource {
    source: Source,
    response_timeout: ResponseTimeout,
    /// h2 would report a later reset of the stream, which does not concern the response.
    has_ended: bool,
}

impl ResponseBody {
    pub(super) fn new(
        source: Source,
        upload: Upload,
        response_timeout: ResponseTimeout,
        slot: PoolUse,
    ) -> Self {
        let timed = TimedSource { source, response_timeout, has_ended: false };
        Self { timed, ahead: ReadAhead::default(), upload, _slot: slot }
    }

    /// Collects the body.
    ///
    /// # Errors
    ///
    /// [`ClientError::TooLong`] as soon as it exceeds `limit` bytes, and any error of the body.
    pub async fn bytes(self, limit: usize) -> Result<Bytes, ClientError> {
        match Limited::new(self, limit).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) => Err(error.downcast().map_or(ClientError::TooLong(limit), |own| *own)),
        }
    }

    /// Takes the next `len` bytes of content in one piece. Cancel-safe.
    ///
    /// Over HTTP/3 those that arrive after the call are decrypted where they lie, if they are in
    /// one DATA frame. Eddy sends all content of a known length as one. Others are copied. This
    /// may allocate `len` bytes at once, so check a length that came from the peer.
    ///
    /// # Errors
    ///
    /// [`ClientError::FinishedEarly`] if the body ends first, beside those of any read.
    pub async fn read_contiguous(&mut self, len: usize) -> Result<Bytes, ClientError> {
        let read = self.ahead.read(len, |cx, len| self.timed.poll_frame(cx, len));
        read.await?.map_err(ClientError::FinishedEarly)
    }

    /// Discards the rest of the response, and waits until the request's body has been sent or the
    /// server has declined the rest of it. A server may answer first and read afterwards.
    ///
    /// Over QUIC, sent means acknowledged. Over TCP it means written to the socket, so call
    /// [`Client::close`](crate::Client::close) before the program exits.
    pub async fn finish_upload(mut self) -> Result<(), ClientError> {
        while self.frame().await.transpose()?.is_some() {}
        let (upload, response_timeout) = (&mut self.upload, &mut self.timed.response_timeout);
        tokio::select! {
            biased;
            result = std::mem::replace(upload, Upload::Empty).finished() => result,
            () = poll_fn(|cx| response_timeout.poll_exhausted(cx)) => Err(response_timeout.upload.timeout_error()),
        }
    }

    /// Completes if the body's QUIC connection is black-holed while the server answers on TCP.
    ///
    /// The body goes on waiting, until QUIC's idle timeout. But new requests now use TCP, so a
    /// caller that can ask for the rest by a range need not wait.
    pub fn quic_blocked(&self) -> impl Future<Output = ()> + Send + use<> {
        match &self.timed.source {
            Source::Http3(_, blackhole) => blackhole.clone().detected(),
            Source::Tcp(_) => BlackholeSignal::never().detected(),
        }
    }
}

impl TimedSource {
    fn poll_frame(&mut self, cx: &mut Context<'_>, gathered: usize) -> Polled<ClientError> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let polled = match &mut self.source {
            Source::Http3(body, _) => body.poll_frame(cx, gathered).map_err(ClientError::from),
            Source::Tcp(body) => Pin::new(body).poll_frame(cx),
        };
        if polled.is_ready()
            || matches!(&self.source, Source::Http3(body, _) if body.has_progressed())
        {
            self.response_timeout.renew();
        }
        if polled.is_pending() {
            let exhausted = self.response_timeout.poll_exhausted(cx);
            return exhausted.map(|()| Some(Err(self.response_timeout.upload.timeout_error())));
        }
        self.has_ended = matches!(polled, Poll::Ready(None));
        polled
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = ClientError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<ClientError> {
        match self.ahead.take() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => self.timed.poll_frame(cx, 0),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty()
            && match &self.timed.source {
                Source::Http3(body, _) => body.is_end_stream(),
                Source::Tcp(body) => body.is_end_stream(),
            }
    }

    fn size_hint(&self) -> SizeHint {
        self.ahead.size_hint(match &self.timed.source {
            Source::Http3(body, _) => body.size_hint(),
            Source::Tcp(body) => body.size_hint(),
        })
    }
}
