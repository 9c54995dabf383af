//! The round trip after congestion, in which the packets of the old window are lost or delivered.

use std::time::Instant;

use super::policer::LossyRound;

/// However much is lost, this part of the old window counts as delivered.
const FLOOR: f64 = 0.1;

/// Sizes are in bytes.
#[derive(Debug)]
pub(super) struct Recovery {
    pub(super) start: Instant,
    /// The old window, less what has been lost of it.
    surviving: f64,
    floor: f64,
    /// The part of that which the new window keeps.
    pub(super) keep: f64,
    delivered: f64,
    last_delivery: Instant,
    lost: f64,
    /// Whether the round is to give a policer's level.
    measures: bool,
    /// The old window, in case the losses prove spurious.
    pub(super) undo: Option<f64>,
}

impl Recovery {
    /// `lost` is what a signal without a queue has cost so far.
    pub(super) fn new(start: Instant, window: f64, keep: f64, lost: Option<f64>) -> Self {
        Self {
            start,
            surviving: window,
            floor: FLOOR * window,
            keep,
            delivered: 0.0,
            last_delivery: start,
            lost: lost.unwrap_or(0.0),
            measures: lost.is_some(),
            undo: Some(window),
        }
    }

    pub(super) fn on_delivered(&mut self, bytes: f64, now: Instant) {
        (self.delivered, self.last_delivery) = (self.delivered + bytes, now);
    }

    /// Returns what survives of the old window.
    pub(super) fn on_lost(&mut self, bytes: f64) -> f64 {
        (self.surviving, self.lost) = ((self.surviving - bytes).max(self.floor), self.lost + bytes);
        self.surviving
    }

    /// The measurement of a round that has ended, once.
    pub(super) fn take_round(&mut self, end: Instant, rtt: f64) -> Option<LossyRound> {
        std::mem::take(&mut self.measures).then(|| {
            let time =
                self.last_delivery.saturating_duration_since(self.start).as_secs_f64().max(rtt);
            let delivered = (self.delivered * rtt / time).max(self.floor);
            LossyRound { end, rtt, delivered, lost: self.lost }
        })
    }
}
