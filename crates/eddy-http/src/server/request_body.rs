//! The body of a request in any version of HTTP, held to the server's limits.

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::{Body, SizeHint};
use hyper::body::Incoming;

use super::interim::Interim;
use super::limits::{Limits, ProgressTimeout};
use crate::contiguous::{self, ReadAhead};
use crate::http2::Http2Body;
use crate::recv::Receiver;
use crate::sync::lock;

/// The body of a request that a [`Server`](super::Server) has received.
///
/// Its data are not copied, and the client can send only as fast as they are taken. It ends without
/// an error only if the request is whole. Dropping it early tells the client to stop.
#[derive(Debug)]
pub struct RequestBody {
    limited: LimitedSource,
    ahead: ReadAhead,
}

#[derive(Debug)]
struct LimitedSource {
    source: Source,
    /// How many more bytes the limit allows.
    allowance: u64,
    progress_timeout: ProgressTimeout,
    /// Set while the client waits to be asked for the body (RFC 9110 §10.1.1).
    go_ahead: Option<Interim>,
    failure: Failure,
}

/// Why a request's body ended early.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestBodyError {
    /// It exceeds [`Limits::max_body_size`].
    #[error("the request's body is too large")]
    TooLarge,
    /// Nothing came for [`Limits::body_timeout`].
    #[error("the request's body took too long")]
    TimedOut,
    /// The body ended this many bytes into a `read_contiguous`. They can still be read.
    #[error("the body ended after {0} more bytes")]
    FinishedEarly(usize),
    /// An HTTP/3 client cancelled the request, broke a rule or was lost.
    #[error(transparent)]
    Http3(crate::Error),
    /// The same on HTTP/2 or HTTP/1.1.
    #[error("the request's body was cut off: {0}")]
    Tcp(Arc<dyn std::error::Error + Send + Sync>),
}

/// Where the server learns why a body that it has given away failed. An empty one cannot.
#[derive(Clone, Debug)]
pub(super) struct Failure(Option<Arc<OnceLock<RequestBodyError>>>);

impl Failure {
    fn get(&self) -> Option<&RequestBodyError> {
        self.0.as_ref()?.get()
    }

    fn set(&self, error: &RequestBodyError) {
        if let Some(cell) = &self.0 {
            _ = cell.set(error.clone());
        }
    }

    /// The status that replaces the service's answer, if the body broke a limit.
    pub(super) fn status(&self) -> Option<StatusCode> {
        match self.get()? {
            RequestBodyError::TooLarge => Some(StatusCode::PAYLOAD_TOO_LARGE),
            RequestBodyError::TimedOut => Some(StatusCode::REQUEST_TIMEOUT),
            _ => None,
        }
    }
}

type Polled = contiguous::Polled<RequestBodyError>;

impl RequestBody {
    pub(super) fn new(
        source: Source,
        limits: &Limits,
        go_ahead: Option<Interim>,
    ) -> (Self, Failure) {
        let allowance = limits.max_body_size.unwrap_or(u64::MAX);
        let progress_timeout = ProgressTimeout::new(limits.body_timeout);
        let failure = Failure((!matches!(source, Source::Empty)).then(Arc::default));
        if source.size_hint().lower() > allowance {
            failure.set(&RequestBodyError::TooLarge);
        }
        let limited = LimitedSource {
            source,
            allowance,
            progress_timeout,
            go_ahead,
            failure: failure.clone(),
        };
        (Self { limited, ahead: ReadAhead::default() }, failure)
    }

    /// Takes the next `len` bytes of content in one piece. Cancel-safe.
    ///
    /// Over HTTP/3 those that arrive after the call are decrypted where they lie, if they are in
    /// one DATA frame. Eddy sends all content of a known length as one. Others are copied. This
    /// may allocate `len` bytes at once, so check a length that came from the peer.
    ///
    /// # Errors
    ///
    /// [`RequestBodyError::FinishedEarly`] if the body ends first, beside those of any read.
    pub async fn read_contiguous(&mut self, len: usize) -> Result<Bytes, RequestBodyError> {
        let read = self.ahead.read(len, |cx, len| self.limited.poll_frame(cx, len));
        read.await?.map_err(RequestBodyError::FinishedEarly)
    }
}

