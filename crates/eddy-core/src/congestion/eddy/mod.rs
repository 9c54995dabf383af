//! Eddy's own controller, which docs/congestion-design.md explains.
//!
//! After `startup` the window follows `delay`: it gets an `increase` until the queue reaches a
//! target, and then a `drain`. If other flows keep the queue, it enters `competition` as Cubic.
//! A `loss` counts only as the sign of a full queue or of a `policer`, and starts a `recovery`.
//! `on_ack` and `on_loss` have the steps between the phases.

mod competition;
mod delay;
mod drain;
mod increase;
mod loss;
mod on_ack;
mod on_loss;
mod policer;
mod recovery;
mod route;
mod startup;
mod statistics;
#[cfg(test)]
mod tests;

use std::time::Instant;

use super::controller::{Acked, Cause, Congestion, Controller, initial_window};
use crate::rtt::Rtt;
use competition::Competition;
use delay::QueueDelay;
use drain::Drain;
use increase::Increase;
use loss::LossClassifier;
use policer::Policer;
use recovery::Recovery;
use route::RouteChange;
use startup::Startup;

/// Windows per round trip.
const STARTUP_PACING_GAIN: f64 = 2.0;
const PACING_GAIN: f64 = 1.15;
const HEADROOM_PACING_GAIN: f64 = 0.8;
/// In datagrams: two doublings of the initial window, by which the MTU is usually known.
const EARLY_WINDOW: f64 = 40.0;

#[derive(Debug)]
enum Phase {
    /// It measures only once the window is in use, so an idle connection needs no memory for that.
    Startup(Option<Box<Startup>>),
    Probe,
    Drain(Drain),
    Compete,
}

/// Windows are in bytes, and times in seconds.
#[derive(Debug)]
pub(super) struct Eddy {
    datagram: f64,
    rtt: f64,
    in_flight: f64,
    phase: Phase,
    /// What delay allows. Cubic's window may be larger.
    window: f64,
    /// How much more may be in flight on a lossy path, at a rate that builds no queue.
    headroom: f64,
    /// Startup ends at this window.
    threshold: f64,
    /// When it was last in Startup.
    startup_end: Option<Instant>,
    /// How many drains in a row have emptied the queue.
    clean_drains: u8,
    delay: QueueDelay,
    losses: LossClassifier,
    increase: Increase,
    competition: Competition,
    route_change: RouteChange,
    policer: Option<Policer>,
    recovery: Option<Recovery>,
}

impl Eddy {
    pub(super) fn new(datagram_size: u64) -> Self {
        Self {
            datagram: datagram_size as f64,
            rtt: 0.1,
            in_flight: 0.0,
            phase: Phase::Startup(None),
            window: initial_window(datagram_size) as f64,
            headroom: 0.0,
            threshold: f64::INFINITY,
            startup_end: None,
            clean_drains: 0,
            delay: QueueDelay::default(),
            losses: LossClassifier::default(),
            increase: Increase::default(),
            competition: Competition::default(),
            route_change: RouteChange::default(),
            policer: None,
            recovery: None,
        }
    }

    /// The window without headroom.
    fn nominal_window(&self) -> f64 {
        match (&self.phase, &self.competition.cubic) {
            (Phase::Compete, Some(cubic)) => self.window.max(cubic.window()),
            _ => self.window,
        }
    }

    fn in_startup(&self) -> bool {
        matches!(self.phase, Phase::Startup(_))
    }

    fn is_policed(&self) -> bool {
        self.policer.as_ref().is_some_and(Policer::is_confirmed)
    }

    fn in_recovery(&self, sent: Instant) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| sent <= recovery.start)
    }

    /// Goes back to Startup, up to a `threshold`.
    fn restart(&mut self, threshold: f64) {
        (self.window, self.threshold) = (self.nominal_window(), threshold);
        self.competition.cubic = None;
        self.enter(Phase::Startup(None));
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.increase.restart();
    }
}

