//! Holds the application's bytes, uncopied, until the peer has acknowledged them.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::range_set::RangeSet;
use crate::spare::shrink_excess_capacity;

/// What a chunk may cost beside its bytes: its allocation, and its place in the lists.
const CHUNK_OVERHEAD: u64 = 256;

#[derive(Debug, Default)]
pub(crate) struct SendBuffer {
    /// Each with its offset.
    chunks: VecDeque<(u64, Bytes)>,
    /// The chunk that held the last bytes sent. The next are usually there too.
    hint: usize,
    end: u64,
    /// Everything below has been sent at least once.
    sent: u64,
    /// The end of the bytes acknowledged without a gap.
    acked: u64,
    acked_ahead: RangeSet,
    lost: VecDeque<Range<u64>>,
}

impl SendBuffer {
    pub(crate) fn push(&mut self, chunk: Bytes) {
        if !chunk.is_empty() {
            let offset = self.end;
            self.end += chunk.len() as u64;
            self.chunks.push_back((offset, chunk));
        }
    }

    /// The offset after the last byte written.
    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    pub(crate) fn unsent(&self) -> u64 {
        self.end - self.sent
    }

    /// The memory held: zero once all is acknowledged. Each chunk costs a little beside its bytes,
    /// since a peer that gives credit byte by byte decides their size.
    #[inline]
    pub(crate) fn held(&self) -> u64 {
        self.end - self.acked + CHUNK_OVERHEAD * self.chunks.len() as u64
    }

    pub(crate) fn has_pending(&self) -> bool {
        self.sent < self.end || !self.lost.is_empty()
    }

    /// The bytes to send next, unless [`pending`](Self::pending) has losses to weed out first.
    #[inline]
    pub(crate) fn plainly_pending(&self) -> Option<Range<u64>> {
        let Some(lost) = self.lost.front() else { return Some(self.sent..self.end) };
        (lost.start >= self.acked && !self.acked_ahead.covers(lost.clone())).then(|| lost.clone())
    }

    /// The bytes to send next: lost ones first, then new ones. Empty if there are none.
    #[inline]
    pub(crate) fn pending(&mut self) -> Range<u64> {
        while let Some(lost) = self.lost.front_mut() {
            lost.start = lost.start.max(self.acked);
            if !lost.is_empty() && !self.acked_ahead.covers(lost.clone()) {
                return lost.clone();
            }
            self.next_lost();
        }
        self.sent..self.end
    }

    /// Notes that the start of [`pending`](Self::pending) has been sent.
    #[inline]
    pub(crate) fn on_sent(&mut self, range: Range<u64>) {
        match self.lost.front_mut() {
            Some(lost) if range.end < lost.end => lost.start = range.end,
            Some(_) => self.next_lost(),
            None => self.sent = range.end,
        }
        self.hint = self.chunk_of(range.start);
    }

    /// With `merge`, neighbouring losses become one range, to be cut into packets afresh.
    pub(crate) fn on_lost(&mut self, range: Range<u64>, merge: bool) {
        match self.lost.back_mut() {
            Some(last) if merge && last.end == range.start => last.end = range.end,
            _ if range.is_empty() => {}
            _ => {
                if self.lost.len() == self.lost.capacity().max(64) {
                    self.join_repeated_losses();
                }
                self.lost.push_back(range);
            }
        }
    }

    fn next_lost(&mut self) {
        self.lost.pop_front();
        shrink_excess_capacity(&mut self.lost);
    }

