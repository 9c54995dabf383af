//! Sharing a queue with flows that only loss holds back.

use std::time::{Duration, Instant};

use super::delay::QueueDelay;
use crate::congestion::controller::Acked;
use crate::congestion::cubic::{Avoidance, Gains};

/// So many failed drains in a row start the competition, and so many that work end it.
const FAILURES: u8 = 3;
const SUCCESSES: u8 = 2;
/// A drain that leaves no more than this part of the target does not count as failed.
const SHORT_QUEUE: f64 = 0.6;
/// While it competes, a drain is tried only after so many round trips, and so many seconds.
const RETRY_RTTS: f64 = 20.0;
const RETRY_TIME: f64 = 2.0;
/// A fall of the RTT by this part of the target is another flow's drain. One is joined at most
/// once in so many round trips.
const JOIN_FALL: f64 = 0.6;
const JOIN_RTTS: f64 = 16.0;
/// Cubic grows faster by these factors, to make up for the drains.
const RENO_GAIN: f64 = 1.3;
const CUBIC_GAIN: f64 = 2.5;
/// Until the first overflow it grows by at least this part each round. Linux's Cubic adds 5 %.
const FIRST_GROWTH: f64 = 0.06;
/// The first window grows with this power of the RTT's growth, which counts up to this factor.
const RESTORE_POWER: f64 = 0.8;
const MAX_RTT_GROWTH: f64 = 3.0;

#[derive(Debug, Default)]
pub(super) struct Competition {
    /// The window of a Cubic flow in this flow's place.
    pub(super) cubic: Option<Box<Avoidance>>,
    has_overflowed: bool,
    failures: u8,
    successes: u8,
    /// The RTT before the first of the failed drains.
    first_rtt: f64,
    next_drain: Option<Instant>,
    next_join: Option<Instant>,
}

impl Competition {
    pub(super) fn may_drain(&self, now: Instant) -> bool {
        self.next_drain.is_none_or(|at| at <= now)
    }

    /// A flow that only loss holds back would not let the queue become short before it overflows.
    pub(super) fn is_refuted(&self, delay: &QueueDelay) -> bool {
        !self.has_overflowed && delay.total() < delay.target()
    }

    pub(super) fn on_overflow(&mut self) {
        self.has_overflowed = true;
    }

    /// Whether to drain because another flow does. Alone, each would find the queue to be others'.
    pub(super) fn joins_drain(&mut self, delay: &QueueDelay, now: Instant, rtt: f64) -> bool {
        let joins = -delay.rise() > JOIN_FALL * delay.target()
            && delay.total() > delay.target()
            && self.next_join.is_none_or(|at| at <= now);
        if joins {
            self.next_join = Some(now + Duration::from_secs_f64(JOIN_RTTS * rtt));
        }
        joins
    }

    pub(super) fn on_drain_started(&mut self, delay: &QueueDelay) {
        if self.failures == 0 {
            self.first_rtt = delay.mean_rtt();
        }
    }

    pub(super) fn on_drain_worked(&mut self) {
        (self.successes, self.next_drain) = (self.successes.saturating_add(1), None);
        if self.failures < FAILURES || self.successes >= SUCCESSES {
            (self.failures, self.cubic, self.has_overflowed) = (0, None, false);
        }
    }

    /// Takes the queueing delay that is `left`. Returns whether it is time to compete.
    pub(super) fn on_drain_failed(
        &mut self,
        now: Instant,
        rtt: f64,
        left: f64,
        target: f64,
    ) -> bool {
        if self.cubic.is_none() && left <= SHORT_QUEUE * target {
            return false;
        }
        (self.successes, self.failures) = (0, self.failures.saturating_add(1));
        if self.failures >= FAILURES {
            self.next_drain = Some(now + Duration::from_secs_f64(RETRY_TIME.max(RETRY_RTTS * rtt)));
        }
        self.failures >= FAILURES
    }

    /// The window to compete with. The others have grown while this flow drained.
    pub(super) fn first_window(&self, undrained_window: f64, delay: &QueueDelay) -> f64 {
        let growth = if self.failures > 0 { delay.mean_rtt() / self.first_rtt } else { 1.0 };
        undrained_window * growth.clamp(1.0, MAX_RTT_GROWTH).powf(RESTORE_POWER)
    }

    pub(super) fn increase(&mut self, acked: &Acked, rounds: f64, datagram: f64) {
        // The window goes with the square root of the one gain and the fourth root of the other.
        let (reno, cubic) = (acked.share.powi(2), acked.share.powi(3));
        let gains = Gains { reno: RENO_GAIN * reno, cubic: CUBIC_GAIN * cubic };
        let Some(cubic) = &mut self.cubic else { return };
        let least = cubic.window() * (1.0 + FIRST_GROWTH * acked.share * rounds);
        cubic.increase(acked, rounds, datagram, gains);
        if !self.has_overflowed {
            cubic.raise(least);
        }
    }
}
