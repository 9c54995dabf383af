//! NewReno (RFC 9002 §7).

use std::time::Instant;

use super::controller::{Acked, Cause, Congestion, Controller, initial_window, window_rate};
use super::flight::FlightSize;
use crate::rtt::Rtt;

#[derive(Debug)]
pub(super) struct NewReno {
    datagram_size: u64,
    flight: FlightSize,
    state: State,
    /// The state before the last decrease, in case the loss proves spurious.
    before_loss: Option<State>,
}

#[derive(Clone, Copy, Debug)]
struct State {
    window: u64,
    threshold: u64,
    /// Bytes acknowledged since congestion avoidance last added a datagram (RFC 3465 §2.1).
    acked: u64,
    recovery_start: Option<Instant>,
}

impl NewReno {
    pub(super) fn new(datagram_size: u64) -> Self {
        let window = initial_window(datagram_size);
        let state = State { window, threshold: u64::MAX, acked: 0, recovery_start: None };
        Self { datagram_size, flight: FlightSize::default(), state, before_loss: None }
    }
}

impl Controller for NewReno {
    fn window(&self) -> u64 {
        self.state.window
    }

    fn pacing_rate(&self, rtt: &Rtt) -> u64 {
        let in_slow_start = self.state.window < self.state.threshold;
        window_rate(self.window(), rtt, if in_slow_start { 2.0 } else { 1.25 })
    }

    fn on_sent(&mut self, _: Instant, bytes: u64, in_flight: u64) {
        self.flight.on_sent(in_flight + bytes);
    }

    fn on_ack(&mut self, acked: &Acked) {
        self.flight.on_ack(acked.sent, acked.now);
        let (used, state) = (self.flight.used_window(self.datagram_size), &mut self.state);
        if acked.app_limited || state.recovery_start.is_some_and(|start| acked.sent <= start) {
            return;
        }
        // §7.3.1
        let slow_start = acked.bytes.min(state.threshold.saturating_sub(state.window));
        state.window = (state.window + slow_start).min(2 * used).max(state.window);
        // §7.3.3
        state.acked += acked.bytes - slow_start;
        if state.acked >= state.window {
            state.acked -= state.window;
            state.window += if state.window <= used { self.datagram_size } else { 0 };
        }
    }

    fn on_congestion(&mut self, congestion: &Congestion) {
        let minimum = 2 * self.datagram_size;
        // §7.3.2
        if congestion.is_new_round {
            self.before_loss = Some(self.state);
            let (window, now) = ((self.state.window / 2).max(minimum), congestion.now);
            self.state = State { window, threshold: window, acked: 0, recovery_start: Some(now) };
        }
        // §7.6.2
        if congestion.cause == Cause::PersistentLoss {
            (self.state.window, self.state.recovery_start) = (minimum, None);
        }
    }

    fn on_spurious_loss(&mut self) {
        let window = self.state.window;
        self.state =
            self.before_loss.take().filter(|old| old.window > window).unwrap_or(self.state);
    }

    fn threshold(&self) -> Option<u64> {
        Some(self.state.threshold)
    }

    fn set_window(&mut self, bytes: u64) -> bool {
        self.state.window = bytes.max(2 * self.datagram_size);
        true
    }

    fn set_threshold(&mut self, bytes: u64) -> bool {
        self.state.threshold = bytes;
        true
    }

    fn on_datagram_size(&mut self, size: u64) {
        self.datagram_size = size;
        self.state.window = self.state.window.max(2 * size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::congestion::rounds::Rounds;

    /// A controller with a window of 80 datagrams of 1000 bytes.
    fn grown() -> Rounds<NewReno> {
        let mut reno = Rounds::new(NewReno::new(1000));
        assert_eq!(reno.run(3), 80_000);
        reno
    }

    #[test]
    fn congestion_halves_the_window_once_and_each_round_adds_a_datagram() {
        for cause in [Cause::Loss, Cause::Ecn] {
            let mut reno = grown();
            assert_eq!(reno.congest(cause, true), 40_000);
            assert_eq!(reno.congest(cause, false), 40_000);
            assert_eq!(reno.run(5), 45_000);
        }
    }

    #[test]
    fn an_unused_window_does_not_grow() {
        assert_eq!(grown().round(true), 80_000);
    }

    #[test]
    fn the_window_stays_near_the_flight_size() {
        let mut reno = Rounds::new(NewReno::new(1000));
        reno.max_flight = 99_000;
        assert_eq!(reno.run(20), 200_000);
        reno.congest(Cause::Loss, true);
        assert_eq!(reno.run(500), 101_000);
    }

    #[test]
    fn a_spurious_loss_is_undone_and_slow_start_goes_on() {
        let mut reno = grown();
        reno.congest(Cause::Loss, true);
        reno.controller.on_spurious_loss();
        assert_eq!(reno.run(1), 160_000);
    }

    #[test]
    fn persistent_congestion_restarts_slow_start_up_to_half_the_window() {
        let mut reno = grown();
        assert_eq!(reno.congest(Cause::PersistentLoss, true), 2000);
        assert_eq!([reno.run(4), reno.run(1), reno.run(1)], [32_000, 40_000, 41_000]);
    }
}
