//! Tells a longer route from a queue: only a queue shortens when the window is cut.

use super::delay::QueueDelay;
use super::loss::LossClassifier;

/// The RTT must stay as it was for so many intervals at this part of the window: if it came in one
/// step, as a new route does, and otherwise.
const AFTER_STEP: (u32, f64) = (5, 0.7);
const AFTER_CREEP: (u32, f64) = (40, 0.5);
/// A smaller window, in packets, moves a queue too little to tell.
const MIN_WINDOW: f64 = 12.0;
/// An RTT that stays within this part of the time between two packets has not changed.
const TOLERANCE: f64 = 0.7;
/// On a shared link that time is much shorter than the window suggests. It counts up to this.
const SHARED_TOLERANCE: f64 = 0.001;
/// A loss rate that rises by no more than this has not changed.
const LOSS_TOLERANCE: f64 = 0.003;

#[derive(Debug, Default)]
pub(super) struct RouteChange {
    /// The RTT in seconds, and the largest window in packets since it has been that.
    rtt: f64,
    window: f64,
    intervals: u32,
    /// The highest loss rate that was likely before the delay.
    usual_loss: f64,
    /// Whether the flow was not competing then.
    was_alone: bool,
    was_queued: bool,
    /// Whether the RTT has risen again after the interval in which a queue appeared.
    has_crept: bool,
}

impl RouteChange {
    /// Returns the window to go back to, if the delay is no queue.
    pub(super) fn on_interval(
        &mut self,
        delay: &QueueDelay,
        losses: &LossClassifier,
        window: f64,
        is_alone: bool,
    ) -> Option<f64> {
        let (rtt, is_queued) = (delay.standing_rtt(), delay.is_long());
        let most = if self.was_alone { f64::INFINITY } else { SHARED_TOLERANCE };
        let packet_time = (TOLERANCE * rtt / self.window.max(MIN_WINDOW)).min(most);
        if !is_queued || !self.was_queued {
            let usual_loss = losses.overall_upper();
            *self = Self {
                rtt,
                window,
                usual_loss,
                was_alone: is_alone,
                was_queued: is_queued,
                ..Self::default()
            };
        } else if !delay.is_near(self.rtt, packet_time) {
            self.has_crept |= rtt > self.rtt;
            (self.rtt, self.intervals) = (rtt, 0);
            self.window = if self.has_crept { window } else { self.window };
        }
        self.window = self.window.max(window);
        let (needed, part) = if self.has_crept { AFTER_CREEP } else { AFTER_STEP };
        self.intervals += u32::from(window <= part * self.window);
        // A queue that stays full is steady too, but it drops packets.
        let is_route = self.intervals >= needed
            && self.window >= MIN_WINDOW
            && losses.overall() <= self.usual_loss + LOSS_TOLERANCE;
        is_route.then(|| std::mem::take(self).window)
    }
}
