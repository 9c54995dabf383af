//! When a packet counts as lost, and when losses count as an outage (RFC 9002 §6.1, §7.6).

use std::time::{Duration, Instant};

use super::log::SentPacket;
use crate::rtt::{GRANULARITY, Rtt};
use crate::types::MIN_DATAGRAM;

const MAX_PACKET_THRESHOLD: u64 = 1024;

/// How much reordering is tolerated. It grows when a packet declared lost arrives after all.
#[derive(Debug)]
pub(super) struct Thresholds {
    packets: u64,
    /// In eighths of the round-trip time.
    time: u32,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { packets: 3, time: 9 }
    }
}

impl Thresholds {
    pub(super) fn packets(&self) -> u64 {
        self.packets
    }

    pub(super) fn delay(&self, rtt: &Rtt) -> Duration {
        (rtt.smoothed().max(rtt.latest()) * self.time / 8).max(GRANULARITY)
    }

    /// A packet was wrongly declared lost after `overtaken_by` later ones had arrived.
    pub(super) fn tolerate(&mut self, overtaken_by: u64) {
        if overtaken_by < self.packets || self.packets == MAX_PACKET_THRESHOLD {
            self.time = (self.time + 1).min(16);
        }
        self.packets = self.packets.max(overtaken_by + 1).min(MAX_PACKET_THRESHOLD);
    }
}

/// The packets found lost in one pass, oldest first.
#[derive(Default)]
pub(super) struct LossRun {
    pub(super) packets: u64,
    pub(super) bytes: u64,
    pub(super) newest: Option<Instant>,
    pub(super) newest_large: Option<Instant>,
    /// The longest time in which nothing got through.
    pub(super) longest_outage: Duration,
    outage_start: Option<Instant>,
}

impl LossRun {
    pub(super) fn add(&mut self, packet: &SentPacket, first_rtt_sample: Option<Instant>) {
        self.packets += 1;
        self.bytes += u64::from(packet.size);
        self.newest = Some(packet.time);
        if usize::from(packet.size) > MIN_DATAGRAM {
            self.newest_large = Some(packet.time);
        }
        if first_rtt_sample.is_some_and(|sample| sample < packet.time) {
            let start = *self.outage_start.get_or_insert(packet.time);
            self.longest_outage = self.longest_outage.max(packet.time - start);
        }
    }

    /// A packet in between was acknowledged.
    pub(super) fn interrupt(&mut self) {
        self.outage_start = None;
    }
}
