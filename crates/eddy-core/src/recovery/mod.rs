//! One path's loss detection, and all that its acknowledgements steer (RFC 9002).

mod delivery;
mod ecn;
mod failures;
mod inspect;
pub(crate) mod log;
mod logs;
mod loss;
mod mtu;
mod pacer;
mod probing;
mod resume;
mod return_path;
mod send_gate;
mod thresholds;

use std::time::{Duration, Instant};

use crate::config::TransportConfig;
use crate::congestion::Cause;
use crate::packet::record::SentFrame;
use crate::rtt::{Rtt, RttPart};
use crate::space::frequency::AckNeeds;
use crate::stats::PacketCounts;
use crate::types::{Epoch, MIN_DATAGRAM, earliest};
use crate::wire::ack::Ack;
use crate::wire::frame::StreamSpan;
use delivery::Delivery;
pub(crate) use delivery::{AckLossHandler, Report};
use ecn::EcnValidation;
use log::SentPacket;
use logs::Logs;
use loss::{LossDetector, LossRun};
use mtu::Mtu;
pub(crate) use probing::ProbeRules;
use probing::ProbeTimer;
pub(crate) use resume::SavedPaths;
use return_path::ReturnPath;
pub(crate) use send_gate::SendGate;
use thresholds::Thresholds;

/// After so many probe timeouts the path may be dropping ECN marks: probes go without, and the
/// marks are tested anew (RFC 9000 §13.4.2).
const ECN_SUSPECT_BACKOFF: u32 = 2;

/// How many packets and frames a path may have in flight: `MIN_RECORDS`, and one more for so many
/// bytes in flight. The window counts only bytes, and a peer can keep packets tiny.
const MIN_RECORDS: u64 = 48 << 10;
const BYTES_IN_FLIGHT_PER_RECORD: u64 = 384;
/// Beyond `MIN_RECORDS` there is at most one for so many bytes of the largest send buffer.
const BYTES_PER_RECORD: u64 = 512;

pub(crate) struct Recovery {
    logs: Logs,
    max_records: u64,
    losses: LossDetector,
    probing: ProbeTimer,
    first_sample: Option<Instant>,
    largest_ecn_report: Option<u64>,
    return_path: ReturnPath,
    /// When the system first refused to send, unless a later packet has been acknowledged.
    send_failed: Option<Instant>,
    pub(crate) rtt: Rtt,
    pub(crate) peer_max_ack_delay: Duration,
    pub(crate) send_gate: SendGate,
    mtu: Mtu,
    ecn: EcnValidation,
    pub(crate) counts: PacketCounts,
}

fn max_records(send_buffer: u64) -> u64 {
    MIN_RECORDS.max(send_buffer / BYTES_PER_RECORD)
}

impl Recovery {
    pub(crate) fn new(config: &TransportConfig, now: Instant) -> Self {
        Self {
            logs: Logs::default(),
            max_records: max_records(config.send_buffer),
            losses: LossDetector::default(),
            probing: ProbeTimer::new(now),
            first_sample: None,
            largest_ecn_report: None,
            return_path: ReturnPath::default(),
            send_failed: None,
            rtt: assumed_rtt(config),
            peer_max_ack_delay: Duration::ZERO,
            send_gate: SendGate::new(config, MIN_DATAGRAM, now),
            mtu: Mtu::new(),
            ecn: EcnValidation::new(),
            counts: PacketCounts::default(),
        }
    }

    pub(crate) fn set_send_buffer(&mut self, bytes: u64) {
        self.max_records = max_records(bytes);
    }

    /// Starts looking for larger datagrams and for ECN, which could have harmed the handshake.
    pub(crate) fn start_mtu_and_ecn_probing(
        &mut self,
        config: &TransportConfig,
        peer_max_datagram: usize,
    ) {
        self.mtu.raise(config.max_datagram().min(peer_max_datagram), config.mtu_discovery);
        self.send_gate.set_datagram_size(self.mtu.current());
        if config.ecn {
            self.ecn.start();
        }
    }

    /// Forgets all that was learnt about the network (RFC 9000 §9.4). Nothing may be in flight.
    pub(crate) fn on_new_network(&mut self, config: &TransportConfig, now: Instant) {
        self.mtu.reset();
        self.send_failed = None;
        (self.rtt, self.first_sample) = (assumed_rtt(config), None);
        (self.losses.thresholds, self.probing.backoff) = (Thresholds::default(), 0);
        self.send_gate = SendGate::new(config, self.mtu.current(), now);
        if config.ecn {
            self.ecn.start();
        }
    }

