//! A cut of the window that should empty the queue, and what its effect on the RTT shows.

use std::time::Instant;

use super::delay::{Interval, QueueDelay};
use crate::congestion::controller::Acked;

/// A cut goes this part of the window beyond what the queue holds.
pub(super) const MARGIN: f64 = 0.03;
/// While drains empty the queue, only one in so many has that margin, which idles the link. The
/// others leave this part of the window queued.
const MARGIN_PERIOD: u8 = 4;
const SPARED: f64 = 0.01;
/// A drain has worked if the RTT falls by this part of what was expected.
const EFFECTIVE: f64 = 0.6;
/// It is judged by so many intervals.
const INTERVALS: u8 = 2;

#[derive(Debug)]
pub(super) struct Drain {
    /// The window to return to if the queue proves to be other flows'.
    pub(super) undrained_window: f64,
    /// By how many seconds the RTT should fall.
    pub(super) expected_fall: f64,
    /// The bandwidth-delay product: the window before the cut, without its queue.
    pub(super) product: f64,
    margin: f64,
    rtt_before: f64,
    base_before: f64,
    /// When the flight had shrunk to the new window.
    since: Option<Instant>,
    intervals: u8,
    lowest_rtt: f64,
    lowest_mean_rtt: f64,
}

pub(super) enum Outcome {
    /// The queue was this flow's own, and is gone.
    Emptied { was_large: bool },
    /// The RTT fell below the base, so more may be queued. A cut with this margin will show.
    NewBase { was_large: bool, margin: f64 },
    /// The RTT fell only this far, since other flows keep the queue.
    Failed { lowest_rtt: f64 },
}

impl Drain {
    /// The margin after so many drains in a row that have emptied the queue.
    pub(super) fn margin(clean_drains: u8) -> f64 {
        if clean_drains.is_multiple_of(MARGIN_PERIOD) { MARGIN } else { -SPARED }
    }

    /// The part of the window to give up. The last interval is a round trip old, so a queue that
    /// `is_growing` holds more by now.
    pub(super) fn cut(delay: &QueueDelay, is_growing: bool, margin: f64) -> f64 {
        let unseen = if is_growing { delay.rise().clamp(0.0, delay.get()) } else { 0.0 };
        ((delay.get() + unseen) / (delay.mean_rtt() + unseen) + margin).clamp(0.0, 0.9)
    }

    pub(super) fn new(
        delay: &QueueDelay,
        removed: f64,
        margin: f64,
        undrained_window: f64,
        window: f64,
    ) -> Self {
        Self {
            undrained_window,
            expected_fall: removed.min(delay.get()),
            product: window * (1.0 - delay.get() / delay.mean_rtt()),
            margin,
            rtt_before: delay.mean_rtt(),
            base_before: delay.base(),
            since: None,
            intervals: 0,
            lowest_rtt: f64::INFINITY,
            lowest_mean_rtt: f64::INFINITY,
        }
    }

    /// Takes the interval that an acknowledgement has completed, if any.
    pub(super) fn on_ack(
        &mut self,
        acked: &Acked,
        interval: Option<Interval>,
        window: f64,
        target: f64,
    ) -> Option<Outcome> {
        if acked.in_flight as f64 <= window {
            self.since.get_or_insert(acked.now);
        }
        let interval = interval.filter(|_| self.since.is_some_and(|since| acked.sent >= since))?;
        self.lowest_rtt = self.lowest_rtt.min(interval.min);
        self.lowest_mean_rtt = self.lowest_mean_rtt.min(interval.mean());
        self.intervals = self.intervals.saturating_add(1);
        (self.intervals == INTERVALS).then(|| self.outcome(target))
    }

    fn outcome(&self, target: f64) -> Outcome {
        let (was_large, margin) = (self.expected_fall > target / 2.0, self.margin.max(MARGIN));
        if self.rtt_before - self.lowest_mean_rtt < EFFECTIVE * self.expected_fall {
            Outcome::Failed { lowest_rtt: self.lowest_rtt }
        } else if self.base_before - self.lowest_rtt > margin / 2.0 * self.lowest_rtt {
            Outcome::NewBase { was_large, margin: (2.0 * margin).min(0.5) }
        } else {
            Outcome::Emptied { was_large }
        }
    }
}
