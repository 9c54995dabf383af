//! The settings that the study compares.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use eddy_core::congestion::Algorithm;
use eddy_core::multipath::{Numbering, Policy};
use eddy_core::{Horizon, RangeOrder, TransportConfig};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Variant {
    /// Like the paper's picoquic.
    Paper(Numbering, Algorithm, Receiver),
    /// Like the paper's PQUIC: a space for each path, Cubic, round robin, no ACK_FREQUENCY.
    RoundRobin,
    /// Eddy as it comes.
    Defaults,
    /// The same on only one of the paths.
    Alone(usize),
}

/// How the client acknowledges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Receiver {
    pub(super) mode: Mode,
    pub(super) ranges: u16,
    /// In packets. Without one, it is a second.
    pub(super) horizon: Option<u64>,
    pub(super) ack_frequency: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    /// The newest ranges, on one path.
    Original,
    /// The newest ranges, on every path. It tells apart the two halves of `Fixed`.
    Duplicated,
    /// The oldest ranges, on every path.
    Fixed,
}

impl Receiver {
    pub(super) const fn new(mode: Mode) -> Self {
        Self { mode, ranges: 33, horizon: None, ack_frequency: true }
    }
}

impl Variant {
    /// The settings of both ends.
    pub(super) fn config(self) -> TransportConfig {
        let (numbering, algorithm, receiver, scheduler) = match self {
            Self::Paper(numbering, cc, receiver) => {
                (numbering, cc, receiver, Policy::FirstAvailable)
            }
            Self::RoundRobin => {
                let receiver = Receiver { ack_frequency: false, ..Receiver::new(Mode::Original) };
                (Numbering::PerPath, Algorithm::Cubic, receiver, Policy::RoundRobin)
            }
            Self::Defaults | Self::Alone(_) => return TransportConfig::default(),
        };
        let mut config = TransportConfig::default();
        config.stream_window.initial = 2_000_000;
        (config.congestion, config.ack_frequency) = (Arc::new(algorithm), receiver.ack_frequency);
        (config.multipath.numbering, config.multipath.scheduler) = (numbering, Arc::new(scheduler));
        let acks = &mut config.acks;
        (acks.max_ranges, acks.duplicate) = (receiver.ranges, receiver.mode != Mode::Original);
        acks.order =
            if receiver.mode == Mode::Fixed { RangeOrder::Oldest } else { RangeOrder::Newest };
        acks.horizon = receiver.horizon.map_or(acks.horizon, Horizon::Packets);
        if !receiver.ack_frequency {
            acks.max_delay = Duration::from_millis(1);
        }
        config
    }

    pub(super) fn mode(self) -> Option<Mode> {
        match self {
            Self::Paper(.., receiver) => Some(receiver.mode),
            _ => None,
        }
    }

    /// The number of its line's colour and dashes, in every figure and under every mode.
    pub(super) fn style(self) -> usize {
        let Self::Paper(numbering, algorithm, receiver) = self else { return 6 };
        let (is_shared, is_bbr) =
            (usize::from(numbering == Numbering::Shared), usize::from(algorithm == Algorithm::Bbr));
        match receiver {
            Receiver { ack_frequency: false, .. } => 4 + is_shared,
            Receiver { horizon: Some(..=128), .. } => 10 + is_bbr,
            Receiver { horizon: Some(_), .. } => 12 + is_bbr,
            Receiver { ranges: ..=32, .. } => 8 + is_bbr,
            Receiver { ranges: 34.., .. } => 14 + is_bbr,
            _ => 2 * is_shared + is_bbr,
        }
    }

    /// The same with another `mode`.
    pub(super) fn in_mode(self, mode: Mode) -> Self {
        match self {
            Self::Paper(numbering, cc, receiver) => {
                Self::Paper(numbering, cc, Receiver { mode, ..receiver })
            }
            other => other,
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (numbering, algorithm, receiver) = match *self {
            Self::Paper(numbering, algorithm, receiver) => (numbering, algorithm, receiver),
            Self::RoundRobin => return f.write_str("MPNS cubic round-robin no-AF"),
            Self::Defaults => return f.write_str("defaults"),
            Self::Alone(path) => return write!(f, "path {path} alone"),
        };
        let design = if numbering == Numbering::Shared { "SPNS" } else { "MPNS" };
        let mode = match receiver.mode {
            Mode::Original => "original",
            Mode::Duplicated => "duplicated",
            Mode::Fixed => "fixed",
        };
        write!(f, "{design} {algorithm} {mode}")?;
        match receiver {
            Receiver { horizon: Some(packets), .. } => write!(f, " AH{packets}"),
            Receiver { ack_frequency: false, .. } => f.write_str(" no-AF"),
            Receiver { ranges: 33, .. } => Ok(()),
            Receiver { ranges, .. } => write!(f, " AR{ranges}"),
        }
    }
}
