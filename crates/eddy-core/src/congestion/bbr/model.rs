//! What BBR believes about the path: its bandwidth, its delay, and how much it can hold (§5.5).

use std::time::{Duration, Instant};

use super::filters::{Aggregation, MaxBandwidth, MinRtt, Round, scale, volume};
use super::sampler::Sample;
use crate::congestion::controller::{Acked, initial_window};

// §2.8.
const LOSS_THRESHOLD: f64 = 0.02;
const BETA: f64 = 0.7;
const HEADROOM: f64 = 0.15;
const MIN_WINDOW_DATAGRAMS: u64 = 4;
/// §5.3.1.3. Each report of losses counts as one range.
const STARTUP_LOSS_RANGES: u32 = 6;
/// §5.6.3.
const QUANTUM_TIME: Duration = Duration::from_millis(1);
const MAX_QUANTUM: u64 = 65_536;
/// §5.5.8.1, which fits a QUIC stack that also segments and reassembles in batches.
const OFFLOAD_QUANTA: u64 = 3;

pub(super) const UNBOUNDED: u64 = u64::MAX;

/// What congestion has shown to be too much (§2.9).
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    /// Set when a probe goes too far, and raised by later probes.
    pub(super) long_term_flight: u64,
    /// These two follow congestion between probes, and each probe lifts them.
    pub(super) short_term_flight: u64,
    short_term_rate: u64,
}

impl Bounds {
    pub(super) fn lift_short_term(&mut self) {
        (self.short_term_flight, self.short_term_rate) = (UNBOUNDED, UNBOUNDED);
    }

    /// §5.5.11.2.
    pub(super) fn restore(&mut self, earlier: Self) {
        self.long_term_flight = self.long_term_flight.max(earlier.long_term_flight);
        self.short_term_flight = self.short_term_flight.max(earlier.short_term_flight);
        self.short_term_rate = self.short_term_rate.max(earlier.short_term_rate);
    }
}

/// What was seen in one round, which begins anew at its first congestion (§5.5.10.3).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Signals {
    rate: u64,
    pub(super) delivered: u64,
    losses: u32,
    marked: bool,
}

impl Signals {
    fn is_congested(&self) -> bool {
        self.losses > 0 || self.marked
    }

    /// §5.3.1.3. A CE mark needs no filtering: unlike a loss, it is never an accident.
    pub(super) fn ends_startup(&self, last: &Sample) -> bool {
        self.marked || self.losses >= STARTUP_LOSS_RANGES && is_too_lossy(last)
    }
}

#[derive(Debug)]
pub(super) struct Model {
    pub(super) datagram_size: u64,
    pub(super) max_bandwidth: MaxBandwidth,
    pub(super) min_rtt: MinRtt,
    pub(super) aggregation: Aggregation,
    pub(super) bounds: Bounds,
    signals: Signals,
    signal_round: Round,
}

impl Model {
    pub(super) fn new(datagram_size: u64, now: Instant) -> Self {
        Self {
            datagram_size,
            max_bandwidth: MaxBandwidth::default(),
            min_rtt: MinRtt::new(now),
            aggregation: Aggregation::new(now),
            bounds: Bounds {
                long_term_flight: UNBOUNDED,
                short_term_flight: UNBOUNDED,
                short_term_rate: UNBOUNDED,
            },
            signals: Signals::default(),
            signal_round: Round::default(),
        }
    }

    /// Bytes per second.
    pub(super) fn bandwidth(&self) -> u64 {
        self.max_bandwidth.get().min(self.bounds.short_term_rate)
    }

    /// What fills the path at `rate` without a queue (§5.6.4.2).
    pub(super) fn pipe_at(&self, rate: u64) -> u64 {
        self.min_rtt.get().map_or(initial_window(self.datagram_size), |rtt| volume(rate, rtt))
    }