    /// How many datagrams may go now, given that there is something to send.
    #[inline]
    pub(crate) fn allowance(&mut self, now: Instant) -> usize {
        let earned = MIN_RECORDS + self.send_gate.in_flight() / BYTES_IN_FLIGHT_PER_RECORD;
        let has_room = (self.logs[Epoch::Data].records() as u64) < earned.min(self.max_records);
        if has_room { self.send_gate.allowance(&self.rtt, now) } else { 0 }
    }

    /// How many packets and frames the log of sent packets holds.
    #[inline]
    pub(crate) fn records(&self) -> usize {
        self.logs[Epoch::Data].records()
    }

    pub(crate) fn mtu(&self) -> usize {
        self.mtu.current()
    }

    #[inline]
    pub(crate) fn mtu_probe_due(&mut self, now: Instant) -> Option<usize> {
        self.mtu.probe_due(now)
    }

    pub(crate) fn marks_ecn(&self) -> bool {
        self.ecn.should_mark() && self.probing.backoff < ECN_SUSPECT_BACKOFF
    }

    /// Whether the window is full although no handshake packet is in flight.
    pub(crate) fn is_full_of_early_data(&self) -> bool {
        self.send_gate.in_flight() + self.mtu() as u64 > self.send_gate.window()
            && !self.logs[Epoch::Initial].awaits_ack()
            && !self.logs[Epoch::Handshake].awaits_ack()
    }

    pub(crate) fn has_ecn(&self) -> bool {
        self.ecn.is_working()
    }

    /// The probe timeout without backoff, which many other timers are multiples of.
    pub(crate) fn pto(&self) -> Duration {
        self.rtt.probe_timeout() + self.peer_max_ack_delay
    }

    /// How many probes are to be sent, whatever the window says.
    #[inline]
    pub(crate) fn probes(&self, epoch: Epoch) -> u8 {
        self.probing.due(epoch)
    }

    #[inline]
    pub(crate) fn on_sent(&mut self, epoch: Epoch, packet: SentPacket, frames: &[SentFrame]) {
        self.logs[epoch].push(packet, frames);
        self.counts.sent += 1;
        if packet.ack_eliciting {
            self.probing.on_eliciting_sent(epoch, packet.time);
        }
        if packet.ecn_marked {
            self.ecn.on_marked_sent(1);
        }
        if packet.mtu_probe {
            self.mtu.on_probe_sent();
        }
    }

    /// Records `count` packets like the `first`, each with the next such `piece` of a stream.
    pub(crate) fn on_train_sent(&mut self, first: SentPacket, piece: StreamSpan, count: usize) {
        self.logs[Epoch::Data].push_train(first, piece, count);
        self.counts.sent += count as u64;
        self.probing.last_activity = first.time;
        if first.ecn_marked {
            self.ecn.on_marked_sent(count as u64);
        }
    }

    /// RFC 9002 A.7. Returns whether any of this path's packets is newly acknowledged.
    pub(crate) fn on_ack(
        &mut self,
        report: Report<'_>,
        now: Instant,
        owner: &mut impl AckLossHandler,
    ) -> bool {
        let Report { epoch, ack, shared, .. } = report;
        let delivery = Delivery::take(&mut self.logs[epoch], epoch, ack, owner);
        if self.logs[epoch].remembers_losses() {
            self.recover_spurious_losses(epoch, ack, now, owner);
        }
        let Some((newest, sent)) = delivery.newest else { return false };
        (self.probing.last_activity, self.logs[epoch].progress) = (now, Some(now));
        self.send_failed.take_if(|failed| *failed < sent);
        self.send_gate.remove(delivery.bytes);
        if (newest == ack.largest || shared) && delivery.any_eliciting {
            // The delay is that of the largest number, which may be another path's.
            let delay = if newest == ack.largest { report.delay } else { Duration::ZERO };
            self.rtt.update(now.saturating_duration_since(sent), delay);
            if self.return_path.has_changed(report.via) {
                self.rtt.restart_min();
            }
            self.first_sample.get_or_insert(now);
        }
        self.learn_from(&delivery, now);
        if epoch == Epoch::Data && self.largest_ecn_report < Some(ack.largest) {
            self.largest_ecn_report = Some(ack.largest);
            let marks = self.ecn.on_ack(delivery.ecn_marked, ack.ecn, shared);
            if marks > 0 {
                self.counts.ce_marked += marks;
                self.send_gate.on_congestion(Cause::Ecn, sent, (0, 0), now);
            }
        }
        self.detect_losses(epoch, now, owner);
        self.send_gate.on_delivered(delivery.bytes, sent, &self.rtt, now);
        true
    }

