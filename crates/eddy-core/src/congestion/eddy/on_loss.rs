//! What losses and ECN marks do, and the deliveries that they are weighed against.

use std::time::Instant;

use super::loss::{Circumstances, LossClassifier, Signal};
use super::on_ack::MIN_WINDOW;
use super::policer::{LossyRound, Policer};
use super::recovery::Recovery;
use super::{Eddy, Phase};
use crate::congestion::controller::{Acked, Cause, Congestion};
use crate::congestion::cubic::Avoidance;

/// Congestion cuts the window to this part of the bandwidth-delay product, but no further than
/// Cubic would.
const KEEP: f64 = 0.93;
const MIN_KEEP: f64 = 0.7;
/// Without a known queue it keeps this part for a round. A queue that has always been full then
/// shows as a lower RTT.
const UNQUEUED_KEEP: f64 = 0.5;
/// Lost packets and lost ACKs would fill a small window until a timeout. So a path has up to so
/// many datagrams of headroom, in full from this much background loss.
const HEADROOM: f64 = 32.0;
const HEADROOM_LOSS: f64 = 0.005;

impl Eddy {
    /// RFC 9002 §7.6.2. The path may be another now, but its losses are the best guess.
    pub(super) fn start_over(&mut self) {
        let (losses, window) = (std::mem::take(&mut self.losses), MIN_WINDOW * self.datagram);
        *self = Self { losses, window, ..Self::new(self.datagram as u64) };
    }

    pub(super) fn on_loss_or_mark(&mut self, congestion: &Congestion) {
        if let Some(recovery) = self.recovery.as_mut().filter(|_| congestion.is_new_round) {
            recovery.undo = None;
        }
        if !self.in_recovery(congestion.sent) {
            let Some(signal) = self.classify(congestion) else { return };
            self.start_recovery(signal, congestion.now);
        }
        if let (Some(recovery), Phase::Probe | Phase::Compete) = (&mut self.recovery, &self.phase) {
            let surviving = recovery.on_lost(congestion.lost_bytes as f64);
            self.window = self.window.min(surviving * recovery.keep).max(self.datagram);
            if let Some(cubic) = &mut self.competition.cubic {
                cubic.limit_prior(surviving, self.datagram);
            }
        }
    }

    /// Returns whether the delivery belongs to the round of a recovery.
    pub(super) fn count_delivery(&mut self, acked: &Acked) -> bool {
        let bytes = acked.bytes as f64;
        self.policer.iter_mut().for_each(|policer| policer.on_delivered(bytes));
        if let Some(recovery) = &mut self.recovery {
            if acked.sent <= recovery.start {
                recovery.on_delivered(bytes, acked.now);
                return true;
            }
            if let Some(round) = recovery.take_round(acked.now, self.rtt) {
                self.adopt_level(&round);
            }
        }
        let packets = bytes / self.datagram;
        let (losses, circumstances) = self.classifier(acked.sent);
        losses.on_delivered(packets, &circumstances);
        let lossiness = (losses.likely_background() / HEADROOM_LOSS).min(1.0);
        self.headroom = lossiness * HEADROOM * self.datagram;
        false
    }

    /// The classifier, and what it needs to know of a packet that was `sent` then.
    fn classifier(&mut self, sent: Instant) -> (&mut LossClassifier, Circumstances<'_>) {
        let circumstances = Circumstances {
            delay: &self.delay,
            window: self.nominal_window() / self.datagram,
            in_startup: self.in_startup(),
            sent_in_startup: self.in_startup() || self.startup_end.is_some_and(|end| sent <= end),
            is_policed: self.is_policed(),
            is_competing: matches!(self.phase, Phase::Compete),
        };
        (&mut self.losses, circumstances)
    }

    fn classify(&mut self, congestion: &Congestion) -> Option<Signal> {
        if congestion.cause == Cause::Ecn {
            return Some(Signal::Queue);
        }
        let packets = congestion.lost_bytes as f64 / self.datagram;
        let (losses, circumstances) = self.classifier(congestion.sent);
        losses.on_lost(packets, &circumstances)
    }

    fn start_recovery(&mut self, signal: Signal, now: Instant) {
        let (window, lost) = (self.nominal_window(), self.losses.take_excess() * self.datagram);
        let keep = match signal {
            Signal::NoQueue if !self.is_policed() => UNQUEUED_KEEP,
            _ => (KEEP * (1.0 - self.delay.get() / self.rtt)).max(MIN_KEEP),
        };
        self.window = (window * keep).max(self.datagram);
        self.recovery = Some(match signal {
            Signal::Queue => Recovery::new(now, self.compete_after_overflow(window), keep, None),
            Signal::NoQueue => {
                if self.competition.cubic.take().is_some() {
                    self.increase.release();
                }
                self.enter(Phase::Probe);
                Recovery::new(now, window, keep, Some(lost))
            }
        });
    }

    /// Returns the window that Cubic decreases from. A drain under way does not count.
    fn compete_after_overflow(&mut self, window: f64) -> f64 {
        let window = match (&self.phase, &self.competition.cubic) {
            (Phase::Drain(drain), Some(_)) => window.max(drain.undrained_window),
            (Phase::Drain(drain), None) => {
                window.max(self.competition.first_window(drain.undrained_window, &self.delay))
            }
            _ => window,
        };
        let cubic = self.competition.cubic.get_or_insert_with(|| Box::new(Avoidance::new(window)));
        cubic.decrease(f64::INFINITY, self.datagram);
        self.competition.on_overflow();
        self.delay.on_overflow();
        self.policer.take_if(|policer| !policer.is_confirmed());
        self.increase.hold_after_overflow(self.losses.is_lossy(window / self.datagram), self.rtt);
        self.enter(Phase::Compete);
        window
    }

    /// Goes on at the rate that got through in a `round` of loss without a queue.
    fn adopt_level(&mut self, round: &LossyRound) {
        let policer = Policer::after(self.policer, round, &mut self.increase);
        (self.window, self.policer) = (policer.window().max(self.datagram), Some(policer));
        if policer.is_refuted() {
            self.policer = None;
            self.increase.release();
            self.losses.accept_background();
        }
    }
}
