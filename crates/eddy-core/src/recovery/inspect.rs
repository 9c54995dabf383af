//! Recovery's variables, for an extension.

use super::{ProbeRules, Recovery};
use crate::extension::RecoveryState;
use crate::types::Epoch;

impl Recovery {
    pub(crate) fn inspect(&self, epoch: Epoch, rules: ProbeRules) -> RecoveryState {
        let timer = self.losses.deadline().or_else(|| self.probe_time(rules));
        RecoveryState {
            rtt: self.rtt,
            first_rtt_sample: self.first_sample,
            max_ack_delay: self.peer_max_ack_delay,
            loss_detection_timer: timer.map(|(time, _)| time),
            pto_count: self.probing.backoff,
            last_ack_eliciting_packet: self.logs[epoch].last_eliciting,
            loss_time: self.losses.times[epoch],
            max_datagram_size: self.mtu(),
            // Only 1-RTT packets are marked.
            ecn_ce_count: if epoch == Epoch::Data { self.counts.ce_marked } else { 0 },
            bytes_in_flight: self.send_gate.in_flight(),
            congestion_window: self.send_gate.window(),
            congestion_recovery_start: self.send_gate.round_start(),
            ssthresh: self.send_gate.threshold(),
        }
    }
}