    fn learn_from(&mut self, delivery: &Delivery, now: Instant) {
        if let Some((_, sent)) = delivery.newest_large {
            self.mtu.on_large_acked(sent);
        }
        if let Some(size) = delivery.mtu_probe {
            self.mtu.on_probe_acked(size, now);
            self.send_gate.set_datagram_size(self.mtu.current());
        }
    }

    /// When an acknowledgement will be overdue. Unlike the probe timeout, this is not put off by
    /// sending more.
    pub(crate) fn overdue_at(&self) -> Option<Instant> {
        let log = &self.logs[Epoch::Data];
        let since = log.progress.filter(|_| log.awaits_delivery())?;
        Some(self.send_failed.unwrap_or(since + self.pto()))
    }

    pub(crate) fn is_overdue(&self, now: Instant) -> bool {
        self.overdue_at().is_some_and(|at| at <= now)
    }

    /// When the last packet was sent or acknowledged, unless one is still in flight.
    pub(crate) fn settled_since(&self) -> Option<Instant> {
        (!self.logs[Epoch::Data].awaits_ack()).then_some(self.probing.last_activity)
    }

    /// Reports the stream data in flight that was sent after `time`, each packet's only once, and
    /// takes its size off the `budget`.
    pub(crate) fn take_late_data(
        &mut self,
        time: Instant,
        budget: &mut u64,
        on_span: impl FnMut(StreamSpan),
    ) {
        self.logs[Epoch::Data].take_data_after(time, budget, on_span);
    }

    #[inline]
    pub(crate) fn is_backing_off(&self) -> bool {
        self.probing.backoff > 0
    }

    pub(crate) fn ack_needs(&self) -> AckNeeds {
        AckNeeds {
            window_packets: self.send_gate.window() / self.mtu() as u64,
            rtt: self.rtt.smoothed(),
            packet_threshold: self.losses.thresholds.raised_packets(),
        }
    }

    /// An acknowledgement shows that the peer is there (RFC 9002 §6.2.1).
    pub(crate) fn reset_backoff(&mut self) {
        self.probing.backoff = 0;
    }

    fn recover_spurious_losses(
        &mut self,
        epoch: Epoch,
        ack: &Ack<'_>,
        now: Instant,
        owner: &mut impl AckLossHandler,
    ) {
        for range in ack.ranges() {
            for (lost, overtaken_by) in self.logs[epoch].recover(range) {
                match lost.frame {
                    Some(frame) => owner.on_acked(epoch, frame),
                    None => {
                        self.counts.spuriously_lost += 1;
                        let took = now.saturating_duration_since(lost.sent);
                        self.losses.thresholds.tolerate(overtaken_by, took, &self.rtt, now);
                        self.send_gate.on_spurious_loss(lost.declared);
                    }
                }
            }
        }
        self.forget_old_losses(epoch, now);
    }

    fn forget_old_losses(&mut self, epoch: Epoch, now: Instant) {
        let memory = 3 * self.pto();
        self.logs[epoch].forget_losses(|declared| declared + memory < now);
    }

    /// Its epochs must have been [abandoned](Self::abandon).
    pub(crate) fn forget_handshake(&mut self) {
        self.logs.forget_handshake();
    }

    pub(crate) fn shrink_to_fit(&mut self, now: Instant) {
        self.forget_old_losses(Epoch::Data, now);
        self.logs[Epoch::Data].shrink_to_fit();
        self.send_gate.controller().shrink_to_fit();
    }

