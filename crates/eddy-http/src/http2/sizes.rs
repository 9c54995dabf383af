//! Works out the windows from what is read in a round trip (RFC 9113 §5.2.3).

use std::time::Duration;

use eddy_quic::{TransportConfig, Window};
use tokio::time::Instant;

use super::budget::Share;

/// A window in rounds of data, for a reader that keeps up. h2 announces it in thirds, and TCP's
/// slow start doubles the data in each round.
const ROUNDS_AHEAD: u64 = 6;
/// The same for a reader that is slower than the path.
const ROUNDS_FOR_SLOW_READER: u64 = 3;
/// All streams have one size of window, so unread ones grow with the others. The connection's
/// window makes room for so many of them, as its initial size does by default.
const UNREAD_STREAMS: u64 = 8;
/// A window that is larger than needed halves after this long and [`HOLD_ROUNDS`].
const HOLD_TIME: Duration = Duration::from_millis(500);
const HOLD_ROUNDS: u32 = 4;

/// The initial and the largest windows, within what HTTP/2 can express.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) stream: Window,
    pub(crate) connection: Window,
}

impl Bounds {
    pub(crate) fn new(transport: &TransportConfig) -> Self {
        let clamp = |window: Window| {
            let initial = window.initial.clamp(65_535, i32::MAX as u64);
            Window::growing(initial, window.max.clamp(initial, i32::MAX as u64))
        };
        let (stream, connection) = (transport.stream_window, transport.connection_window);
        Self { stream: clamp(stream), connection: clamp(connection) }
    }
}

/// The state of a connection's readers, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    /// Since the connection began.
    pub(super) total_read: u64,
    pub(super) unread: u64,
    /// The most that has been read of one stream in this round, and what is unread of that one.
    pub(super) busiest: u64,
    pub(super) busiest_unread: u64,
}

/// The largest recent need.
#[derive(Debug)]
struct Peak {
    size: u64,
    since: Instant,
}

impl Peak {
    fn update(&mut self, read: u64, unread: u64, round: Duration, now: Instant) -> u64 {
        let needed = read * if unread <= read { ROUNDS_AHEAD } else { ROUNDS_FOR_SLOW_READER };
        let halvings = (now - self.since).div_duration_f64(HOLD_TIME + HOLD_ROUNDS * round) as u32;
        if needed >= self.size || halvings > 0 {
            self.size = needed.max(self.size.checked_shr(halvings).unwrap_or(0));
            self.since = now;
        }
        self.size
    }
}

#[derive(Debug)]
pub(super) struct Sizes {
    pub(super) stream: u64,
    pub(super) connection: u64,
    bounds: Bounds,
    share: Share,
    stream_peak: Peak,
    connection_peak: Peak,
    largest_stream: u64,
    /// The highest `total_read` that the peer has been allowed to bring about.
    credit_end: u64,
    round_start: Instant,
    read_before: u64,
}

impl Sizes {
    pub(super) fn new(bounds: Bounds, share: Share, now: Instant) -> Self {
        Self {
            stream: bounds.stream.initial,
            connection: bounds.connection.initial,
            bounds,
            share,
            stream_peak: Peak { size: 0, since: now },
            connection_peak: Peak { size: 0, since: now },
            largest_stream: bounds.stream.initial,
            credit_end: 0,
            round_start: now,
            read_before: 0,
        }
    }

    pub(super) fn has_grown(&self) -> bool {
        self.stream > self.bounds.stream.initial || self.connection > self.bounds.connection.initial
    }

    pub(super) fn is_round_over(&self, round: Duration, now: Instant) -> bool {
        now - self.round_start >= round
    }

    /// `round` is the round-trip time, and is not zero.
    pub(super) fn update(&mut self, sample: Sample, round: Duration, now: Instant) {
        // An unfinished round counts as it is, so that growth does not wait for its end.
        let share = round.div_duration_f64((now - self.round_start).max(round));
        let per_round = |bytes: u64| (bytes as f64 * share) as u64;
        let (busiest, all) = (sample.busiest, sample.total_read - self.read_before);
        let stream = self.stream_peak.update(per_round(busiest), sample.busiest_unread, round, now);
        let connection = self.connection_peak.update(per_round(all), sample.unread, round, now);
        if self.is_round_over(round, now) {
            (self.round_start, self.read_before) = (now, sample.total_read);
        }
        self.fit(stream, connection, sample);
    }

