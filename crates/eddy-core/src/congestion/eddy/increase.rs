//! How fast the window grows. Time is counted in rounds: windows acknowledged.

/// Each round adds this factor times the square root of the window, in packets.
const ADDITIVE: f64 = 0.4;
/// After so many rounds without a drain it adds this factor times the square of the further rounds.
const STEADY_ROUNDS: f64 = 4.0;
const ACCELERATION: f64 = 0.3;
/// Together they add at most this part of the window.
const MAX_ADDITIVE: f64 = 0.25;
/// After so many rounds with an empty queue the window grows by a part of itself, which doubles
/// each round from the first to the last of these.
const EMPTY_ROUNDS: f64 = 3.0;
const FIRST_GAIN: f64 = 1.0 / 64.0;
const MAX_GAIN: f64 = 0.3;
const MAX_POLICED_GAIN: f64 = 0.08;
/// After so many, Startup begins again.
const RESTART_ROUNDS: f64 = 9.0;
/// After an overflow the window is held for so many rounds, or seconds if that is less.
const HOLD_ROUNDS: f64 = 16.0;
const HOLD_TIME: f64 = 1.2;
/// Where it may have been random loss, for so many rounds.
pub(super) const SHORT_HOLD: f64 = 2.0;

#[derive(Debug, Default)]
pub(super) struct Increase {
    /// Since the phase began.
    rounds: f64,
    empty_rounds: f64,
    /// For so many more rounds the window does not grow.
    hold: f64,
}

impl Increase {
    pub(super) fn is_held(&self) -> bool {
        self.hold > 0.0
    }

    pub(super) fn calls_for_startup(&self) -> bool {
        self.empty_rounds > RESTART_ROUNDS
    }

    pub(super) fn restart(&mut self) {
        (self.rounds, self.empty_rounds) = (0.0, 0.0);
    }

    pub(super) fn hold(&mut self, rounds: f64) {
        self.hold = rounds;
    }

    /// Leaves the room that a decrease has made to the flows that lost packets too.
    pub(super) fn hold_after_overflow(&mut self, is_lossy: bool, rtt: f64) {
        if !self.is_held() {
            self.hold = if is_lossy { SHORT_HOLD } else { HOLD_ROUNDS.min(HOLD_TIME / rtt) };
        }
    }

    pub(super) fn release(&mut self) {
        self.hold = 0.0;
    }

    pub(super) fn advance(&mut self, rounds: f64, is_empty: bool) {
        self.hold -= rounds;
        self.empty_rounds =
            if is_empty && !self.is_held() { self.empty_rounds + rounds } else { 0.0 };
    }

    /// Packets to add each round, to a window of so many `packets` on a path with this `share`.
    pub(super) fn additive(&mut self, rounds: f64, packets: f64, share: f64) -> f64 {
        if self.is_held() {
            return 0.0;
        }
        self.rounds += rounds;
        let late = ACCELERATION * (self.rounds - STEADY_ROUNDS).max(0.0).powi(2);
        ((ADDITIVE * packets.sqrt() + late) * share).min(MAX_ADDITIVE * packets)
    }

    /// The part of the window to add each round, if the link seems to have room.
    pub(super) fn multiplicative(&self, is_policed: bool) -> Option<f64> {
        let most = if is_policed { MAX_POLICED_GAIN } else { MAX_GAIN };
        let rounds = Some(self.empty_rounds - EMPTY_ROUNDS).filter(|&rounds| rounds > 0.0)?;
        Some((FIRST_GAIN * rounds.exp2()).min(most))
    }
}