impl LimitedSource {
    fn poll_frame(&mut self, cx: &mut Context<'_>, gathered: usize) -> Polled {
        if let Some(error) = self.failure.get() {
            return Poll::Ready(Some(Err(error.clone())));
        }
        if let Some(interim) = self.go_ahead.take() {
            interim.send(StatusCode::CONTINUE, HeaderMap::new());
        }
        let frame = ready!(self.poll_within_limits(cx, gathered));
        Poll::Ready(frame.map(|frame| frame.inspect_err(|error| self.failure.set(error))))
    }

    fn poll_within_limits(&mut self, cx: &mut Context<'_>, gathered: usize) -> Polled {
        let gathered = if gathered as u64 <= self.allowance { gathered } else { 0 };
        let polled = self.source.poll_frame(cx, gathered);
        if matches!(&self.source, Source::Http3(body) if gathered > 0 && lock(body).has_progressed())
        {
            self.progress_timeout.renew();
        }
        let Some(polled) = ready!(self.progress_timeout.check(polled, cx)) else {
            return Poll::Ready(Some(Err(RequestBodyError::TimedOut)));
        };
        Poll::Ready(polled.map(|frame| {
            let frame = frame?;
            let length = frame.data_ref().map_or(0, Bytes::len) as u64;
            self.allowance =
                self.allowance.checked_sub(length).ok_or(RequestBodyError::TooLarge)?;
            Ok(frame)
        }))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = RequestBodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match self.ahead.take() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => self.limited.poll_frame(cx, 0),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty()
            && self.limited.failure.get().is_none()
            && self.limited.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.ahead.size_hint(self.limited.source.size_hint())
    }
}

#[derive(Debug)]
pub(super) enum Source {
    /// The request ended with its head.
    Empty,
    /// Shared, so that the stream is not stopped as soon as the service drops it.
    Http3(Arc<Mutex<Receiver>>),
    Http2(Http2Body),
    Http1(Http1Body),
}

impl Source {
    fn poll_frame(&mut self, cx: &mut Context<'_>, gathered: usize) -> Polled {
        match self {
            Self::Empty => Poll::Ready(None),
            Self::Http3(body) => {
                lock(body).poll_frame(cx, gathered).map_err(RequestBodyError::Http3)
            }
            Self::Http1(body) => body.poll_frame(cx),
            Self::Http2(body) => Pin::new(body).poll_frame(cx).map_err(tcp_error),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Http3(body) => lock(body).is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
            Self::Http1(body) => body.incoming.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Http3(body) => lock(body).size_hint(),
            Self::Http2(body) => body.size_hint(),
            Self::Http1(body) => body.incoming.size_hint(),
        }
    }
}

/// hyper's body, with an end that does not depend on when the service answers.
///
/// If the response is complete first, hyper goes on to the next request without ending this body,
/// and fails it when the connection closes. So a whole one is known by its length or its trailers.
#[derive(Debug)]
pub(super) struct Http1Body {
    incoming: Incoming,
    /// Held back until it is clear that no trailers follow.
    error: Option<hyper::Error>,
}

impl Http1Body {
    pub(super) fn new(incoming: Incoming) -> Self {
        Self { incoming, error: None }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        while !self.incoming.is_end_stream() {
            match ready!(Pin::new(&mut self.incoming).poll_frame(cx)) {
                Some(Ok(frame)) => {
                    self.error.take_if(|_| frame.is_trailers());
                    return Poll::Ready(Some(Ok(frame)));
                }
                Some(Err(error)) => self.error = Some(error),
                None => break,
            }
        }
        Poll::Ready(self.error.take().map(|error| Err(tcp_error(error))))
    }
}

fn tcp_error(error: impl std::error::Error + Send + Sync + 'static) -> RequestBodyError {
    RequestBodyError::Tcp(Arc::new(error))
}
