//! When a packet counts as lost, and when losses count as an outage (RFC 9002 §6.1, §7.6).

use std::time::{Duration, Instant};

use super::log::{SentPacket, SentPackets};
use super::thresholds::Thresholds;
use crate::rtt::Rtt;
use crate::types::{Epoch, MIN_DATAGRAM, PerEpoch};

#[derive(Default)]
pub(super) struct LossDetector {
    pub(super) thresholds: Thresholds,
    /// When the oldest packet that has been overtaken will count as lost.
    pub(super) times: PerEpoch<Option<Instant>>,
}

impl LossDetector {
    /// The oldest packet in flight, if it is lost. The caller removes it from the `log`.
    #[inline]
    pub(super) fn next(
        &mut self,
        epoch: Epoch,
        log: &mut SentPackets,
        rtt: &Rtt,
        run: &mut LossRun,
        now: Instant,
    ) -> Option<SentPacket> {
        let was_waiting = self.times[epoch].take().is_some();
        if was_waiting && let Some(late) = log.oldest().filter(|oldest| oldest.acked) {
            self.thresholds.on_reordering(late.overtaken_by, now);
        }
        self.thresholds.decay(rtt, now);
        if log.pop_acked() {
            run.interrupt();
        }
        let oldest = log.oldest().filter(|oldest| oldest.overtaken_by > 0)?;
        let lost_at = oldest.packet.time + self.thresholds.delay(rtt);
        if oldest.overtaken_by < self.thresholds.packets() && now < lost_at {
            self.times[epoch] = Some(lost_at);
            return None;
        }
        Some(oldest.packet)
    }

    pub(super) fn deadline(&self) -> Option<(Instant, Epoch)> {
        Epoch::ALL.into_iter().filter_map(|epoch| Some((self.times[epoch]?, epoch))).min()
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
    fn interrupt(&mut self) {
        self.outage_start = None;
    }
}
