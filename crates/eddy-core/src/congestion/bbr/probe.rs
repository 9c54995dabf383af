//! When to probe for bandwidth, and how fast to raise the long-term bound while doing so.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;

/// §5.3.3.8.3.
const MIN_WAIT: Duration = Duration::from_secs(2);
const MAX_RENO_ROUNDS: u64 = 63;

/// The pause between two probes (§5.3.3.8).
#[derive(Debug)]
pub(super) struct ProbeWait {
    origin: Instant,
    until: Instant,
    rounds: u64,
}

impl ProbeWait {
    pub(super) fn new(now: Instant) -> Self {
        Self { origin: now, until: now, rounds: 0 }
    }

    /// The length varies so that flows do not probe in step. It is drawn from the flow's own age
    /// and progress, which differ between flows but repeat when a simulation is replayed.
    pub(super) fn begin(&mut self, now: Instant, delivered: u64) {
        let age = now.saturating_duration_since(self.origin);
        let random = FxBuildHasher.hash_one((age, delivered));
        self.rounds = random & 1;
        self.until = now + MIN_WAIT + Duration::from_micros((random >> 1) % 1_000_000);
    }

    pub(super) fn next_round(&mut self) {
        self.rounds += 1;
    }

    /// It ends early if Reno, with this many `datagrams` in flight, would have probed by now.
    pub(super) fn is_over(&self, now: Instant, datagrams: u64) -> bool {
        now > self.until || self.rounds >= datagrams.min(MAX_RENO_ROUNDS)
    }
}

/// Adds one datagram in the first round of a probe, and twice as many in each next (§5.3.3.5).
#[derive(Debug, Default)]
pub(super) struct ProbeUpSlope {
    rounds: u32,
    acked: u64,
    acked_per_datagram: u64,
}

impl ProbeUpSlope {
    pub(super) fn steepen(&mut self, window: u64, datagram_size: u64) {
        self.acked_per_datagram = (window >> self.rounds).max(datagram_size);
        self.rounds = (self.rounds + 1).min(30);
    }

    /// How many datagrams to add.
    pub(super) fn on_ack(&mut self, bytes: u64) -> u64 {
        self.acked += bytes;
        let datagrams = self.acked.checked_div(self.acked_per_datagram).unwrap_or(0);
        self.acked -= datagrams * self.acked_per_datagram;
        datagrams
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_spread_over_a_second_and_do_not_depend_on_the_clock() {
        let draw = |origin: Instant, step: u32| {
            let (mut pause, now) =
                (ProbeWait::new(origin), origin + step * Duration::from_millis(50));
            pause.begin(now, u64::from(step) * 1200);
            pause.until - now
        };
        let (origin, mut tenths) = (Instant::now(), [0; 10]);
        for step in 0..1000 {
            assert_eq!(draw(origin, step), draw(origin + Duration::from_nanos(12_345), step));
            tenths[(draw(origin, step) - MIN_WAIT).as_millis() as usize / 100] += 1;
        }
        assert!(tenths.iter().all(|&count| count > 60), "{tenths:?}");
    }

    #[test]
    fn growth_doubles_each_round() {
        let mut growth = ProbeUpSlope::default();
        let added = [(); 5].map(|()| {
            growth.steepen(64_000, 1000);
            growth.on_ack(64_000)
        });
        assert_eq!(added, [1, 2, 4, 8, 16]);
    }
}
