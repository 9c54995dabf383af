//! Sizes a receive window by what the path delivers in a round trip, and what the reader takes.

use std::time::{Duration, Instant};

/// The window of a reader that keeps up, in rounds of data. A sender in slow start with a gain of
/// 2.77 needs 2.77 rounds, and the measurement trails it by a factor of up to 1.64.
const ROUNDS_AHEAD: u64 = 6;
/// The same for a reader that is slower than the path. More would only wait in memory.
const ROUNDS_FOR_SLOW_READER: u64 = 3;
/// Up to so many rounds of data beyond a gap are added, since the reader cannot take them. At 15 %
/// loss, one of 30,000 packets needs eight tries in about every twentieth round.
const ROUNDS_BEYOND_GAP: u64 = 6;
/// A window is at most so many times the most that has been read in a round. While a gap leaves a
/// reader nothing to read, a slow one looks like a fast one, and this limits what it gets. A fast
/// one that gaps keep a few rounds behind slow start does not hold the sender up.
const MAX_TIMES_READ: u64 = 32;

/// A window that is larger than needed halves after this long and [`HOLD_ROUNDS`]. That outlasts
/// a controller's pause to measure the round trip.
const HOLD_TIME: Duration = Duration::from_millis(500);
const HOLD_ROUNDS: u32 = 4;

/// The state of a stream or a connection, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    /// All that has arrived, in any order. Offsets that the peer has skipped do not count.
    pub(super) arrived: u64,
    /// All that the application has read or discarded.
    pub(super) read: u64,
    /// What the application could read now.
    pub(super) readable: u64,
    /// From the first gap to the highest offset.
    pub(super) beyond_gap: u64,
}

/// Measures one window's traffic, a round trip at a time.
#[derive(Debug)]
pub(super) struct Tuner {
    round_start: Instant,
    arrived_before: u64,
    read_before: u64,
    /// The most that has been read in a round.
    most_read: u64,
    /// The largest recent need, and when it was last reached or halved.
    peak: u64,
    peak_time: Instant,
}

impl Tuner {
    pub(super) fn new(now: Instant) -> Self {
        let (round_start, peak_time) = (now, now);
        Self { round_start, arrived_before: 0, read_before: 0, most_read: 0, peak: 0, peak_time }
    }

    /// The size that the window has earned. `round` is the round-trip time, and is not zero.
    pub(super) fn update(&mut self, progress: Progress, round: Duration, now: Instant) -> u64 {
        let needed = self.needed(progress, round, now);
        let hold = HOLD_TIME + HOLD_ROUNDS * round;
        let halvings = now.saturating_duration_since(self.peak_time).div_duration_f64(hold) as u32;
        if needed >= self.peak || halvings > 0 {
            self.peak = needed.max(self.peak.checked_shr(halvings).unwrap_or(0));
            self.peak_time = now;
        }
        self.peak
    }

    fn needed(&mut self, progress: Progress, round: Duration, now: Instant) -> u64 {
        // An unfinished round counts as it is, so that growth does not wait for its end.
        let elapsed = now.saturating_duration_since(self.round_start);
        let share = round.div_duration_f64(elapsed.max(round));
        let per_round = |bytes: u64| (bytes as f64 * share) as u64;
        let arrived = per_round(progress.arrived - self.arrived_before);
        let read = per_round(progress.read - self.read_before);
        self.most_read = self.most_read.max(read);
        if elapsed >= round {
            self.round_start = now;
            (self.arrived_before, self.read_before) = (progress.arrived, progress.read);
        }
        let keeps_up = progress.readable <= read;
        let kept_up_with = if keeps_up { arrived.saturating_sub(progress.readable) } else { 0 };
        let beyond_gap = progress.beyond_gap.min(ROUNDS_BEYOND_GAP * kept_up_with);
        (ROUNDS_AHEAD * kept_up_with + beyond_gap)
            .max(ROUNDS_FOR_SLOW_READER * read.min(arrived))
            .min(self.most_read.saturating_mul(MAX_TIMES_READ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Duration = Duration::from_millis(100);

    /// The size after each of the first 100 rounds, whose progress `at` gives.
    fn sizes(at: impl Fn(u64) -> [u64; 4]) -> Vec<u64> {
        let start = Instant::now();
        let mut tuner = Tuner::new(start);
        let size = |round: u32| {
            let [arrived, read, readable, beyond_gap] = at(round.into());
            let progress = Progress { arrived, read, readable, beyond_gap };
            tuner.update(progress, ROUND, start + round * ROUND)
        };
        (1..=100).map(size).collect()
    }

    #[test]
    fn the_size_follows_the_slower_of_the_path_and_the_reader() {
        assert_eq!(sizes(|n| [1000 * n, 1000 * n, 0, 0])[99], 6000);
        assert_eq!(sizes(|n| [1000 * n, 100 * n, 900 * n, 0])[99], 300);
        assert_eq!(sizes(|n| [1000 * n, 0, 1000 * n, 0])[99], 0);
    }

    #[test]
    fn data_beyond_a_gap_adds_to_the_size_up_to_a_bound() {
        let stuck_at = |read: u64| sizes(|n| [read + 1000 * n, read, 0, 1000 * n]);
        assert_eq!([stuck_at(500)[4], stuck_at(500)[99]], [11_000, 12_000]);
        assert_eq!(stuck_at(0)[99], 0);
    }

    #[test]
    fn data_beyond_a_gap_does_not_make_a_slow_reader_pass_for_a_fast_one() {
        let with_backlog = |readable| sizes(|n| [1000 * n, 100 * n, readable, 900 * n])[99];
        assert_eq!([with_backlog(200), with_backlog(0)], [300, 3200]);
    }

    #[test]
    fn offsets_that_are_skipped_or_reset_earn_nothing() {
        assert_eq!(sizes(|n| [n, 1_000_000 * n, 0, 1_000_000])[99], 12);
    }

    #[test]
    fn the_size_outlasts_a_pause_and_then_shrinks() {
        let total = |n: u64| 1000 * n.min(10) + n;
        let sizes = sizes(|n| [total(n), total(n), 0, 0]);
        assert_eq!([sizes[17], sizes[18], sizes[99]], [6006, 3003, 6]);
    }
}