    /// The bandwidth-delay product.
    pub(super) fn pipe(&self) -> u64 {
        self.pipe_at(self.bandwidth())
    }

    pub(super) fn min_window(&self) -> u64 {
        MIN_WINDOW_DATAGRAMS * self.datagram_size
    }

    /// Raises `flight` to what keeps batching hosts busy (§5.6.4.2).
    pub(super) fn quantize(&self, flight: u64, pacing_rate: u64) -> u64 {
        let quantum = volume(pacing_rate, QUANTUM_TIME).min(MAX_QUANTUM);
        flight.max(OFFLOAD_QUANTA * quantum.max(2 * self.datagram_size))
    }

    /// The long-term bound, less some room for other flows (§5.3.3.9).
    pub(super) fn flight_with_headroom(&self) -> u64 {
        match self.bounds.long_term_flight {
            UNBOUNDED => UNBOUNDED,
            bound => {
                let headroom = scale(bound, HEADROOM).max(self.datagram_size);
                bound.saturating_sub(headroom).max(self.min_window())
            }
        }
    }

    /// §5.5.10.2.
    pub(super) fn note_congestion(&mut self, sample: &Sample, is_mark: bool) {
        if !self.signals.is_congested() {
            self.signal_round.restart(sample.total_delivered());
        }
        self.signals.marked |= is_mark;
        self.signals.losses = self.signals.losses.saturating_add(u32::from(!is_mark));
    }

    pub(super) fn reset_signals(&mut self) {
        self.signals = Signals::default();
    }

    pub(super) fn forget_losses(&mut self) {
        self.signals.losses = 0;
    }

    /// Returns the signals of the round that this sample ends, if it ends one (§5.5.10.3).
    pub(super) fn on_sample(&mut self, sample: &Sample) -> Option<Signals> {
        self.max_bandwidth.update(sample);
        self.signals.rate = self.signals.rate.max(sample.rate);
        self.signals.delivered = self.signals.delivered.max(sample.delivered);
        self.signal_round.update(sample);
        let next = Signals { rate: sample.rate, delivered: sample.delivered, ..Signals::default() };
        self.signal_round.is_new.then(|| std::mem::replace(&mut self.signals, next))
    }

    /// After a congested round, falls back towards what that round delivered (§5.5.10.3).
    pub(super) fn adapt_short_term(&mut self, round: &Signals, window: u64) {
        if round.is_congested() {
            let lower = |bound: &mut u64, initial: u64, latest: u64| {
                let from = if *bound == UNBOUNDED { initial } else { *bound };
                *bound = scale(from, BETA).max(latest);
            };
            lower(&mut self.bounds.short_term_rate, self.max_bandwidth.get(), round.rate);
            lower(&mut self.bounds.short_term_flight, window, round.delivered);
        }
    }

    /// A probe has found that `flight` is too much (§5.5.10.2).
    pub(super) fn cap_long_term(&mut self, flight: u64, window: u64) {
        self.bounds.long_term_flight = flight.max(scale(self.pipe().min(window), BETA));
    }

    pub(super) fn update_aggregation(&mut self, acked: &Acked, window: u64) {
        self.aggregation.update(acked.now, acked.bytes, self.bandwidth(), window);
    }
}

/// §5.5.10.2.
pub(super) fn is_too_lossy(sample: &Sample) -> bool {
    sample.lost > scale(sample.in_flight, LOSS_THRESHOLD)
}

/// What was in flight when the `newly_lost` bytes took losses over the threshold (§5.5.10.2).
pub(super) fn flight_at_threshold(sample: &Sample, newly_lost: u64) -> u64 {
    let flight_before = sample.in_flight.saturating_sub(newly_lost);
    let lost_before = sample.lost.saturating_sub(newly_lost);
    let tolerated = scale(flight_before, LOSS_THRESHOLD).saturating_sub(lost_before);
    flight_before + scale(tolerated, 1.0 / (1.0 - LOSS_THRESHOLD))
}
