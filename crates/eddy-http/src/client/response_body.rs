//! The body of a response, whichever transport brings it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};

use super::blackhole::BlackholeSignal;
use super::error::ClientError;
use super::origin_pool::PoolUse;
use super::response_timeout::ResponseTimeout;
use super::tcp_body::TcpBody;
use super::upload::Upload;
use crate::RecvBody;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Source {
    Http3(RecvBody, BlackholeSignal),
    Tcp(TcpBody),
}

/// The body of a response to a [`Client`](crate::Client).
///
/// Over HTTP/3 its data are slices of the buffers that QUIC decrypted into. It ends without an
/// error only if it is whole. Dropping it early cancels the request.
#[derive(Debug)]
pub struct ResponseBody {
    source: Source,
    upload: Upload,
    response_timeout: ResponseTimeout,
    /// h2 would report a later reset of the stream, which does not concern the response.
    has_ended: bool,
    _slot: PoolUse,
}

impl ResponseBody {
    pub(super) fn new(
        source: Source,
        upload: Upload,
        response_timeout: ResponseTimeout,
        slot: PoolUse,
    ) -> Self {
        Self { source, upload, response_timeout, has_ended: false, _slot: slot }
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

    /// Discards the rest of the response, and waits until the request's body has been sent or the
    /// server has declined the rest of it. A server may answer first and read afterwards.
    ///
    /// Over QUIC, sent means acknowledged. Over TCP it means written to the socket, so call
    /// [`Client::close`](crate::Client::close) before the program exits.
    pub async fn finish_upload(mut self) -> Result<(), ClientError> {
        while self.frame().await.transpose()?.is_some() {}
        let Self { upload, response_timeout, .. } = &mut self;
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
        match &self.source {
            Source::Http3(_, blackhole) => blackhole.clone().detected(),
            Source::Tcp(_) => BlackholeSignal::never().detected(),
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = ClientError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ClientError>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let polled = match &mut self.source {
            Source::Http3(body, _) => Pin::new(body).poll_frame(cx).map_err(ClientError::from),
            Source::Tcp(body) => Pin::new(body).poll_frame(cx),
        };
        if polled.is_pending() {
            let exhausted = self.response_timeout.poll_exhausted(cx);
            return exhausted.map(|()| Some(Err(self.response_timeout.upload.timeout_error())));
        }
        self.has_ended = matches!(polled, Poll::Ready(None));
        self.response_timeout.renew();
        polled
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Http3(body, _) => body.is_end_stream(),
            Source::Tcp(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Http3(body, _) => body.size_hint(),
            Source::Tcp(body) => body.size_hint(),
        }
    }
}
