//! Cubic's window in congestion avoidance (RFC 9438 §4.2 to §4.7).

use std::time::Instant;

use crate::congestion::controller::Acked;

const C: f64 = 0.4;
const BETA: f64 = 0.7;
/// Gives Reno's average window with Cubic's smaller decrease (§4.3).
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

/// Factors on the growth of the two regions. The RFC has 1 for both.
#[derive(Clone, Copy, Debug)]
pub(in crate::congestion) struct Gains {
    pub(in crate::congestion) reno: f64,
    pub(in crate::congestion) cubic: f64,
}

/// Windows are in bytes.
#[derive(Clone, Copy, Debug)]
pub(in crate::congestion) struct Avoidance {
    window: f64,
    /// W_max, where the curve levels off.
    plateau: f64,
    /// The window before the last decrease.
    prior: f64,
    epoch: Option<Epoch>,
}

/// The time since the last decrease.
#[derive(Clone, Copy, Debug)]
struct Epoch {
    /// Seconds in which the window was the limit (§4.2).
    elapsed: f64,
    last_ack: Instant,
    /// Seconds from the start to the plateau.
    k: f64,
    reno_window: f64,
}

impl Avoidance {
    /// Starts at a `window` that no loss has ended (§4.10).
    pub(in crate::congestion) fn new(window: f64) -> Self {
        Self { window, plateau: 0.0, prior: window, epoch: None }
    }

    pub(in crate::congestion) fn window(&self) -> f64 {
        self.window
    }

    pub(in crate::congestion) fn set_window(&mut self, window: f64) {
        (self.window, self.epoch) = (window, None);
    }

    /// Makes the window at least this, and leaves the curve as it is.
    pub(in crate::congestion) fn raise(&mut self, window: f64) {
        self.window = self.window.max(window);
    }

    /// §4.2: the curve stands still while the window is not the limit.
    pub(in crate::congestion) fn pause(&mut self, now: Instant) {
        self.epoch.iter_mut().for_each(|epoch| epoch.last_ack = now);
    }

    /// §4.2 to §4.5, for the `share` of the window that is `acked`.
    pub(in crate::congestion) fn increase(
        &mut self,
        acked: &Acked,
        share: f64,
        segment: f64,
        gains: Gains,
    ) {
        let (window, c) = (self.window, C * gains.cubic * segment);
        self.plateau = if self.epoch.is_none() { self.plateau.max(window) } else { self.plateau };
        let epoch = self.epoch.get_or_insert_with(|| Epoch {
            elapsed: 0.0,
            last_ack: acked.now,
            k: ((self.plateau - window) / c).cbrt(),
            reno_window: window,
        });
        // A pause in sending does not count, however long it was.
        let rtt = acked.rtt.smoothed().as_secs_f64();
        epoch.elapsed +=
            acked.now.saturating_duration_since(epoch.last_ack).as_secs_f64().min(2.0 * rtt);
        epoch.last_ack = acked.now;

        let alpha = if epoch.reno_window < self.prior { ALPHA } else { 1.0 };
        epoch.reno_window += gains.reno * alpha * segment * share;
        let curve = |t: f64| c * (t - epoch.k).powi(3) + self.plateau;
        self.window = match curve(epoch.elapsed) < epoch.reno_window {
            true => window.max(epoch.reno_window),
            false => {
                window + (curve(epoch.elapsed + rtt).clamp(window, 1.5 * window) - window) * share
            }
        };
    }

    /// §4.6, when no more than `used` of the window was in flight.
    pub(in crate::congestion) fn decrease(&mut self, used: f64, segment: f64) {
        let window = self.window.min(used);
        // §4.7: a flow that is losing ground gives way sooner.
        self.plateau = window * if window < self.plateau { (1.0 + BETA) / 2.0 } else { 1.0 };
        self.prior = window;
        self.set_window((window * BETA).max(2.0 * segment));
    }

    /// Deepens the last decrease, as if the window had been at most `limit`.
    pub(in crate::congestion) fn limit_prior(&mut self, limit: f64, segment: f64) {
        (self.plateau, self.prior) = (self.plateau.min(limit), self.prior.min(limit));
        self.set_window(self.window.min(limit * BETA).max(2.0 * segment));
    }
}
