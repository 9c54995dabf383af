//! The body of a response on its way out.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};

use super::access_log::Entry;
use super::meter::RequestMetrics;
use crate::BoxError;
use crate::budget::InFlight;

pin_project_lite::pin_project! {
    /// The service's body, or none. The request is logged and counted when this is dropped.
    pub(crate) struct ResponseBody<B> {
        #[pin]
        pub(super) inner: Option<B>,
        pub(super) entry: Option<Entry>,
        pub(super) metrics_guard: Option<RequestMetrics>,
        pub(super) in_flight: Option<InFlight>,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
        let frame = ready!(inner.as_mut().poll_frame(cx));
        if let Some(metrics_guard) = this.metrics_guard {
            count(metrics_guard, &frame, inner.is_end_stream());
        }
        let frame = frame.transpose().map_err(Into::into)?;
        // This takes a `Bytes` as it is.
        let frame = frame.map(|frame| frame.map_data(|mut d| d.copy_to_bytes(d.remaining())));
        if let (Some(entry), Some(data)) = (this.entry, frame.as_ref().and_then(Frame::data_ref)) {
            entry.record.bytes += data.len() as u64;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

fn count<E>(
    metrics_guard: &mut RequestMetrics,
    frame: &Option<Result<Frame<impl Buf>, E>>,
    is_last: bool,
) {
    let data = match frame {
        Some(Err(_)) => return metrics_guard.on_failure(),
        Some(Ok(frame)) => frame.data_ref(),
        None => None,
    };
    if let Some(data) = data {
        metrics_guard.on_content(data.remaining());
    }
    if is_last || data.is_none() {
        metrics_guard.on_end();
    }
}
