//! Cubic (RFC 9438).

mod avoidance;
mod hystart;

use std::time::Instant;

use super::controller::{Acked, Cause, Congestion, Controller, initial_window, window_rate};
use super::flight::FlightSize;
use crate::rtt::Rtt;
pub(super) use avoidance::{Avoidance, Gains};
use hystart::HyStart;

#[derive(Debug)]
pub(super) struct Cubic {
    datagram_size: u64,
    flight: FlightSize,
    state: State,
    /// The state before the last decrease, in case the loss proves spurious (§4.9).
    before_loss: Option<State>,
}

#[derive(Clone, Copy, Debug)]
struct State {
    avoidance: Avoidance,
    threshold: f64,
    /// Only the first slow start uses it (RFC 9406 §4.3).
    hystart: Option<HyStart>,
    recovery_start: Option<Instant>,
}

impl Cubic {
    pub(super) fn new(datagram_size: u64) -> Self {
        let state = State {
            avoidance: Avoidance::new(initial_window(datagram_size) as f64),
            threshold: f64::INFINITY,
            hystart: Some(HyStart::default()),
            recovery_start: None,
        };
        Self { datagram_size, flight: FlightSize::default(), state, before_loss: None }
    }

    fn in_slow_start(&self) -> bool {
        self.state.avoidance.window() < self.state.threshold
    }

    fn used_window(&self) -> f64 {
        self.flight.used_window(self.datagram_size) as f64
    }

    /// The window stays within twice what is in use.
    fn slow_start(&mut self, acked: &Acked) {
        let (limit, state) = (2.0 * self.used_window(), &mut self.state);
        let window = state.avoidance.window();
        match state.hystart.as_mut().map_or(Some(acked.bytes), |hystart| hystart.on_ack(acked)) {
            Some(growth) => {
                let grown = (window + growth as f64).min(limit).min(state.threshold);
                state.avoidance.set_window(grown.max(window));
            }
            // §4.10
            None => {
                (state.avoidance, state.threshold) = (Avoidance::new(window), window);
                state.hystart = None;
            }
        }
    }
}

impl Controller for Cubic {
    fn window(&self) -> u64 {
        self.state.avoidance.window() as u64
    }

    fn pacing_rate(&self, rtt: &Rtt) -> u64 {
        window_rate(self.window(), rtt, if self.in_slow_start() { 2.0 } else { 1.25 })
    }

    fn on_sent(&mut self, _: Instant, bytes: u64, in_flight: u64) {
        self.flight.on_sent(in_flight + bytes);
    }

    fn on_ack(&mut self, acked: &Acked) {
        self.flight.on_ack(acked.sent, acked.now);
        let window = self.state.avoidance.window();
        let in_recovery = self.state.recovery_start.is_some_and(|start| acked.sent <= start);
        let is_unused = !self.in_slow_start() && window * 0.875 > self.used_window();
        if acked.app_limited || in_recovery || is_unused {
            self.state.avoidance.pause(acked.now);
        } else if self.in_slow_start() {
            self.slow_start(acked);
        } else {
            let (share, gains) = (acked.bytes as f64 / window, Gains { reno: 1.0, cubic: 1.0 });
            self.state.avoidance.increase(acked, share.min(1.0), self.datagram_size as f64, gains);
        }
    }

    fn on_congestion(&mut self, congestion: &Congestion) {
        let (used, segment) = (self.used_window(), self.datagram_size as f64);
        let state = &mut self.state;
        if congestion.is_new_round {
            self.before_loss = Some(*state);
            state.avoidance.decrease(used, segment);
            state.threshold = state.avoidance.window();
            (state.recovery_start, state.hystart) = (Some(congestion.now), None);
        }
        // §4.8
        if congestion.cause == Cause::PersistentLoss {
            (state.avoidance, state.recovery_start) = (Avoidance::new(2.0 * segment), None);
        }
    }

    fn on_spurious_loss(&mut self) {
        let is_larger = |before: &State| before.avoidance.window() > self.state.avoidance.window();
        self.state = self.before_loss.take().filter(is_larger).unwrap_or(self.state);
    }

    fn threshold(&self) -> Option<u64> {
        Some(self.state.threshold as u64)
    }

    fn set_window(&mut self, bytes: u64) -> bool {
        self.state.avoidance.set_window(bytes.max(2 * self.datagram_size) as f64);
        true
    }

    fn set_threshold(&mut self, bytes: u64) -> bool {
        self.state.threshold = bytes as f64;
        true
    }

    fn on_datagram_size(&mut self, size: u64) {
        self.datagram_size = size;
        if self.window() < 2 * size {
            self.set_window(2 * size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::congestion::rounds::Rounds;

    /// A controller with a window of 1280 datagrams of 1000 bytes.
    fn grown() -> Rounds<Cubic> {
        let mut cubic = Rounds::new(Cubic::new(1000));
        assert_eq!(cubic.run(7), 1_280_000);
        cubic
    }

    #[test]
    fn the_window_returns_to_its_plateau_after_k_seconds() {
        for cause in [Cause::Loss, Cause::Ecn] {
            let mut cubic = grown();
            assert_eq!(cubic.congest(cause, true), 896_000);
            assert_eq!(cubic.congest(cause, false), 896_000);
            // K is the cube root of 384 / 0.4: 9.9 seconds.
            let (at_k, at_2k) = (cubic.run(99), cubic.run(99));
            assert!(at_k.abs_diff(1_280_000) < 1000, "{at_k}");
            assert!(at_2k.abs_diff(1_664_000) < 20_000, "{at_2k}");
        }
    }

    #[test]
    fn an_unused_window_does_not_grow() {
        assert_eq!(grown().round(true), 1_280_000);
    }

    #[test]
    fn the_window_follows_the_flight_size_up_and_down() {
        let mut cubic = Rounds::new(Cubic::new(1000));
        cubic.max_flight = 99_000;
        assert_eq!(cubic.run(20), 200_000);
        assert_eq!(cubic.congest(Cause::Loss, true), 70_000);
        let avoiding = cubic.run(500);
        assert!((100_000..120_000).contains(&avoiding), "{avoiding}");
    }

    #[test]
    fn time_in_which_the_window_is_unused_does_not_count() {
        let window_after = |pauses: usize| {
            let mut cubic = grown();
            cubic.congest(Cause::Loss, true);
            for _ in 0..20 {
                cubic.run(1);
                (0..pauses).for_each(|_| _ = cubic.round(true));
            }
            cubic.controller.window()
        };
        assert_eq!(window_after(3), window_after(0));
    }

    #[test]
    fn a_spurious_loss_is_undone_and_a_persistent_one_starts_over() {
        let mut cubic = grown();
        cubic.congest(Cause::Loss, true);
        cubic.controller.on_spurious_loss();
        assert_eq!(cubic.controller.window(), 1_280_000);
        assert_eq!(cubic.congest(Cause::PersistentLoss, true), 2000);
    }
}
