//! What an acknowledgement does in each phase.

use std::time::Instant;

use super::competition::Competition;
use super::delay::Interval;
use super::drain::{Drain, MARGIN, Outcome};
use super::{Eddy, Phase};
use crate::congestion::controller::Acked;
use crate::congestion::cubic::Avoidance;

/// A drain leaves so many datagrams.
pub(super) const MIN_WINDOW: f64 = 4.0;
/// A flow drains only with so many datagrams of its own in the queue.
const MIN_QUEUED: f64 = 2.0;
/// Startup may reach so many datagrams before it has measured a rate.
const UNMEASURED_WINDOW: f64 = 20.0;

impl Eddy {
    pub(super) fn step(&mut self, acked: &Acked) {
        let interval = self.delay.on_ack(acked);
        let in_recovery = self.count_delivery(acked);
        if interval.is_some() {
            self.check_route();
        }
        match self.phase {
            Phase::Startup(_) => self.start_up(acked, interval.is_some()),
            Phase::Drain(_) => self.check_drain(acked, interval),
            _ if acked.app_limited || in_recovery => {}
            Phase::Probe | Phase::Compete => {
                self.grow(acked);
                if let Some(interval) = interval.filter(|_| !self.in_startup()) {
                    self.check_queue(&interval, acked.now);
                }
            }
        }
    }

    fn start_up(&mut self, acked: &Acked, ends_interval: bool) {
        self.startup_end = Some(acked.now);
        let Phase::Startup(Some(startup)) = &mut self.phase else { return };
        startup.on_ack(acked, self.window);
        // Lost packets take their place in the window too.
        let survival = 1.0 - self.losses.overall();
        let mut limit = startup.max_window(&self.delay);
        if !self.delay.is_above_target() {
            limit /= survival;
        }
        if !acked.app_limited && self.window < limit.max(UNMEASURED_WINDOW * self.datagram) {
            self.window += acked.bytes as f64 / survival;
        }
        if self.window >= self.threshold {
            self.enter(Phase::Probe);
        } else if !acked.app_limited && startup.is_over(&self.delay, ends_interval) {
            let flight = (acked.in_flight + acked.bytes) as f64;
            self.window = self.window.min(flight).max(MIN_WINDOW * self.datagram);
            self.drain(self.window, MARGIN);
        }
    }

    fn grow(&mut self, acked: &Acked) {
        let (window, is_policed) = (self.nominal_window(), self.is_policed());
        let survival = if is_policed { 1.0 } else { 1.0 - self.losses.background() };
        let rounds = (acked.bytes as f64 / survival / window).min(1.0);
        let is_empty = self.delay.is_empty_for_all();
        self.increase.advance(rounds, is_empty);
        let mut growth = 0.0;
        if let Some(gain) = self.increase.multiplicative(is_policed) {
            (self.window, growth) = (window, gain * window);
        }
        if matches!(self.phase, Phase::Compete) {
            self.competition.increase(acked, rounds, self.datagram);
        } else if !(is_policed && is_empty) {
            let packets = self.increase.additive(rounds, window / self.datagram, acked.share);
            growth = growth.max(packets * self.datagram);
        }
        self.window += growth * rounds;
        if self.increase.calls_for_startup() && !is_policed {
            self.restart(f64::INFINITY);
        }
    }

    /// Starts a drain, or ends the competition, if the queue calls for that.
    fn check_queue(&mut self, interval: &Interval, now: Instant) {
        let window = self.nominal_window();
        let packets = window / self.datagram;
        let removable = (packets * self.delay.get() / self.rtt).min(packets - MIN_WINDOW);
        let is_competing = matches!(self.phase, Phase::Compete);
        if is_competing && self.competition.is_refuted(&self.delay) {
            (self.window, self.competition) = (window, Competition::default());
            self.enter(Phase::Probe);
        } else if is_competing && self.competition.joins_drain(&self.delay, now, self.rtt) {
            self.delay.set_base(self.delay.lowest());
            self.drain(window, MARGIN);
        } else if self.delay.is_above_target()
            && removable >= MIN_QUEUED
            && !self.in_recovery(interval.first_sent)
            && self.competition.may_drain(now)
        {
            self.drain(window, Drain::margin(self.clean_drains));
        }
    }

    /// Cuts the window by what the queue holds.
    fn drain(&mut self, undrained_window: f64, margin: f64) {
        let window = self.nominal_window();
        let cut = Drain::cut(&self.delay, matches!(self.phase, Phase::Probe), margin);
        self.window = (window * (1.0 - cut)).max(window.min(MIN_WINDOW * self.datagram));
        let removed = (1.0 - self.window / window) * self.rtt;
        self.competition.on_drain_started(&self.delay);
        self.enter(Phase::Drain(Drain::new(
            &self.delay,
            removed,
            margin,
            undrained_window,
            window,
        )));
    }

    fn check_drain(&mut self, acked: &Acked, interval: Option<Interval>) {
        let Phase::Drain(drain) = &mut self.phase else { return };
        let (undrained_window, product) = (drain.undrained_window, drain.product);
        let Some(outcome) = drain.on_ack(acked, interval, self.window, self.delay.target()) else {
            return;
        };
        let is_empty = self.delay.is_empty_for_all();
        self.clean_drains = if is_empty { self.clean_drains.wrapping_add(1) } else { 0 };
        match outcome {
            Outcome::Emptied { was_large } => {
                self.on_drain_worked(was_large);
                // The margin has served its purpose, and would now leave the link idle.
                if is_empty {
                    self.window = self.window.max(product);
                }
                self.enter(Phase::Probe);
            }
            Outcome::NewBase { was_large, margin } => {
                self.on_drain_worked(was_large);
                self.drain(self.window, margin);
            }
            Outcome::Failed { lowest_rtt } => {
                self.on_drain_failed(acked.now, undrained_window, lowest_rtt);
            }
        }
    }

    fn on_drain_worked(&mut self, was_large: bool) {
        self.competition.on_drain_worked();
        // So the bottleneck is a queue that this flow controls, and the losses are not its doing.
        if was_large {
            self.policer = None;
            self.increase.release();
            self.losses.trust_background();
        }
    }

    fn on_drain_failed(&mut self, now: Instant, undrained_window: f64, lowest_rtt: f64) {
        let left = lowest_rtt - self.delay.lowest();
        if self.competition.on_drain_failed(now, self.rtt, left, self.delay.target()) {
            self.delay.set_base(lowest_rtt);
            if self.competition.cubic.is_none() {
                self.window = self.competition.first_window(undrained_window, &self.delay);
                self.competition.cubic = Some(Box::new(Avoidance::new(self.window)));
            }
            self.enter(Phase::Compete);
        } else if self.delay.is_above_target()
            && self.window > (MIN_WINDOW + MIN_QUEUED) * self.datagram
        {
            // A drain with nothing left to cut would seem to work.
            self.drain(undrained_window, MARGIN);
        } else {
            self.enter(Phase::Probe);
        }
    }

    fn check_route(&mut self) {
        let packets = self.nominal_window() / self.datagram;
        let is_alone = self.competition.cubic.is_none();
        if let Some(packets) =
            self.route_change.on_interval(&self.delay, &self.losses, packets, is_alone)
        {
            self.delay.on_new_route();
            (self.window, self.competition) = (packets * self.datagram, Competition::default());
            self.increase.release();
            self.enter(Phase::Probe);
        }
    }
}
