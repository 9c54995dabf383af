//! A set of integers, stored as sorted ranges that do not touch.

use std::collections::VecDeque;
use std::ops::Range;

use crate::spare::release_spare;

/// Its owner bounds [`len`](Self::len). Growing the highest range, the usual case, is O(1).
#[derive(Debug, Default)]
pub(crate) struct RangeSet(VecDeque<Range<u64>>);

impl RangeSet {
    #[inline]
    pub(crate) fn insert(&mut self, new: Range<u64>) {
        match self.0.back_mut() {
            Some(last) if last.end == new.start => last.end = new.end,
            _ => self.merge(new),
        }
    }

    fn merge(&mut self, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|range| range.end < new.start);
        let past = self.0.partition_point(|range| range.start <= new.end);
        if first == past {
            return self.0.insert(first, new);
        }
        self.0[first] = self.0[first].start.min(new.start)..self.0[past - 1].end.max(new.end);
        self.0.drain(first + 1..past);
        release_spare(&mut self.0);
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }

    /// The lowest range that has a member of at least `value`.
    #[inline]
    pub(crate) fn first_reaching(&self, value: u64) -> Option<&Range<u64>> {
        if self.0.back()?.end <= value {
            return None;
        }
        self.0.get(self.0.partition_point(|range| range.end <= value))
    }

    /// The first integer from `value` on that is no member.
    #[inline]
    pub(crate) fn first_missing(&self, value: u64) -> u64 {
        let run = self.first_reaching(value).filter(|run| run.start <= value);
        run.map_or(value, |run| run.end)
    }

    /// The ranges that have a member in `span`.
    pub(crate) fn touching(&self, span: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let first = self.0.partition_point(|range| range.end <= span.start);
        self.0.range(first..).take_while(move |range| range.start < span.end).cloned()
    }

    #[inline]
    pub(crate) fn covers(&self, wanted: Range<u64>) -> bool {
        self.first_reaching(wanted.start)
            .is_some_and(|range| range.start <= wanted.start && wanted.end <= range.end)
    }

    /// Removes the ranges that continue a gap-free run ending at `end`, and returns its new end.
    #[inline]
    pub(crate) fn extend_run(&mut self, mut end: u64) -> u64 {
        while let Some(range) = self.0.front().filter(|range| range.start <= end) {
            end = end.max(range.end);
            self.0.pop_front();
            release_spare(&mut self.0);
        }
        end
    }

    pub(crate) fn pop_lowest(&mut self) -> Option<Range<u64>> {
        self.0.pop_front()
    }

    /// One more than the highest member.
    #[inline]
    pub(crate) fn end(&self) -> Option<u64> {
        self.0.back().map(|range| range.end)
    }

    /// The number of ranges.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Range<u64>> + Clone + '_ {
        self.0.iter().cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn agrees_with_a_bitmap(inserts in prop::collection::vec((0..100u64, 0..9u64), 0..40)) {
            let (mut set, mut bitmap) = (RangeSet::default(), [false; 110]);
            for (start, len) in inserts {
                set.insert(start..start + len);
                bitmap[start as usize..(start + len) as usize].fill(true);
            }
            for (value, member) in (0..).zip(bitmap) {
                prop_assert_eq!(set.covers(value..value + 1), member);
            }
            prop_assert!(set.iter().zip(set.iter().skip(1)).all(|(low, high)| low.end < high.start));
            let run = bitmap.iter().take_while(|&&member| member).count();
            prop_assert_eq!(set.extend_run(0), run as u64);
        }
    }
}
