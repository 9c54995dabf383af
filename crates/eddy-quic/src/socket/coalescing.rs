//! Decides when a socket is read once a millisecond rather than at each arrival, as a network card
//! coalesces its interrupts.
//!
//! A transfer that leaves the processor idle wakes it for every few datagrams, and waking costs more
//! than they do. A millisecond matters little on a long path, and the larger batches share their ACKs.

use std::time::{Duration, Instant};

/// The traffic is judged over periods of this many milliseconds.
const PERIOD_MS: u32 = 8;
/// No connection with a shorter round trip is made to wait.
const MIN_RTT: Duration = Duration::from_millis(10);
/// How long the traffic of such a connection keeps the coalescing off.
const HOLD_OFF: Duration = Duration::from_secs(1);
/// In bytes a millisecond: about 30 Mbit/s and 1.3 Gbit/s. Below the first there are few wake-ups,
/// and above the second the bursts would be large.
const MIN_RATE: usize = 4_000;
const MAX_RATE: usize = 160_000;
/// A sender is woken by ACKs, so it takes this many times the rate to wake it as often.
const DATAGRAMS_PER_ACK: usize = 10;
/// Small datagrams are requests, voice or games, which are in a hurry.
const MIN_MEAN_DATAGRAM: usize = 800;
/// The socket's receive buffer must hold what arrives in so many milliseconds.
const BUFFERED_MS: usize = 3;

#[derive(Debug)]
pub(super) struct Coalescing {
    receive_buffer: usize,
    is_enabled: bool,
    period: Traffic,
    period_start: Option<Instant>,
    held_off_until: Option<Instant>,
}

#[derive(Debug, Default)]
struct Traffic {
    received: usize,
    sent: usize,
    datagrams: usize,
}

impl Coalescing {
    pub(super) fn new(receive_buffer: usize) -> Self {
        let (is_enabled, period, period_start, held_off_until) = Default::default();
        Self { receive_buffer, is_enabled, period, period_start, held_off_until }
    }

    pub(super) fn on_received(&mut self, bytes: usize, segment_size: usize) {
        self.period.received += bytes;
        self.period.datagrams += bytes.div_ceil(segment_size.max(1));
    }

    pub(super) fn on_sent(&mut self, bytes: usize, segment_size: usize) {
        self.period.sent += bytes;
        self.period.datagrams += bytes.div_ceil(segment_size.max(1));
    }

    /// Ends a round, in which no connection with less than `shortest_rtt` had work. Returns whether
    /// to coalesce, if that has changed.
    pub(super) fn update(&mut self, now: Instant, shortest_rtt: Duration) -> Option<bool> {
        let mut enable = self.is_enabled;
        let elapsed = now.saturating_duration_since(*self.period_start.get_or_insert(now));
        if elapsed >= Duration::from_millis(PERIOD_MS.into()) {
            enable = self.suits(elapsed) && self.held_off_until.is_none_or(|until| until <= now);
            (self.period, self.period_start) = (Traffic::default(), Some(now));
        }
        if shortest_rtt < MIN_RTT {
            (enable, self.held_off_until) = (false, Some(now + HOLD_OFF));
        }
        (std::mem::replace(&mut self.is_enabled, enable) != enable).then_some(enable)
    }

    fn suits(&self, elapsed: Duration) -> bool {
        let Traffic { received, sent, datagrams } = self.period;
        let rate = |bytes: usize| (bytes as f64 / (1e3 * elapsed.as_secs_f64())) as usize;
        rate(received + sent / DATAGRAMS_PER_ACK) >= MIN_RATE
            && rate(received + sent) <= MAX_RATE
            && received + sent >= MIN_MEAN_DATAGRAM * datagrams
            && BUFFERED_MS * rate(received) <= self.receive_buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAR: Duration = Duration::from_millis(20);

    struct Socket(Coalescing, Instant);

    impl Socket {
        fn new(receive_buffer: usize) -> Self {
            Self(Coalescing::new(receive_buffer), Instant::now())
        }

        /// Receives `count` datagrams of `size` bytes in each of so many milliseconds.
        fn receive(&mut self, ms: u32, count: usize, size: usize, rtt: Duration) -> Vec<bool> {
            let round = |_| {
                self.1 += Duration::from_millis(1);
                self.0.on_received(count * size, size);
                self.0.update(self.1, rtt)
            };
            (0..ms).filter_map(round).collect()
        }
    }

    #[test]
    fn it_lasts_as_long_as_a_bulk_transfer_on_a_long_path() {
        let mut socket = Socket::new(4 << 20);
        assert_eq!(socket.receive(100, 40, 1400, FAR), [true]);
        assert_eq!(socket.receive(2 * PERIOD_MS, 0, 0, Duration::MAX), [false]);
    }

    #[test]
    fn other_traffic_never_waits() {
        let near = Duration::from_millis(9);
        for (buffer, count, size, rtt) in [
            (4 << 20, 40, 1400, near),
            (4 << 20, 200, 300, FAR),
            (4 << 20, 2, 1400, FAR),
            (4 << 20, 200, 1400, FAR),
            (212_992, 60, 1400, FAR),
        ] {
            assert_eq!(Socket::new(buffer).receive(100, count, size, rtt), [], "{count} of {size}");
        }
    }

    #[test]
    fn a_sender_needs_a_higher_rate() {
        for (datagrams, changes) in [(9, &[][..]), (43, &[true])] {
            let mut socket = Socket::new(4 << 20);
            let round = |_| {
                socket.0.on_sent(datagrams * 1400, 1400);
                socket.receive(1, 1, 50, FAR)
            };
            assert_eq!(Vec::from_iter((0..100).flat_map(round)), changes);
        }
    }

    #[test]
    fn one_datagram_of_a_near_peer_ends_it_for_a_second() {
        let mut socket = Socket::new(4 << 20);
        assert_eq!(socket.receive(100, 40, 1400, FAR), [true]);
        assert_eq!(socket.receive(1, 40, 1400, Duration::from_millis(1)), [false]);
        assert_eq!(socket.receive(999, 40, 1400, FAR), []);
        assert_eq!(socket.receive(PERIOD_MS, 40, 1400, FAR), [true]);
    }
}
