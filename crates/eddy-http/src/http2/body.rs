//! The content that an HTTP/2 stream brings.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http_body::{Body, Frame, SizeHint};

use super::readers::Readers;

/// Gives the peer credit as its data are taken.
#[derive(Debug)]
pub(crate) struct Http2Body {
    stream: RecvStream,
    /// What is left of the `content-length`, to which h2 holds the stream.
    remaining: Option<u64>,
    /// `None` if there is no content to come.
    readers: Option<Arc<Readers>>,
}

impl Http2Body {
    pub(crate) fn new(mut stream: RecvStream, length: Option<u64>, readers: &Arc<Readers>) -> Self {
        let readers = (!stream.is_end_stream()).then(|| readers.clone());
        readers.iter().for_each(|readers| readers.add(stream.flow_control().clone()));
        Self { stream, remaining: length, readers }
    }
}

impl Drop for Http2Body {
    fn drop(&mut self) {
        self.readers.iter().for_each(|readers| readers.remove(self.stream.stream_id()));
    }
}

impl Body for Http2Body {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Self { stream, remaining, readers } = self.get_mut();
        let Some(data) = ready!(stream.poll_data(cx)?) else {
            let trailers = ready!(stream.poll_trailers(cx)?);
            return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
        };
        _ = stream.flow_control().release_capacity(data.len());
        readers.iter().for_each(|readers| readers.on_read(stream.stream_id(), data.len() as u64));
        *remaining = remaining.map(|bytes| bytes.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let remaining = if self.is_end_stream() { Some(0) } else { self.remaining };
        remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
