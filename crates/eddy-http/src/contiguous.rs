//! Reads so many bytes of a body in one piece, in any version of HTTP.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body::{Frame, SizeHint};

pub(crate) type Polled<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

/// What a contiguous read has taken from a body, and has not given out. It comes before the rest.
#[derive(Debug, Default)]
pub(crate) struct ReadAhead(Option<Box<Parts>>);

#[derive(Debug, Default)]
struct Parts {
    /// A copy of content that came in several pieces.
    joined: BytesMut,
    next: Option<Frame<Bytes>>,
}

impl ReadAhead {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|parts| parts.joined.is_empty() && parts.next.is_none())
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<Frame<Bytes>> {
        let Parts { joined, next } = self.0.as_deref_mut()?;
        if joined.is_empty() {
            next.take()
        } else {
            Some(Frame::data(std::mem::take(joined).freeze()))
        }
    }

    /// The size of all that is left, if the body has `rest` beyond this.
    pub(crate) fn size_hint(&self, rest: SizeHint) -> SizeHint {
        let Some(parts) = &self.0 else { return rest };
        let next = parts.next.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        rest + SizeHint::with_exact((parts.joined.len() + next) as u64)
    }

    /// The next `len` bytes or, if the body ends first, how many it has left. `poll` gives the
    /// body's next frame, and is told how many bytes are best given in one piece.
    pub(crate) async fn read<E>(
        &mut self,
        len: usize,
        mut poll: impl FnMut(&mut Context<'_>, usize) -> Polled<E>,
    ) -> Result<Result<Bytes, usize>, E> {
        let Parts { joined, next } = &mut **self.0.get_or_insert_default();
        while joined.len() < len {
            let wanted = if joined.is_empty() { len } else { 0 };
            if next.is_none() {
                *next = poll_fn(|cx| poll(cx, wanted)).await.transpose()?;
            }
            let Some(data) = next.as_mut().and_then(Frame::data_mut) else {
                return Ok(Err(joined.len()));
            };
            let piece = data.split_to(data.len().min(len - joined.len()));
            if data.is_empty() {
                *next = None;
            }
            if piece.len() == len {
                return Ok(Ok(piece));
            }
            joined.extend_from_slice(&piece);
        }
        Ok(Ok(joined.split_to(len).freeze()))
    }
}
