//! Cubic (RFC 9438).

use std::time::Instant;

use super::controller::{Acked, Cause, Congestion, Controller, initial_window, window_rate};
use super::hystart::HyStart;
use crate::rtt::Rtt;

const C: f64 = 0.4;
const BETA: f64 = 0.7;
/// Gives Reno's average window with Cubic's smaller decrease (§4.3).
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

#[derive(Debug)]
pub(super) struct Cubic {
    datagram_size: f64,
    state: State,
    /// The state before the last decrease, in case the loss proves spurious (§4.9).
    before_loss: Option<State>,
}

/// Windows are in bytes.
#[derive(Clone, Copy, Debug)]
struct State {
    window: f64,
    threshold: f64,
    /// Where the curve levels off.
    plateau: f64,
    /// The window before the last decrease.
    prior: f64,
    /// Only the first slow start uses it (RFC 9406 §4.3).
    hystart: Option<HyStart>,
    recovery_start: Option<Instant>,
    epoch: Option<Epoch>,
}

/// One stretch of congestion avoidance.
#[derive(Clone, Copy, Debug)]
struct Epoch {
    /// Seconds in which the window was the limit (§4.2).
    elapsed: f64,
    last_ack: Instant,
    /// Seconds from the start to the plateau.
    k: f64,
    reno_window: f64,
}

impl Cubic {
    pub(super) fn new(datagram_size: u64) -> Self {
        let state = State {
            window: initial_window(datagram_size) as f64,
            threshold: f64::INFINITY,
            plateau: 0.0,
            prior: 0.0,
            hystart: Some(HyStart::default()),
            recovery_start: None,
            epoch: None,
        };
        Self { datagram_size: datagram_size as f64, state, before_loss: None }
    }

    fn slow_start(&mut self, acked: &Acked) {
        let state = &mut self.state;
        match state.hystart.as_mut().map_or(Some(acked.bytes), |hystart| hystart.on_ack(acked)) {
            Some(growth) => state.window = (state.window + growth as f64).min(state.threshold),
            // §4.10
            None => {
                (state.threshold, state.prior, state.hystart) = (state.window, state.window, None)
            }
        }
    }

    /// §4.2 to §4.5.
    fn avoid_congestion(&mut self, acked: &Acked) {
        let (state, segment) = (&mut self.state, self.datagram_size);
        let window = state.window;
        state.plateau =
            if state.epoch.is_none() { state.plateau.max(window) } else { state.plateau };
        let epoch = state.epoch.get_or_insert_with(|| Epoch {
            elapsed: 0.0,
            last_ack: acked.now,
            k: ((state.plateau - window) / segment / C).cbrt(),
            reno_window: window,
        });
        // A pause in sending does not count, however long it was.
        let rtt = acked.rtt.smoothed().as_secs_f64();
        epoch.elapsed +=
            acked.now.saturating_duration_since(epoch.last_ack).as_secs_f64().min(2.0 * rtt);
        epoch.last_ack = acked.now;

        let share = (acked.bytes as f64 / window).min(1.0);
        let alpha = if epoch.reno_window < state.prior { ALPHA } else { 1.0 };
        epoch.reno_window += alpha * segment * share;
        let curve = |t: f64| C * (t - epoch.k).powi(3) * segment + state.plateau;
        state.window = match curve(epoch.elapsed) < epoch.reno_window {
            true => window.max(epoch.reno_window),
            false => {
                window + (curve(epoch.elapsed + rtt).clamp(window, 1.5 * window) - window) * share
            }
        };
    }
}

impl Controller for Cubic {
    fn window(&self) -> u64 {
        self.state.window as u64
    }

    fn pacing_rate(&self, rtt: &Rtt) -> u64 {
        let in_slow_start = self.state.window < self.state.threshold;
        window_rate(self.window(), rtt, if in_slow_start { 2.0 } else { 1.25 })
    }

    fn on_ack(&mut self, acked: &Acked) {
        if acked.app_limited || self.state.recovery_start.is_some_and(|start| acked.sent <= start) {
            // §4.2: the curve stands still meanwhile.
            self.state.epoch.iter_mut().for_each(|epoch| epoch.last_ack = acked.now);
            return;
        }
        match self.state.window < self.state.threshold {
            true => self.slow_start(acked),
            false => self.avoid_congestion(acked),
        }
    }

    fn on_congestion(&mut self, congestion: &Congestion) {
        let (state, minimum) = (&mut self.state, 2.0 * self.datagram_size);
        if congestion.is_new_round {
            self.before_loss = Some(*state);
            // §4.7: a flow that is losing ground gives way sooner.
            let yielding = state.window < state.plateau;
            state.plateau = state.window * if yielding { (1.0 + BETA) / 2.0 } else { 1.0 };
            state.prior = state.window;
            state.threshold = (state.window * BETA).max(minimum);
            state.window = state.threshold;
            (state.recovery_start, state.epoch, state.hystart) = (Some(congestion.now), None, None);
        }
        // §4.8
        if congestion.cause == Cause::PersistentLoss {
            (state.window, state.plateau, state.epoch, state.recovery_start) =
                (minimum, 0.0, None, None);
        }
    }

    fn on_spurious_loss(&mut self) {
        if let Some(before) =
            self.before_loss.take().filter(|before| before.window > self.state.window)
        {
            self.state = before;
        }
    }

    fn threshold(&self) -> Option<u64> {
        Some(self.state.threshold as u64)
    }

    fn set_window(&mut self, bytes: u64) -> bool {
        (self.state.window, self.state.epoch) =
            ((bytes as f64).max(2.0 * self.datagram_size), None);
        true
    }

    fn set_threshold(&mut self, bytes: u64) -> bool {
        self.state.threshold = bytes as f64;
        true
    }

    fn on_datagram_size(&mut self, size: u64) {
        self.datagram_size = size as f64;
        self.state.window = self.state.window.max(2.0 * self.datagram_size);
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