    /// Probes and stalled paths report data that is still in flight, so the same bytes can be lost
    /// any number of times. This runs when the list is full, and leaves it half empty.
    #[cold]
    fn join_repeated_losses(&mut self) {
        let mut lost = Vec::from(std::mem::take(&mut self.lost));
        lost.sort_unstable_by_key(|range| range.start);
        lost.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
            overlaps
        });
        lost.reserve(lost.len());
        self.lost = lost.into();
    }

    pub(crate) fn on_acked(&mut self, range: Range<u64>) {
        if range.start > self.acked {
            return self.acked_ahead.insert(range);
        }
        self.acked = self.acked_ahead.extend_run(self.acked.max(range.end));
        while self.chunks.front().is_some_and(|(at, chunk)| at + chunk.len() as u64 <= self.acked) {
            self.chunks.pop_front();
            self.hint = self.hint.saturating_sub(1);
        }
        shrink_excess_capacity(&mut self.chunks);
    }

    /// The first byte from `offset` on that has not been acknowledged.
    pub(crate) fn first_unacked(&self, offset: u64) -> u64 {
        self.acked_ahead.first_missing(offset.max(self.acked))
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.chunks.shrink_to_fit();
        self.acked_ahead.shrink_to_fit();
        self.lost.shrink_to_fit();
    }

    /// Gives up all but the first `kept` bytes. The stream's size is then what had been sent, or
    /// `kept` if that is more.
    pub(crate) fn abandon(&mut self, kept: u64) {
        let end = self.sent.max(kept);
        if kept <= self.acked {
            *self = Self { end, sent: end, acked: end, ..Self::default() };
            return;
        }
        // Sent bytes stay until the kept ones are acknowledged, since a path may have pinned them.
        self.chunks.retain_mut(|(at, chunk)| {
            chunk.truncate(end.saturating_sub(*at) as usize);
            !chunk.is_empty()
        });
        self.lost.retain_mut(|lost| {
            lost.end = lost.end.min(kept);
            !lost.is_empty()
        });
        self.end = end;
        self.on_acked(kept..end);
    }

    #[inline(always)]
    fn chunk_of(&self, offset: u64) -> usize {
        match self.chunks.get(self.hint) {
            Some((at, chunk)) if (*at..at + chunk.len() as u64).contains(&offset) => self.hint,
            _ => self.chunks.partition_point(|(at, _)| *at <= offset).saturating_sub(1),
        }
    }

    /// The `len` bytes at `offset`, if they lie in one chunk.
    #[inline]
    pub(crate) fn slice(&self, offset: u64, len: usize) -> Option<&[u8]> {
        self.rest_of_chunk(offset)?.get(..len)
    }

    /// The bytes from `offset` on that lie in one piece.
    #[inline]
    pub(crate) fn rest_of_chunk(&self, offset: u64) -> Option<&[u8]> {
        let (at, chunk) = self.chunks.get(self.chunk_of(offset))?;
        chunk.get((offset - at) as usize..)
    }

    pub(crate) fn copy_to(&self, mut offset: u64, mut out: &mut [u8]) {
        let mut chunks = self.chunks.range(self.chunk_of(offset)..);
        while let Some((at, chunk)) = chunks.next().filter(|_| !out.is_empty()) {
            let available = &chunk[(offset - at) as usize..];
            let (filled, rest) = out.split_at_mut(available.len().min(out.len()));
            filled.copy_from_slice(&available[..filled.len()]);
            (offset, out) = (offset + filled.len() as u64, rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent_buffer() -> SendBuffer {
        let mut buffer = SendBuffer::default();
        buffer.push(Bytes::from_static(b"hello "));
        buffer.push(Bytes::from_static(b"world"));
        buffer.on_sent(0..11);
        buffer
    }

    #[test]
    fn bytes_are_lent_within_a_chunk_and_gathered_across_two() {
        let (buffer, mut gathered) = (sent_buffer(), [0; 5]);
        assert_eq!(buffer.slice(7, 4), Some(&b"orld"[..]));
        assert_eq!(buffer.slice(3, 5), None);
        buffer.copy_to(3, &mut gathered);
        assert_eq!(&gathered, b"lo wo");
    }

    #[test]
    fn lost_bytes_are_not_resent_once_any_copy_is_acknowledged() {
        let mut buffer = sent_buffer();
        [0..3, 3..6, 6..11].into_iter().for_each(|range| buffer.on_lost(range, false));
        buffer.on_acked(0..3);
        buffer.on_acked(6..11);
        assert_eq!(buffer.pending(), 3..6);
        buffer.on_sent(3..6);
        assert!(buffer.pending().is_empty());
        buffer.on_acked(3..6);
        assert_eq!((buffer.held(), buffer.chunks.len()), (0, 0));
    }
}