    /// RFC 9002 §6.1.
    fn detect_losses(&mut self, epoch: Epoch, now: Instant, owner: &mut impl AckLossHandler) {
        let mut run = LossRun::default();
        while let Some(packet) =
            self.losses.next(epoch, &mut self.logs[epoch], &self.rtt, &mut run, now)
        {
            self.declare_lost(epoch, &packet, now, owner);
            let is_too_big = self.mtu.explains_loss(packet.size.into(), packet.time);
            if packet.size > 0 && !packet.mtu_probe && !is_too_big {
                run.add(&packet, self.first_sample);
            }
        }
        if let Some(sent) = run.newest {
            let persistent = run.longest_outage > 3 * self.pto();
            let cause = if persistent { Cause::PersistentLoss } else { Cause::Loss };
            self.send_gate.on_congestion(cause, sent, (run.packets, run.bytes), now);
            if persistent {
                // RFC 9002 §5.2: the route may be another now.
                self.rtt.set(RttPart::Min, self.rtt.latest());
            }
        }
        if let Some(sent) = run.newest_large {
            self.mtu.on_large_lost(sent);
            self.send_gate.set_datagram_size(self.mtu.current());
        }
    }

    fn declare_lost(
        &mut self,
        epoch: Epoch,
        packet: &SentPacket,
        now: Instant,
        owner: &mut impl AckLossHandler,
    ) {
        self.send_gate.remove(packet.size.into());
        if packet.mtu_probe {
            self.mtu.on_probe_lost(packet.size.into(), now);
        } else if packet.ecn_marked {
            self.ecn.on_marked_lost();
        }
        if packet.mtu_probe || !packet.ack_eliciting {
            return self.logs[epoch].pop(drop);
        }
        self.counts.lost += 1;
        owner.on_packet_lost(epoch, packet.number);
        self.logs[epoch].pop_lost(now, |frame| owner.on_lost(epoch, frame));
    }

    /// Gives up on all packets of `epoch` without blaming the network, because their keys are
    /// gone or the peer has thrown them away (RFC 9002 §6.3, §6.4).
    pub(crate) fn abandon(&mut self, epoch: Epoch, owner: &mut impl AckLossHandler) {
        let mut log = std::mem::take(&mut self.logs[epoch]);
        while let Some(oldest) = log.oldest() {
            self.send_gate.remove(if oldest.acked { 0 } else { oldest.packet.size.into() });
            log.pop(|frame| owner.on_lost(epoch, frame));
        }
        self.losses.times[epoch] = None;
        self.probing.abandon(epoch);
    }

    fn probe_time(&self, rules: ProbeRules) -> Option<(Instant, Epoch)> {
        self.probing.expiry(&self.logs, &self.rtt, self.peer_max_ack_delay, rules)
    }

    pub(crate) fn deadline(&self, rules: ProbeRules) -> Option<Instant> {
        let probe_time =
            || self.probe_time(rules).filter(|&(_, epoch)| self.probing.due(epoch) == 0);
        let recovery = self.losses.deadline().or_else(probe_time).map(|(time, _)| time);
        earliest(recovery, self.send_gate.deadline())
    }

    /// RFC 9002 A.9. Returns whether probes are now due.
    pub(crate) fn on_timeout(
        &mut self,
        rules: ProbeRules,
        now: Instant,
        owner: &mut impl AckLossHandler,
    ) -> bool {
        self.send_gate.on_timeout(now);
        if let Some((time, epoch)) = self.losses.deadline() {
            if time <= now {
                self.detect_losses(epoch, now, owner);
            }
            return false;
        }
        let due = self
            .probe_time(rules)
            .filter(|&(time, epoch)| time <= now && self.probing.due(epoch) == 0);
        let Some((_, epoch)) = due else { return false };
        self.probing.on_expired(epoch, &self.logs, rules);
        if self.probing.backoff == ECN_SUSPECT_BACKOFF && self.ecn.is_working() {
            self.ecn.start();
        }
        true
    }

    /// Has the contents of the oldest packets in flight sent again, to fill the probes.
    pub(crate) fn requeue_oldest(
        &self,
        epoch: Epoch,
        count: usize,
        owner: &mut impl AckLossHandler,
    ) {
        self.logs[epoch].oldest_frames(count).for_each(|frame| owner.on_lost(epoch, frame));
    }
}

fn assumed_rtt(config: &TransportConfig) -> Rtt {
    Rtt::new(config.initial_rtt.min(Duration::from_secs(60)))
}
