//! The body of a response on its way out.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};

use super::access_log::Entry;
use crate::BoxError;

pin_project_lite::pin_project! {
    /// The service's body, or none. The request is logged when this is dropped.
    pub(super) struct ResponseBody<B> {
        #[pin]
        pub(super) inner: Option<B>,
        pub(super) entry: Option<Entry>,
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
        let Some(inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
        let frame = ready!(inner.poll_frame(cx).map_err(Into::into)?);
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