impl Controller for Eddy {
    fn window(&self) -> u64 {
        (self.nominal_window() + self.headroom) as u64
    }

    fn pacing_rate(&self, rtt: &Rtt) -> u64 {
        let (window, rtt) = (self.nominal_window(), rtt.smoothed().as_secs_f64());
        let (gain, rtt) = match &self.phase {
            _ if self.in_flight >= window => (HEADROOM_PACING_GAIN, rtt),
            Phase::Startup(_) => (STARTUP_PACING_GAIN, rtt),
            _ if self.is_policed() => (1.0, rtt),
            // The smoothed RTT still has the queue that is being drained.
            Phase::Drain(drain) => {
                (PACING_GAIN, (rtt - drain.expected_fall).max(self.delay.base()).min(rtt))
            }
            _ => (PACING_GAIN, rtt),
        };
        (gain * window / rtt.max(1e-6)) as u64
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, in_flight: u64) {
        self.in_flight = (in_flight + bytes) as f64;
        if let Phase::Startup(startup) = &mut self.phase
            && (startup.is_some() || 2.0 * self.in_flight > self.window)
        {
            let startup = startup.get_or_insert_with(|| Box::new(Startup::new(now)));
            startup.sampler.on_sent(now, bytes, in_flight);
        }
    }

    fn on_idle(&mut self, in_flight: u64) {
        if in_flight == 0 {
            self.delay.on_idle();
        }
        if let Phase::Startup(Some(startup)) = &mut self.phase {
            startup.sampler.mark_app_limited(in_flight);
        }
    }

    fn shrink_to_fit(&mut self) {
        if let Phase::Startup(Some(startup)) = &mut self.phase {
            startup.sampler.shrink_to_fit();
        }
    }

    fn on_ack(&mut self, acked: &Acked) {
        self.rtt = acked.rtt.smoothed().as_secs_f64().max(1e-6);
        self.in_flight = acked.in_flight as f64;
        // The path judges by the window with its headroom, which is seldom half full.
        let flight = (acked.in_flight + acked.bytes) as f64 + self.datagram;
        let app_limited = acked.app_limited && 2.0 * flight <= self.nominal_window();
        self.step(&Acked { app_limited, ..*acked });
    }

    fn on_congestion(&mut self, congestion: &Congestion) {
        match congestion.cause {
            Cause::PersistentLoss => self.start_over(),
            Cause::Loss | Cause::Ecn => self.on_loss_or_mark(congestion),
        }
    }

    fn on_spurious_loss(&mut self) {
        if let Some(window) = self.recovery.take_if(|it| it.undo.is_some()).and_then(|it| it.undo) {
            self.increase.release();
            self.set_window(window.max(self.nominal_window()) as u64);
        }
    }

    fn on_datagram_size(&mut self, size: u64) {
        // RFC 9002 §7.2: the initial window follows the size, and so does what has grown from it.
        if self.in_startup() && self.window <= EARLY_WINDOW * self.datagram {
            self.window *=
                initial_window(size) as f64 / initial_window(self.datagram as u64) as f64;
        }
        self.datagram = size as f64;
    }

    fn state(&self) -> &'static str {
        match self.phase {
            Phase::Startup(_) => "startup",
            Phase::Probe => "probe",
            Phase::Drain(_) => "drain",
            Phase::Compete => "compete",
        }
    }

    fn threshold(&self) -> Option<u64> {
        Some(if self.in_startup() { self.threshold } else { self.nominal_window() } as u64)
    }

    fn set_window(&mut self, bytes: u64) -> bool {
        (self.window, self.headroom) = ((bytes as f64).max(2.0 * self.datagram), 0.0);
        self.competition.cubic.iter_mut().for_each(|cubic| cubic.set_window(self.window));
        true
    }

    fn set_threshold(&mut self, bytes: u64) -> bool {
        match bytes as f64 {
            bytes if !self.in_startup() && bytes > self.nominal_window() => self.restart(bytes),
            bytes => self.threshold = bytes,
        }
        true
    }
}
