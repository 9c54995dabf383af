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
/// `max_jump`, in bytes. It bounds the harm where one address stands for very different paths.
const MAX_JUMP: u64 = 32 << 20;
/// Whatever the controller makes of it, one byte lost for so many delivered is congestion.
const DELIVERED_PER_LOST: u64 = 3;

/// The phases of §3. Each method returns the next one, or `None` for normal congestion control.
#[derive(Debug)]
pub(super) enum Resume {
    /// Waits for the initial window to be acknowledged.
    Reconnaissance { saved: Arc<SavedPath>, acked: u64 },
    /// Paces out the `jump`.
    Unvalidated { jump: u64, start: Instant, pipe: Pipe },
    /// Waits for the packets that were sent until `end`.
    Validating { end: Instant, pipe: Pipe },
    /// Holds a small `window` until the packets that were sent until `end` have left the path.
    SafeRetreat { end: Instant, pipe_size: u64, window: u64 },
}

/// What has become of the packets since the jump, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pipe {
    /// PipeSize: those that were in flight before it, and those delivered since.
    size: u64,
    lost: u64,
}

impl Pipe {
    fn with(self, acked: &Acked) -> Self {
        Self { size: self.size + acked.bytes, ..self }
    }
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
            Self::Unvalidated { jump, start, pipe }
                if path.in_flight + path.datagram_size > jump
                    || path.now > start + rtt.smoothed() =>
            {
                Self::validate(pipe, path)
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
            Self::Unvalidated { start, pipe, .. } if acked.sent >= start => {
                Self::validate(pipe.with(acked), path)
            }
            Self::Unvalidated { jump, start, pipe } => {
                path.limit_window(jump);
                Some(Self::Unvalidated { jump, start, pipe: pipe.with(acked) })
            }
            Self::Validating { end, pipe } => {
                (acked.sent < end).then_some(Self::Validating { end, pipe: pipe.with(acked) })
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

    /// Takes the bytes `lost`, and whether the controller or an ECN mark says that it `is_congested`.
    pub(super) fn on_loss(
        mut self,
        lost: u64,
        is_congested: bool,
        path: &mut Sender<'_>,
    ) -> Option<Self> {
        match &mut self {
            Self::Reconnaissance { .. } if is_congested => return None,
            Self::Unvalidated { pipe, .. } | Self::Validating { pipe, .. } => {
                pipe.lost += lost;
                if is_congested || DELIVERED_PER_LOST * pipe.lost > pipe.size {
                    let (pipe_size, window) = (pipe.size, pipe.size / 2);
                    path.limit_window(window);
                    return Some(Self::SafeRetreat { end: path.now, pipe_size, window });
                }
            }
            Self::Reconnaissance { .. } | Self::SafeRetreat { .. } => {}
        }
        Some(self)
    }

    /// The window must not grow then.
    pub(super) fn is_retreating(&self) -> bool {
        matches!(self, Self::SafeRetreat { .. })
    }

    fn jump(saved: &SavedPath, rtt: &Rtt, path: &mut Sender<'_>) -> Option<Self> {
        let jump = (saved.window / 2).min(MAX_JUMP);
        let is_same_path = rtt.min() > saved.rtt / 2 && rtt.min() <= saved.rtt * MAX_RTT_GROWTH;
        let jumps = is_same_path
            && jump > path.controller.window()
            && path.controller.threshold().is_some_and(|threshold| jump <= threshold)
            && saved.claim(path.now)
            && path.controller.set_window(jump);
        let pipe = Pipe { size: path.in_flight, lost: 0 };
        jumps.then_some(Self::Unvalidated { jump, start: path.now, pipe })
    }

    /// Takes back the part of the jump that was not used.
    fn validate(pipe: Pipe, path: &mut Sender<'_>) -> Option<Self> {
        let proven = pipe.size.max(initial_window(path.datagram_size));
        path.limit_window(proven.max(path.in_flight));
        (path.in_flight > proven).then_some(Self::Validating { end: path.now, pipe })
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
