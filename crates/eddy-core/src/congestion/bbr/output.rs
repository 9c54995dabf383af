//! The window and the pacing rate that follow from the phase and the model (§5.6).

use std::time::Instant;

use super::filters::scale;
use super::model::Model;
use super::phase::Phase;
use crate::congestion::controller::{Acked, initial_window, window_rate};

/// §2.5.
const PACING_MARGIN: f64 = 0.99;

#[derive(Debug)]
pub(super) struct Output {
    pub(super) window: u64,
    /// Zero until the first acknowledgement.
    pub(super) pacing_rate: u64,
    /// The window before loss recovery or ProbeRTT.
    saved_window: u64,
    recovery_start: Option<Instant>,
    /// Whether the window was full in this round, and in the one before.
    filled: [bool; 2],
}

impl Output {
    pub(super) fn new(datagram_size: u64) -> Self {
        let window = initial_window(datagram_size);
        Self { window, pacing_rate: 0, saved_window: 0, recovery_start: None, filled: [false; 2] }
    }

    /// `wanted` is what would be in flight with one more datagram.
    pub(super) fn on_sent(&mut self, wanted: u64) {
        self.filled[0] |= wanted > self.window;
    }

    pub(super) fn next_round(&mut self) {
        self.filled = [false, self.filled[0]];
    }

    /// Whether the sender was held back by a window that had reached `bound`.
    pub(super) fn is_held_at(&self, bound: u64) -> bool {
        self.filled.contains(&true) && self.window >= bound
    }

    /// §5.6.4.4.
    pub(super) fn save_window(&mut self, phase: Phase) {
        let is_reduced = self.recovery_start.is_some() || phase == Phase::ProbeRtt;
        self.saved_window = self.window.max(if is_reduced { self.saved_window } else { 0 });
    }

    pub(super) fn restore_window(&mut self) {
        self.window = self.window.max(self.saved_window);
    }

    pub(super) fn enter_recovery(&mut self, phase: Phase, now: Instant) {
        self.save_window(phase);
        self.recovery_start = Some(now);
    }

    /// Recovery ends when a packet `sent` during it arrives (RFC 9002 §7.3.2).
    pub(super) fn check_recovery(&mut self, sent: Instant) {
        if self.recovery_start.take_if(|start| sent > *start).is_some() {
            self.restore_window();
        }
    }

    /// §5.6.2.
    pub(super) fn pace(&mut self, gain: f64, model: &Model) {
        self.pacing_rate = scale(model.bandwidth(), gain * PACING_MARGIN);
    }

    /// §5.6.2, §5.6.4.6. Until the path has been `filled`, the model may understate it, and so
    /// lowers neither figure.
    pub(super) fn update(&mut self, phase: Phase, model: &Model, acked: &Acked, filled: bool) {
        let earlier = match self.pacing_rate {
            0 => window_rate(self.window, &acked.rtt, Phase::Startup.pacing_gain()),
            rate => rate,
        };
        self.pace(phase.pacing_gain(), model);
        // Without a floor, one poor sample could space packets so widely that none corrects it.
        let floor =
            if filled { window_rate(model.datagram_size, &acked.rtt, 1.0) } else { earlier };
        self.pacing_rate = self.pacing_rate.max(floor);

        let (target, grown) =
            (phase.target_window(model, self.pacing_rate), self.window.saturating_add(acked.bytes));
        if filled || phase == Phase::ProbeRtt {
            self.window = grown.min(target);
        } else if self.window < target.max(2 * initial_window(model.datagram_size)) {
            self.window = grown;
        }
        self.window = self.window.min(phase.window_cap(model)).max(model.min_window());
    }
}