    /// Comes as close to the wanted sizes as the bounds and the budget allow.
    fn fit(&mut self, stream: u64, connection: u64, sample: Sample) {
        let (Window { initial, max, .. }, bounds) = (self.bounds.connection, self.bounds.stream);
        // One stream never takes this part of the connection's window.
        let reserve = initial / 2;
        let stream = stream.min(max - max / 4).clamp(bounds.initial, bounds.max);
        let unread = sample.unread - sample.busiest_unread.min(sample.busiest);
        let has_grown = self.largest_stream > bounds.initial;
        let unread = if has_grown { unread.min(UNREAD_STREAMS * self.largest_stream) } else { 0 };
        let wanted = connection.max(reserve + stream + unread).clamp(initial, max);
        let outstanding = self.credit_end.saturating_sub(sample.total_read + initial);
        self.connection = initial + self.share.request(wanted - initial, outstanding);
        self.credit_end = self.credit_end.max(sample.total_read + self.connection);
        let room = (self.connection - reserve).saturating_sub(unread);
        self.stream = stream.min(room).max(bounds.initial);
        self.largest_stream = self.largest_stream.max(self.stream);
    }
}

#[cfg(test)]
mod tests {
    use super::super::WindowBudget;
    use super::*;

    const MIB: u64 = 1 << 20;
    const ROUND: Duration = Duration::from_millis(100);

    fn sizes(budget: &WindowBudget) -> Sizes {
        Sizes::new(Bounds::new(&TransportConfig::default()), budget.share(), Instant::now())
    }

    /// Runs `rounds` in each of which one stream's reader takes `read` and leaves `behind`, while
    /// `idle` MiB lie unread in others. Gives both windows in MiB.
    fn run(sizes: &mut Sizes, rounds: u32, [read, behind, idle]: [u64; 3]) -> [u64; 2] {
        for _ in 0..rounds {
            let sample = Sample {
                total_read: sizes.read_before + read * MIB,
                unread: (behind + idle) * MIB,
                busiest: read * MIB,
                busiest_unread: behind * MIB,
            };
            sizes.update(sample, ROUND, sizes.round_start + ROUND);
        }
        [sizes.stream / MIB, sizes.connection / MIB]
    }

    #[test]
    fn the_windows_follow_the_reader_up_and_down() {
        let mut sizes = sizes(&WindowBudget::within(1 << 30));
        assert_eq!(run(&mut sizes, 9, [0, 1, 7]), [1, 8]);
        assert_eq!(run(&mut sizes, 9, [1, 3, 0])[0], 3);
        assert_eq!(run(&mut sizes, 1, [10, 0, 0]), [60, 64]);
        assert_eq!(run(&mut sizes, 99, [0, 0, 0]), [1, 8]);
    }

    #[test]
    fn unread_streams_that_have_grown_with_a_busy_one_do_not_block_it() {
        let mut sizes = sizes(&WindowBudget::within(1 << 30));
        assert_eq!(run(&mut sizes, 2, [2, 0, 36]), [12, 52]);
        assert_eq!(run(&mut sizes, 99, [0, 0, 36]), [1, 41]);
    }

    #[test]
    fn eight_full_streams_leave_room_for_another() {
        let mut sizes = sizes(&WindowBudget::within(1 << 30));
        assert_eq!(run(&mut sizes, 1, [1, 2, 0])[0], 3);
        assert_eq!(run(&mut sizes, 99, [0, 0, 8 * 3]), [1, 8 * 3 + 5]);
    }

    #[test]
    fn all_connections_together_stay_within_the_budget_until_their_credit_is_gone() {
        let budget = WindowBudget::within(256 << 20);
        let mut crowd: Vec<_> = (0..9).map(|_| sizes(&budget)).collect();
        let growth: u64 = crowd.iter_mut().map(|sizes| run(sizes, 3, [99, 0, 0])[1] - 8).sum();
        assert!((60..=64).contains(&growth), "{growth}");
        crowd.iter_mut().for_each(|sizes| assert_eq!(run(sizes, 199, [0, 0, 0]), [1, 8]));
        assert_eq!(run(&mut sizes(&budget), 1, [99, 0, 0]), [4, 8]);
        drop(crowd);
        assert_eq!(run(&mut sizes(&budget), 1, [99, 0, 0]), [52, 56]);
    }
}
