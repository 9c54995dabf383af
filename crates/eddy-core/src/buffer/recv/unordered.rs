//! Reading a stream out of order.
//!
//! Data beyond a gap is copied out, and stays in its block until the gap is filled. So the windows
//! bound the memory as they do for any stream.

use bytes::Bytes;

use super::RecvBuffer;
use crate::buffer::pool::Allocator;
use crate::range_set::RangeSet;

#[derive(Debug, Default)]
pub(super) struct Unordered {
    /// What has arrived beyond a gap since the application last looked. It may overlap `given`.
    pub(super) fresh: RangeSet,
    /// What the application has been given beyond the stream's position.
    given: RangeSet,
}

impl RecvBuffer {
    pub(crate) fn is_unordered(&self) -> bool {
        self.unordered.is_some()
    }

    /// Whether an unordered read may find data beyond a gap.
    #[inline]
    pub(crate) fn has_unordered_data(&self) -> bool {
        self.unordered.as_ref().is_some_and(|it| it.fresh.len() > 0)
    }

    /// Up to `max` bytes that the application has not had, with their offset.
    pub(crate) fn read_unordered(
        &mut self,
        max: usize,
        allocator: &mut Allocator,
    ) -> Option<(u64, Bytes)> {
        let mut state = self.unordered.take().unwrap_or_else(|| {
            let mut state = Box::<Unordered>::default();
            self.ahead.iter().for_each(|range| state.fresh.insert(range));
            state
        });
        while let Some(given) = state.given.lowest().filter(|it| it.start <= self.position()) {
            self.consume((given.end - self.position()) as usize, allocator);
            state.given.pop_lowest();
        }
        // A reader that is slower than the network never looks beyond a gap.
        while state.fresh.lowest().is_some_and(|it| it.end <= self.prefix) {
            state.fresh.pop_lowest();
        }
        let position = self.position();
        let chunk = if position < self.prefix {
            let until_given = state.given.lowest().map_or(u64::MAX, |it| it.start - position);
            Some((position, self.read(until_given.min(max as u64) as usize, allocator)))
        } else {
            self.copy_beyond_gap(&mut state, max, allocator)
        };
        self.unordered = Some(state);
        chunk
    }

    fn copy_beyond_gap(
        &self,
        state: &mut Unordered,
        max: usize,
        allocator: &mut Allocator,
    ) -> Option<(u64, Bytes)> {
        loop {
            let fresh = state.fresh.pop_lowest()?;
            let start = state.given.first_missing(fresh.start.max(self.prefix));
            if start >= fresh.end {
                continue;
            }
            let block = &self.blocks[self.blocks.index_of(start)];
            let next_given = state.given.first_reaching(start).map_or(u64::MAX, |it| it.start);
            let end =
                fresh.end.min(next_given).min(block.owns.end).min(start.saturating_add(max as u64));
            state.fresh.insert(end..fresh.end);
            state.given.insert(start..end);
            allocator.copied += end - start;
            let data = &block.memory[block.index(start)..block.index(end)];
            return Some((start, Bytes::copy_from_slice(data)));
        }
    }
}
