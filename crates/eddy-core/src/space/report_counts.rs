//! Counts how often each arrival has been reported, for [`RangeOrder::Oldest`].
//!
//! [`RangeOrder::Oldest`]: crate::RangeOrder::Oldest

use std::collections::VecDeque;
use std::ops::Range;

use crate::range_set::RangeSet;

const REPEATS: u8 = 4;
/// Beyond this many, the arrivals that have waited longest go unreported.
const MAX_ARRIVALS: usize = 1024;

/// Runs of packets that arrived one after another, each with the number of its reports.
#[derive(Debug, Default)]
pub(super) struct AckRangeReportCounts(VecDeque<(Range<u64>, u8)>);

impl AckRangeReportCounts {
    pub(super) fn on_arrival(&mut self, number: u64) {
        match self.0.back_mut() {
            Some((run, 0)) if run.end == number => run.end += 1,
            _ => self.0.push_back((number..number + 1, 0)),
        }
        if self.0.len() > MAX_ARRIVALS {
            self.0.pop_front();
        }
    }

    /// Up to `count` of the ranges in `received`, highest first.
    pub(super) fn select(&self, received: &RangeSet, count: usize) -> Vec<Range<u64>> {
        let mut wanted: Vec<_> = self.0.iter().map(|(run, told)| (*told, run.end - 1)).collect();
        wanted.sort_unstable();
        let mut chosen: Vec<_> = received.iter().next_back().into_iter().collect();
        for range in wanted.into_iter().filter_map(|(_, number)| received.first_reaching(number)) {
            if chosen.len() < count && !chosen.contains(&range) {
                chosen.push(range);
            }
        }
        chosen.sort_unstable_by_key(|range| std::cmp::Reverse(range.start));
        chosen
    }

    /// Notes that `ranges` have been reported, and that nothing below `floor` will be.
    pub(super) fn on_reported(&mut self, ranges: &[Range<u64>], floor: u64) {
        self.0.retain_mut(|(run, told)| {
            *told += u8::from(ranges.iter().any(|range| range.contains(&(run.end - 1))));
            *told < REPEATS && run.end > floor
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_range_comes_first_and_the_others_take_turns() {
        let (mut tally, mut received) = (AckRangeReportCounts::default(), RangeSet::default());
        for number in [0, 2, 4, 6] {
            tally.on_arrival(number);
            received.insert(number..number + 1);
        }
        let mut report = || {
            let ranges = tally.select(&received, 3);
            tally.on_reported(&ranges, 0);
            ranges.into_iter().map(|range| range.start).collect::<Vec<_>>()
        };
        assert_eq!([report(), report(), report()], [[6, 2, 0], [6, 4, 0], [6, 4, 2]]);
        assert_eq!((0..4).map(|_| report()).last().unwrap(), [6]);
    }
}
