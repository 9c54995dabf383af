//! Moves between the phases as acknowledgements and losses arrive (§5.2, §5.3).

use std::time::{Duration, Instant};

use super::filters::{FullPipeEstimator, Round};
use super::model::{Bounds, Model, Signals, flight_at_threshold, is_too_lossy};
use super::output::Output;
use super::phase::Phase;
use super::probe::{ProbeUpSlope, ProbeWait};
use super::sampler::Sample;
use crate::congestion::controller::{Acked, Cause, Congestion};

/// §5.3.2.
const MAX_DRAIN_ROUNDS: u64 = 3;
/// §2.16.2.
const PROBE_RTT_DURATION: Duration = Duration::from_millis(200);

/// How the last probe for bandwidth ended (§5.3.3.6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Fine,
    TooHigh,
    /// It stopped where the one before had gone too high.
    Cautious,
}

/// What to go back to if a round of losses proves spurious (§5.5.11).
#[derive(Clone, Copy, Debug)]
struct Undo {
    bounds: Bounds,
    /// The phase that the losses cut short.
    phase: Option<Phase>,
}

#[derive(Debug)]
pub(super) struct Machine {
    pub(super) phase: Phase,
    pub(super) model: Model,
    pub(super) output: Output,
    /// The time and the bytes delivered, as of the event being handled.
    now: Instant,
    delivered: u64,
    round: Round,
    rounds_in_phase: u64,
    plateau: FullPipeEstimator,
    /// Whether Startup has found the path's limit.
    filled: bool,
    pause: ProbeWait,
    growth: ProbeUpSlope,
    outcome: Outcome,
    /// Whether congestion is now a probe's doing, and has not been answered yet.
    blames_probe: bool,
    /// Whether this round still acknowledges what was sent before slowing down.
    stopping: bool,
    /// When ProbeRTT may end, once the flight has shrunk.
    probe_rtt_end: Option<Instant>,
    was_idle: bool,
    undo: Option<Undo>,
}

impl Machine {
    /// §5.2.1.
    pub(super) fn new(datagram_size: u64, now: Instant) -> Self {
        Self {
            phase: Phase::Startup,
            model: Model::new(datagram_size, now),
            output: Output::new(datagram_size),
            now,
            delivered: 0,
            round: Round::default(),
            rounds_in_phase: 0,
            plateau: FullPipeEstimator::default(),
            filled: false,
            pause: ProbeWait::new(now),
            growth: ProbeUpSlope::default(),
            outcome: Outcome::Fine,
            blames_probe: false,
            stopping: false,
            probe_rtt_end: None,
            was_idle: false,
            undo: None,
        }
    }

    /// §5.3.3.9, §5.3.4.3.
    fn enter(&mut self, phase: Phase) {
        match phase {
            Phase::Startup | Phase::Drain | Phase::Cruise => {}
            Phase::Down => {
                self.model.reset_signals();
                self.pause.begin(self.now, self.delivered);
            }
            Phase::Refill => {
                self.model.bounds.lift_short_term();
                self.outcome =
                    if self.outcome == Outcome::TooHigh { Outcome::TooHigh } else { Outcome::Fine };
            }
            Phase::Up => {
                (self.growth, self.blames_probe) = (ProbeUpSlope::default(), true);
                self.growth.steepen(self.output.window, self.model.datagram_size);
            }
            Phase::ProbeRtt => {
                self.output.save_window(self.phase);
                self.probe_rtt_end = None;
            }
        }
        if !matches!(phase, Phase::Startup | Phase::Drain | Phase::Cruise) {
            self.stopping = !phase.seeks_bandwidth();
            self.round.restart(self.delivered);
        }
        (self.phase, self.rounds_in_phase) = (phase, 0);
    }

