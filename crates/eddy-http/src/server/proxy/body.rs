//! A response's body on its way from the application.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use tokio::sync::oneshot;

use super::connection::Connection;
use super::pool::Pool;
use crate::budget::{MIN_PIECE, Reservation, Resource};
use crate::server::limits::ProgressTimeout;
use crate::{BoxError, hop};

/// A smaller piece is copied, since it would keep all of hyper's buffer alive.
const WORTH_SHARING: usize = 32 << 10;

/// The body of a response from a [`Proxy`](crate::Proxy): the application's, or an error page.
///
/// It fails if the application's connection ends before the body does, or stays silent for the
/// proxy's time-out.
#[derive(Debug)]
pub struct ProxyBody(Either<Relayed, Full<Bytes>>);

/// A request's hold on a connection to the application. Dropping it closes the connection.
#[derive(Debug)]
pub(super) struct Lease {
    pub(super) connection: Connection,
    /// Where it goes when the response has ended, if it can be used again.
    pub(super) pool: Option<Arc<Pool>>,
    /// Completes when the request has been sent. `None` from then on.
    pub(super) upload: Option<oneshot::Receiver<()>>,
    /// For hyper's buffers.
    pub(super) memory: Reservation,
}

#[derive(Debug)]
struct Relayed {
    body: Incoming,
    /// `None` once the body has ended.
    lease: Option<Box<Lease>>,
    progress_timeout: ProgressTimeout,
}

impl ProxyBody {
    pub(super) fn relayed(body: Incoming, lease: Lease, timeout: Duration) -> Self {
        let (lease, progress_timeout) = (Some(Box::new(lease)), ProgressTimeout::new(timeout));
        let mut relayed = Relayed { body, lease, progress_timeout };
        if relayed.is_end_stream() {
            relayed.release();
        }
        Self(Either::Left(relayed))
    }

    pub(super) fn text(text: String) -> Self {
        Self(Either::Right(text.into()))
    }
}

impl Relayed {
    fn release(&mut self) {
        if let Some(Lease { connection, pool: Some(pool), .. }) = self.lease.take().map(|it| *it) {
            pool.put(connection);
        }
    }
}

impl Lease {
    /// An application may be silent for as long as it is being sent the request.
    fn is_uploading(&mut self, cx: &mut Context<'_>) -> bool {
        self.upload.take_if(|upload| Pin::new(upload).poll(cx).is_ready());
        self.upload.is_some()
    }

    fn count(&mut self, data: Bytes) -> Bytes {
        // hyper has read the next piece meanwhile, and has a buffer for the one after it.
        self.memory.raise_to(3 * data.len().max(MIN_PIECE));
        let memory = self.memory.account().reserve(Resource::Content, data.len());
        if data.len() < WORTH_SHARING { memory.attach(data.to_vec()) } else { memory.attach(data) }
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(lease) = &mut this.lease else { return Poll::Ready(None) };
        let polled = Pin::new(&mut this.body).poll_frame(cx);
        if polled.is_pending() && lease.is_uploading(cx) {
            return Poll::Pending;
        }
        let frame = ready!(this.progress_timeout.check(polled, cx));
        let frame = frame.ok_or("the application fell silent in the middle of a response")?;
        let mut frame = frame.transpose()?.map(|frame| frame.map_data(|data| lease.count(data)));
        frame.as_mut().and_then(Frame::trailers_mut).into_iter().for_each(hop::remove_framing);
        if frame.as_ref().is_none_or(Frame::is_trailers) || this.body.is_end_stream() {
            this.release();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Body for ProxyBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
