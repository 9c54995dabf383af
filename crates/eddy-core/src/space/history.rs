//! The packet numbers that have arrived, as far back as the horizon (RFC 9000 §13.2.3).

use std::collections::VecDeque;
use std::time::Instant;

use crate::ack_policy::Horizon;
use crate::range_set::RangeSet;

/// A timed horizon moves in so many steps of its length.
const STEPS: u32 = 4;

#[derive(Debug)]
pub(super) struct ReceivedPacketHistory {
    pub(super) numbers: RangeSet,
    /// Packets below count as duplicates.
    floor: u64,
    horizon: Horizon,
    /// With more ranges than this, the lowest is forgotten whatever the horizon.
    pub(super) capacity: usize,
    /// When a timed horizon will move, and to where.
    steps: VecDeque<(Instant, u64)>,
}

impl ReceivedPacketHistory {
    pub(super) fn new(horizon: Horizon, capacity: usize) -> Self {
        Self { numbers: RangeSet::default(), floor: 0, horizon, capacity, steps: VecDeque::new() }
    }

    /// One more than the largest number so far.
    #[inline]
    pub(super) fn expected(&self) -> u64 {
        self.numbers.end().unwrap_or(0)
    }

    pub(super) fn floor(&self) -> u64 {
        match self.horizon {
            Horizon::Packets(count) => self.floor.max(self.expected().saturating_sub(count.max(1))),
            Horizon::Time(_) => self.floor,
        }
    }

    pub(super) fn contains(&self, number: u64) -> bool {
        number < self.floor() || self.numbers.covers(number..number + 1)
    }

    pub(super) fn keep_within_capacity(&mut self) {
        if self.numbers.len() > self.capacity {
            self.floor = self.floor.max(self.numbers.pop_lowest().map_or(0, |range| range.end));
        }
    }

    /// Moves the horizon. That waits for a report, so that a range always has a last chance.
    pub(super) fn on_reported(&mut self, now: Instant) {
        // Without a gap there is nothing to forget.
        if self.numbers.len() < 2 {
            return self.steps.clear();
        }
        if let Horizon::Time(length) = self.horizon {
            while let Some(&(_, largest)) = self.steps.front().filter(|(at, _)| *at <= now) {
                self.floor = self.floor.max(largest);
                self.steps.pop_front();
            }
            let is_due = |at: &Instant| {
                self.steps.back().is_none_or(|(last, _)| *at - *last >= length / STEPS)
            };
            let step = now.checked_add(length).filter(is_due);
            self.steps.extend(step.map(|at| (at, self.numbers.end().unwrap_or(1) - 1)));
        }
        let floor = self.floor();
        while self.numbers.lowest().is_some_and(|lowest| lowest.end <= floor) {
            self.numbers.pop_lowest();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn of_even_numbers(horizon: Horizon) -> ReceivedPacketHistory {
        let mut memory = ReceivedPacketHistory::new(horizon, 256);
        for number in (0..2000).step_by(2) {
            memory.numbers.insert(number..number + 1);
            memory.keep_within_capacity();
        }
        memory
    }

    #[test]
    fn gaps_are_bounded_and_forgotten_packets_stay_duplicates() {
        let memory = of_even_numbers(Horizon::Time(Duration::MAX));
        assert_eq!(memory.numbers.len(), 256);
        assert_eq!([0, 1, 1997, 1998].map(|n| memory.contains(n)), [true, true, false, true]);
    }

    #[test]
    fn a_fixed_horizon_drops_what_lies_that_far_below_the_largest() {
        let memory = of_even_numbers(Horizon::Packets(128));
        assert_eq!([1869, 1871].map(|number| memory.contains(number)), [true, false]);
    }

    #[test]
    fn a_timed_horizon_forgets_what_was_reported_that_long_ago() {
        let (second, start) = (Duration::from_secs(1), Instant::now());
        let mut memory = of_even_numbers(Horizon::Time(second));
        memory.on_reported(start);
        memory.numbers.insert(2001..2002);
        memory.on_reported(start + second / 2);
        assert!(!memory.contains(1997));
        memory.on_reported(start + second);
        assert_eq!((memory.contains(1997), memory.contains(2000)), (true, false));
        assert_eq!(memory.numbers.len(), 2);
    }
}