    /// §5.2.3.
    pub(super) fn on_ack(&mut self, acked: &Acked, sample: &Sample) {
        (self.now, self.delivered) = (acked.now, sample.total_delivered());
        self.output.check_recovery(acked.sent);
        self.count_round(sample);
        let ended = self.model.on_sample(sample);
        if let Some(signals) = ended.filter(|_| !self.phase.seeks_bandwidth()) {
            self.model.adapt_short_term(&signals, self.output.window);
        }
        self.model.update_aggregation(acked, self.output.window);
        if self.phase == Phase::Startup {
            self.check_startup(ended, sample);
        }
        if self.phase == Phase::Drain
            && (self.has_no_queue(acked, self.model.bandwidth())
                || self.rounds_in_phase > MAX_DRAIN_ROUNDS)
        {
            self.enter(Phase::Down);
        } else if self.filled {
            self.cycle(acked, sample);
        }
        self.check_min_rtt(acked);
        self.output.update(self.phase, &self.model, acked, self.filled);
    }

    fn count_round(&mut self, sample: &Sample) {
        self.round.update(sample);
        if self.round.is_new {
            self.rounds_in_phase += 1;
            self.pause.next_round();
            self.output.next_round();
            self.model.aggregation.next_round(!self.filled);
            self.plateau.update(sample);
        }
    }

    /// §5.3.1.2, §5.3.1.3.
    fn check_startup(&mut self, ended: Option<Signals>, sample: &Sample) {
        if let Some(signals) = ended.filter(|signals| signals.ends_startup(sample)) {
            self.model.bounds.long_term_flight = self.model.pipe().max(signals.delivered);
            self.cut_short(Phase::Drain);
        } else if self.plateau.is_reached() {
            self.enter(Phase::Drain);
        }
        self.filled = self.phase == Phase::Drain;
    }

    /// Leaves the phase because of congestion.
    fn cut_short(&mut self, next: Phase) {
        self.undo.iter_mut().for_each(|undo| undo.phase = Some(self.phase));
        self.enter(next);
    }

    fn has_no_queue(&self, acked: &Acked, rate: u64) -> bool {
        acked.in_flight <= self.model.quantize(self.model.pipe_at(rate), self.output.pacing_rate)
    }

    /// §5.3.3.9.
    fn cycle(&mut self, acked: &Acked, sample: &Sample) {
        if self.round.is_new && std::mem::take(&mut self.stopping) {
            self.blames_probe = false;
            if self.phase.is_in_cycle() && !sample.app_limited {
                self.model.max_bandwidth.advance();
            }
            if self.phase.is_in_cycle() && self.outcome == Outcome::Cautious {
                return self.enter(Phase::Refill);
            }
        }
        if !is_too_lossy(sample) {
            self.raise_long_term(acked, sample);
        }
        let datagrams = self.model.pipe().min(self.output.window) / self.model.datagram_size;
        match self.phase {
            Phase::Down | Phase::Cruise if self.pause.is_over(self.now, datagrams) => {
                self.enter(Phase::Refill);
            }
            Phase::Down
                if acked.in_flight <= self.model.flight_with_headroom()
                    && self.has_no_queue(acked, self.model.max_bandwidth.get()) =>
            {
                self.enter(Phase::Cruise);
            }
            Phase::Refill if self.round.is_new => {
                self.plateau = FullPipeEstimator::above(sample.rate);
                self.enter(Phase::Up);
            }
            Phase::Up => self.check_probe(acked, sample),
            _ => {}
        }
    }

    fn raise_long_term(&mut self, acked: &Acked, sample: &Sample) {
        let (size, bound) = (self.model.datagram_size, &mut self.model.bounds.long_term_flight);
        *bound = sample.in_flight.max(*bound);
        if self.phase == Phase::Up && self.output.is_held_at(*bound) {
            *bound = bound.saturating_add(self.growth.on_ack(acked.bytes) * size);
            if self.round.is_new {
                self.growth.steepen(self.output.window, size);
            }
        }
    }

