//! Recovery's variables, for an extension.

use std::time::{Duration, Instant};

use super::{ProbeRules, Recovery};
use crate::rtt::Rtt;
use crate::types::Epoch;

/// The variables of RFC 9002 §A.3 and §B.2, for one path and one packet number space.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct RecoveryState {
    pub rtt: Rtt,
    pub first_rtt_sample: Option<Instant>,
    pub max_ack_delay: Duration,
    pub loss_detection_timer: Option<Instant>,
    pub pto_count: u32,
    pub last_ack_eliciting_packet: Option<Instant>,
    pub loss_time: Option<Instant>,
    pub max_datagram_size: usize,
    pub ecn_ce_count: u64,
    pub bytes_in_flight: u64,
    pub congestion_window: u64,
    pub congestion_recovery_start: Option<Instant>,
    pub ssthresh: Option<u64>,
}

impl Recovery {
    pub(crate) fn inspect(&self, epoch: Epoch, rules: ProbeRules) -> RecoveryState {
        let timer = self.loss_time().or_else(|| self.probe_time(rules));
        RecoveryState {
            rtt: self.rtt,
            first_rtt_sample: self.first_sample,
            max_ack_delay: self.peer_max_ack_delay,
            loss_detection_timer: timer.map(|(time, _)| time),
            pto_count: self.backoff,
            last_ack_eliciting_packet: self.logs[epoch].last_eliciting,
            loss_time: self.loss_times[epoch],
            max_datagram_size: self.mtu(),
            // Only 1-RTT packets are marked.
            ecn_ce_count: if epoch == Epoch::Data { self.counts.ce_marked } else { 0 },
            bytes_in_flight: self.throttle.in_flight(),
            congestion_window: self.throttle.window(),
            congestion_recovery_start: self.throttle.round_start(),
            ssthresh: self.throttle.threshold(),
        }
    }
}
