//! Careful Resume (draft-ietf-tsvwg-careful-resume): a path starts with half of the window that an
//! earlier connection to the same address has used, and retreats if that congests it.
//!
//! It works with any controller that has a slow-start threshold and lets its window be set.

mod observing;
mod saved;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use crate::congestion::{Acked, Controller, initial_window};
use crate::rtt::Rtt;
pub(super) use observing::Observing;
pub(crate) use saved::{SavedPath, SavedPaths};

/// The saved window is of no use if the RTT has halved, or grown by more than this factor (§4.2.1).
const MAX_RTT_GROWTH: u32 = 10;

/// The phases of §3. Each method returns the next one, or `None` for normal congestion control.
#[derive(Debug)]
pub(super) enum Resume {
    /// Waits for the initial window to be acknowledged.
    Reconnaissance { saved: Arc<SavedPath>, acked: u64 },
    /// Paces out the `jump`.
    Unvalidated { jump: u64, start: Instant, pipe_size: u64 },
    /// Waits for the packets that were sent until `end`.
    Validating { end: Instant, pipe_size: u64 },
    /// Holds a small `window` until the packets that were sent until `end` have left the path.
    SafeRetreat { end: Instant, pipe_size: u64, window: u64 },
}

impl Resume {
    pub(super) fn new(saved: Arc<SavedPath>) -> Self {
        Self::Reconnaissance { saved, acked: 0 }
    }

    /// The jump is spread over a whole round trip.
    pub(super) fn max_pacing_rate(&self, rtt: &Rtt) -> u64 {
        let Self::Unvalidated { jump, .. } = *self else { return u64::MAX };
        (jump as f64 / rtt.smoothed().as_secs_f64()) as u64
    }

    /// Ends the Unvalidated Phase when its window is full or a round trip has passed.
    pub(super) fn before_sending(self, path: &mut Sender<'_>, rtt: &Rtt) -> Option<Self> {
        match self {
            Self::Unvalidated { jump, start, pipe_size }
                if path.in_flight + path.datagram_size > jump
                    || path.now > start + rtt.smoothed() =>
            {
                Self::validate(pipe_size, path)
            }
            _ => Some(self),
        }
    }

    /// The controller has seen `acked` already.
    pub(super) fn on_ack(self, acked: &Acked, path: &mut Sender<'_>) -> Option<Self> {
        match self {
            Self::Reconnaissance { saved, acked: earlier } => {
                let bytes = earlier + acked.bytes;
                match bytes < initial_window(path.datagram_size) || acked.app_limited {
                    true => Some(Self::Reconnaissance { saved, acked: bytes }),
                    false => Self::jump(&saved, &acked.rtt, path),
                }
            }
            Self::Unvalidated { start, pipe_size, .. } if acked.sent >= start => {
                Self::validate(pipe_size + acked.bytes, path)
            }
            Self::Unvalidated { jump, start, pipe_size } => {
                path.limit_window(jump);
                Some(Self::Unvalidated { jump, start, pipe_size: pipe_size + acked.bytes })
            }
            Self::Validating { end, pipe_size } => {
                let pipe_size = pipe_size + acked.bytes;
                (acked.sent < end).then_some(Self::Validating { end, pipe_size })
            }
            Self::SafeRetreat { end, pipe_size, window } => {
                let pipe_size = pipe_size + acked.bytes;
                path.limit_window(window);
                if acked.sent >= end {
                    path.controller.set_threshold(pipe_size / 2);
                }
                (acked.sent < end).then_some(Self::SafeRetreat { end, pipe_size, window })
            }
        }
    }

    /// The controller has taken a loss or an ECN mark for congestion.
    pub(super) fn on_congestion(self, path: &mut Sender<'_>) -> Option<Self> {
        match self {
            Self::Reconnaissance { .. } => None,
            Self::Unvalidated { pipe_size, .. } | Self::Validating { pipe_size, .. } => {
                let window = pipe_size / 2;
                path.limit_window(window);
                Some(Self::SafeRetreat { end: path.now, pipe_size, window })
            }
            Self::SafeRetreat { .. } => Some(self),
        }
    }

    fn jump(saved: &SavedPath, rtt: &Rtt, path: &mut Sender<'_>) -> Option<Self> {
        let jump = saved.window / 2;
        let is_same_path = rtt.min() > saved.rtt / 2 && rtt.min() <= saved.rtt * MAX_RTT_GROWTH;
        let jumps = is_same_path
            && jump > path.controller.window()
            && path.controller.threshold().is_some_and(|threshold| jump <= threshold)
            && saved.claim(path.now)
            && path.controller.set_window(jump);
        jumps.then_some(Self::Unvalidated { jump, start: path.now, pipe_size: path.in_flight })
    }

    /// Takes back the part of the jump that was not used.
    fn validate(pipe_size: u64, path: &mut Sender<'_>) -> Option<Self> {
        let proven = pipe_size.max(initial_window(path.datagram_size));
        path.limit_window(proven.max(path.in_flight));
        (path.in_flight > proven).then_some(Self::Validating { end: path.now, pipe_size })
    }
}

/// What Careful Resume reads and changes of a path.
pub(super) struct Sender<'a> {
    pub(super) controller: &'a mut dyn Controller,
    pub(super) datagram_size: u64,
    pub(super) in_flight: u64,
    pub(super) now: Instant,
}

impl Sender<'_> {
    fn limit_window(&mut self, window: u64) {
        if self.controller.window() > window {
            self.controller.set_window(window);
        }
    }
}