    /// §5.3.3.7.
    fn check_probe(&mut self, acked: &Acked, sample: &Sample) {
        let bound = self.model.bounds.long_term_flight;
        // The flight before this ACK, which only ever comes within a datagram of the window.
        let reached_bound = acked.in_flight + acked.bytes + self.model.datagram_size > bound;
        if self.outcome == Outcome::TooHigh && reached_bound {
            self.outcome = Outcome::Cautious;
            self.enter(Phase::Down);
        } else if self.output.is_held_at(bound) {
            self.plateau = FullPipeEstimator::above(sample.rate);
        } else if self.plateau.is_reached() {
            self.outcome = Outcome::Fine;
            self.enter(Phase::Down);
        }
    }

    /// §5.3.4.3.
    fn check_min_rtt(&mut self, acked: &Acked) {
        let rtt = self.now.saturating_duration_since(acked.sent);
        let is_due = self.model.min_rtt.update(rtt, self.now);
        // A pause in sending has emptied the queue just as well.
        if !std::mem::take(&mut self.was_idle) && is_due && self.phase != Phase::ProbeRtt {
            self.enter(Phase::ProbeRtt);
        }
        if self.phase != Phase::ProbeRtt {
            return;
        }
        let target = self.phase.target_window(&self.model, self.output.pacing_rate);
        if self.probe_rtt_end.is_none() && acked.in_flight <= target {
            (self.probe_rtt_end, self.rounds_in_phase) = (Some(self.now + PROBE_RTT_DURATION), 0);
            self.round.restart(self.delivered);
        } else if self.rounds_in_phase > 0 {
            self.try_leave_probe_rtt();
        }
    }

    /// §5.3.4.4.
    fn try_leave_probe_rtt(&mut self) {
        if self.probe_rtt_end.is_some_and(|end| self.now > end) {
            self.model.min_rtt.on_probed(self.now);
            self.model.bounds.lift_short_term();
            self.output.restore_window();
            if self.filled {
                self.enter(Phase::Down);
            }
            self.enter(if self.filled { Phase::Cruise } else { Phase::Startup });
        }
    }

    /// §5.4.1.
    pub(super) fn on_restart(&mut self, now: Instant) {
        (self.now, self.was_idle) = (now, true);
        self.model.aggregation.restart(now);
        if self.phase.is_in_cycle() {
            self.output.pace(1.0, &self.model);
        } else if self.phase == Phase::ProbeRtt {
            self.try_leave_probe_rtt();
        }
    }

    /// §5.5.10. A CE mark counts as a loss above the threshold (§3.7).
    pub(super) fn on_congestion(&mut self, congestion: &Congestion, sample: &Sample) {
        let (is_mark, is_outage) =
            (congestion.cause == Cause::Ecn, congestion.cause == Cause::PersistentLoss);
        self.now = congestion.now;
        if congestion.is_new_round {
            self.undo = Some(Undo { bounds: self.model.bounds, phase: None });
        }
        if congestion.is_new_round || is_outage {
            self.output.enter_recovery(self.phase, self.now);
        }
        self.model.note_congestion(sample, is_mark);
        if self.blames_probe && (is_mark || is_too_lossy(sample)) {
            (self.blames_probe, self.outcome) = (false, Outcome::TooHigh);
            if !sample.app_limited {
                let flight = flight_at_threshold(sample, congestion.lost_bytes);
                self.model.cap_long_term(flight, self.output.window);
            }
            if self.phase == Phase::Up {
                self.cut_short(Phase::Down);
            }
        }
        // What a retransmission timeout is to TCP (§5.6.4.4).
        if is_outage {
            self.output.window = self.model.min_window();
        }
    }

    /// §5.5.11.2.
    pub(super) fn on_spurious_loss(&mut self) {
        let Some(undo) = self.undo.take() else { return };
        self.output.restore_window();
        self.model.forget_losses();
        self.model.bounds.restore(undo.bounds);
        self.plateau = FullPipeEstimator::default();
        self.filled &= undo.phase != Some(Phase::Startup);
        match (undo.phase, self.phase) {
            (None, _) | (_, Phase::ProbeRtt) | (Some(Phase::Up), Phase::Up) => {}
            (Some(Phase::Startup), _) => self.enter(Phase::Startup),
            (Some(_), _) => self.enter(Phase::Refill),
        }
    }
}
