//! The content of a response: a range of a file, a listing, or what is in memory already.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::listing::Listing;
use super::source::Source;
use crate::budget::{Account, Resource};

/// What a request's own state covers.
const NEGLIGIBLE: usize = 2 << 10;

/// The body of a response from [`ServeFiles`](super::ServeFiles).
///
/// It fails if the file is modified while it is read, so that no client gets a mix of two versions.
#[derive(Debug)]
pub struct FileBody(Content);

#[derive(Debug)]
enum Content {
    Memory(Bytes),
    File(Box<Source>),
    Listing(Box<Listing>),
}

impl Default for FileBody {
    fn default() -> Self {
        Self(Content::Memory(Bytes::new()))
    }
}

impl FileBody {
    /// A `range` of `content`. `account` is asked for only if that is large enough to count.
    pub(super) fn in_memory(
        mut content: Vec<u8>,
        range: Range<u64>,
        account: impl FnOnce() -> Arc<Account>,
    ) -> Self {
        if range.end - range.start < content.len() as u64 {
            content = content[range.start as usize..range.end as usize].to_vec();
        }
        Self(Content::Memory(match content.capacity() {
            ..=NEGLIGIBLE => content.into(),
            size => account().reserve(Resource::Content, size).attach(content),
        }))
    }

    pub(super) fn file(source: Source) -> Self {
        Self(Content::File(Box::new(source)))
    }

    pub(super) fn listing(listing: Listing) -> Self {
        Self(Content::Listing(Box::new(listing)))
    }

    fn remaining(&self) -> u64 {
        match &self.0 {
            Content::Memory(bytes) => bytes.len() as u64,
            Content::File(source) => source.range.end - source.range.start,
            Content::Listing(listing) => listing.remaining(),
        }
    }
}

impl Body for FileBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let piece = match &mut self.0 {
            Content::Memory(bytes) => std::mem::take(bytes),
            Content::File(source) => ready!(source.poll_piece(cx))?,
            Content::Listing(listing) => listing.next_piece(),
        };
        // The last piece may wait long for the client, and needs no file.
        if self.is_end_stream() {
            *self = Self::default();
        }
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining())
    }
}
