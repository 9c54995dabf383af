//! Measures the capacity that a path uses, for the next connection (§3.1).

use std::time::Instant;

use crate::congestion::Acked;

#[derive(Debug)]
pub(in crate::recovery) struct Observing {
    round_start: Instant,
    round_bytes: u64,
    /// What is delivered in a round trip without a queue.
    capacity: u64,
    /// When a round last bore that out.
    observed: Instant,
}

impl Observing {
    pub(in crate::recovery) fn new(now: Instant) -> Self {
        Self { round_start: now, round_bytes: 0, capacity: 0, observed: now }
    }

    #[inline]
    pub(in crate::recovery) fn on_ack(&mut self, acked: &Acked) {
        self.round_bytes += acked.bytes;
        if acked.sent < self.round_start {
            return;
        }
        let time = acked.now.saturating_duration_since(self.round_start);
        let share = acked.rtt.min().div_duration_f64(time).min(1.0);
        let used = (self.round_bytes as f64 * share) as u64;
        // Only a round that the window has limited can show that the capacity has fallen.
        if used >= self.capacity || !acked.app_limited {
            (self.capacity, self.observed) = (used.max(self.capacity / 4 * 3), acked.now);
        }
        (self.round_start, self.round_bytes) = (acked.now, 0);
    }

    /// The capacity that has been seen since the last call, and when.
    pub(in crate::recovery) fn take(&mut self) -> (u64, Instant) {
        (std::mem::take(&mut self.capacity), self.observed)
    }
}
