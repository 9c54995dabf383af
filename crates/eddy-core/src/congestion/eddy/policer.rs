//! Finds the rate of a bottleneck that drops without queueing, such as a token-bucket policer.

use std::time::Instant;

use super::increase::{Increase, SHORT_HOLD};

/// The window is held until so many times the bytes that a probe lost have been delivered,
/// but for at least so many rounds and at most so many seconds.
const BYTES_PER_LOST: f64 = 60.0;
const MIN_HOLD_ROUNDS: f64 = 20.0;
const MAX_HOLD_TIME: f64 = 10.0;
/// Loss that goes on after the level has been lowered so often is random.
const MAX_CORRECTIONS: u8 = 3;

/// The round trip after a signal without a queue. Sizes are in bytes.
pub(super) struct LossyRound {
    pub(super) end: Instant,
    pub(super) rtt: f64,
    pub(super) delivered: f64,
    pub(super) lost: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Policer {
    /// The bytes that pass in a round trip.
    level: f64,
    /// Whether a second probe has ended near the same level.
    is_confirmed: bool,
    /// How often it has been lowered since.
    corrections: u8,
    /// When the level was found, and the bytes delivered since.
    since: Instant,
    delivered: f64,
}

impl Policer {
    pub(super) fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Whether loss has gone on well below the level, so that it is not this flow's doing.
    pub(super) fn is_refuted(&self) -> bool {
        self.corrections >= MAX_CORRECTIONS
    }

    pub(super) fn window(&self) -> f64 {
        0.98 * self.level
    }

    pub(super) fn on_delivered(&mut self, bytes: f64) {
        self.delivered += bytes;
    }

    /// What is known after a `round`, and how long the `increase` has to wait.
    pub(super) fn after(known: Option<Self>, round: &LossyRound, increase: &mut Increase) -> Self {
        let mut level = round.delivered;
        if let Some(known) = known.filter(|_| increase.is_held()) {
            // The level was too high.
            let level = level.clamp(0.5 * known.level, 0.9 * known.level);
            return Self { level, corrections: known.corrections.saturating_add(1), ..known };
        }
        let confirmed = known.filter(|known| known.is_confirmed || level < 2.0 * known.level);
        if let Some(known) = confirmed {
            // The bucket was empty then and is now, so its rate is what has passed in between.
            let time = round.end.saturating_duration_since(known.since).as_secs_f64();
            level = level.max(0.9 * known.delivered * round.rtt / time.max(round.rtt));
            let rounds = BYTES_PER_LOST * round.lost / level;
            increase.hold(rounds.min(MAX_HOLD_TIME / round.rtt).max(MIN_HOLD_ROUNDS));
        } else {
            increase.hold(SHORT_HOLD);
        }
        Self {
            level,
            is_confirmed: confirmed.is_some(),
            corrections: 0,
            since: round.end,
            delivered: 0.0,
        }
    }
}
