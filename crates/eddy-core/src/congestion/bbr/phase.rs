//! BBR's states, and how hard each one sends (§5.6.1).

use super::filters::scale;
use super::model::{Model, UNBOUNDED};

/// `Down`, `Cruise`, `Refill` and `Up` make the cycle that the draft calls ProbeBW.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Doubles the rate each round until the path is full.
    Startup,
    /// Empties the queue that this has built.
    Drain,
    /// Empties the queue that a probe has built.
    Down,
    /// Sends at the path's rate.
    Cruise,
    /// Fills the path for a round, so that the probe starts from a full one.
    Refill,
    /// Sends faster, to see whether more gets through.
    Up,
    /// Halves the flight, to see the round-trip time without a queue.
    ProbeRtt,
}

impl Phase {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Startup => "startup",
            Self::Drain => "drain",
            Self::Down => "probe_bw_down",
            Self::Cruise => "probe_bw_cruise",
            Self::Refill => "probe_bw_refill",
            Self::Up => "probe_bw_up",
            Self::ProbeRtt => "probe_rtt",
        }
    }

    pub(super) fn pacing_gain(self) -> f64 {
        match self {
            Self::Startup => 2.77,
            Self::Drain => 0.5,
            Self::Down => 0.9,
            Self::Cruise | Self::Refill | Self::ProbeRtt => 1.0,
            Self::Up => 1.25,
        }
    }

    pub(super) fn is_in_cycle(self) -> bool {
        matches!(self, Self::Down | Self::Cruise | Self::Refill | Self::Up)
    }

    pub(super) fn seeks_bandwidth(self) -> bool {
        matches!(self, Self::Startup | Self::Refill | Self::Up)
    }

    /// The window that the path calls for (§5.6.4.2, §5.6.4.5).
    pub(super) fn target_window(self, model: &Model, pacing_rate: u64) -> u64 {
        let pipes = |gain| {
            let flight = scale(model.pipe(), gain).saturating_add(model.aggregation.get());
            model.quantize(flight, pacing_rate)
        };
        match self {
            Self::ProbeRtt => (model.pipe() / 2).max(model.min_window()),
            Self::Up => pipes(2.25).saturating_add(2 * model.datagram_size),
            _ => pipes(2.0),
        }
    }

    /// The window that recent congestion allows (§5.6.4.7).
    pub(super) fn window_cap(self, model: &Model) -> u64 {
        let long_term = match self {
            Self::Startup | Self::Drain => UNBOUNDED,
            Self::Down | Self::Refill | Self::Up => model.bounds.long_term_flight,
            Self::Cruise | Self::ProbeRtt => model.flight_with_headroom(),
        };
        long_term.min(model.bounds.short_term_flight)
    }
}
