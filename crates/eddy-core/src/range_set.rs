//! A set of integers, stored as sorted ranges that do not touch.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

/// Its owner bounds [`len`](Self::len). Growing the highest range, the usual case, is O(1), and
/// any other change is O(log n): a long path with losses has tens of thousands of gaps.
#[derive(Debug, Default)]
pub(crate) struct RangeSet {
    /// Empty only if the set is.
    highest: Range<u64>,
    /// The start of each other range, by its end.
    lower: BTreeMap<u64, u64>,
}

impl RangeSet {
    #[inline]
    pub(crate) fn insert(&mut self, new: Range<u64>) {
        match self.highest.end == new.start {
            true => self.highest.end = new.end,
            false => self.merge(new),
        }
    }

    fn merge(&mut self, mut new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        if self.highest.is_empty() || self.highest.end < new.start {
            let old = std::mem::replace(&mut self.highest, new);
            self.lower.extend((!old.is_empty()).then_some((old.end, old.start)));
            return;
        }
        while let Some((&end, start)) = self.lower.range_mut(new.start..).next()
            && *start <= new.end
        {
            new.start = new.start.min(*start);
            if new.end <= end {
                *start = new.start;
                return;
            }
            self.lower.remove(&end);
        }
        match new.end < self.highest.start {
            true => _ = self.lower.insert(new.end, new.start),
            false => {
                self.highest = self.highest.start.min(new.start)..self.highest.end.max(new.end)
            }
        }
    }

    /// An emptied tree keeps one node.
    pub(crate) fn shrink_to_fit(&mut self) {
        if self.lower.is_empty() {
            self.lower = BTreeMap::new();
        }
    }

    /// The lowest range that has a member of at least `value`.
    #[inline]
    pub(crate) fn first_reaching(&self, value: u64) -> Option<Range<u64>> {
        (value < self.highest.end).then(|| self.reaching(value).next())?
    }

    /// The ranges that have a member of at least `value`.
    fn reaching(&self, value: u64) -> impl Iterator<Item = Range<u64>> + '_ {
        let lower = self.lower.range((Excluded(value), Unbounded)).map(|(&end, &start)| start..end);
        lower.chain((value < self.highest.end).then(|| self.highest.clone()))
    }

    /// The first integer from `value` on that is no member.
    #[inline]
    pub(crate) fn first_missing(&self, value: u64) -> u64 {
        let run = self.first_reaching(value).filter(|run| run.start <= value);
        run.map_or(value, |run| run.end)
    }

    /// The ranges that have a member in `span`.
    pub(crate) fn touching(&self, span: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        self.reaching(span.start).take_while(move |range| range.start < span.end)
    }

    #[inline]
    pub(crate) fn covers(&self, wanted: Range<u64>) -> bool {
        self.first_reaching(wanted.start)
            .is_some_and(|range| range.start <= wanted.start && wanted.end <= range.end)
    }

    /// Removes the ranges that continue a gap-free run ending at `end`, and returns its new end.
    #[inline]
    pub(crate) fn extend_run(&mut self, mut end: u64) -> u64 {
        while let Some(range) = self.lowest().filter(|range| range.start <= end) {
            end = end.max(range.end);
            self.pop_lowest();
        }
        end
    }

    #[inline]
    pub(crate) fn lowest(&self) -> Option<Range<u64>> {
        self.end()?;
        let lower = self.lower.first_key_value();
        Some(lower.map_or(self.highest.clone(), |(&end, &start)| start..end))
    }

    pub(crate) fn pop_lowest(&mut self) -> Option<Range<u64>> {
        self.end()?;
        let lower = self.lower.pop_first().map(|(end, start)| start..end);
        Some(lower.unwrap_or_else(|| std::mem::take(&mut self.highest)))
    }

    /// One more than the highest member.
    #[inline]
    pub(crate) fn end(&self) -> Option<u64> {
        (self.highest.end > 0).then_some(self.highest.end)
    }

    /// The number of ranges.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.lower.len() + usize::from(self.highest.end > 0)
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Range<u64>> + Clone + '_ {
        let lower = self.lower.iter().map(|(&end, &start)| start..end);
        lower.chain(self.end().map(|_| self.highest.clone()))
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
            prop_assert_eq!(set.len(), set.touching(0..110).count());
            let run = bitmap.iter().take_while(|&&member| member).count();
            prop_assert_eq!(set.extend_run(0), run as u64);
        }
    }
}
