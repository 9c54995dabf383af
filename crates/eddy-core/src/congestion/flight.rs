//! How much of its window a loss-based controller really uses (RFC 9438 §4.6, RFC 7661).

use std::time::Instant;

use super::controller::initial_window;

/// The largest flight size of this round trip and the last.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FlightSize {
    previous: u64,
    current: u64,
    round_start: Option<Instant>,
}

impl FlightSize {
    pub(super) fn on_sent(&mut self, in_flight: u64) {
        self.current = self.current.max(in_flight);
    }

    /// A packet that was `sent` then has been acknowledged.
    pub(super) fn on_ack(&mut self, sent: Instant, now: Instant) {
        if self.round_start.is_none_or(|start| sent >= start) {
            (self.previous, self.round_start) = (std::mem::take(&mut self.current), Some(now));
        }
    }

    /// The window that is in use: one more datagram may not have fitted, and the initial window
    /// needs no proof.
    pub(super) fn used_window(&self, datagram_size: u64) -> u64 {
        (self.previous.max(self.current) + datagram_size).max(initial_window(datagram_size))
    }
}
