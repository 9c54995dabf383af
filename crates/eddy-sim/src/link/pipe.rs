//! A link at work: the steps that a datagram goes through, in order.

use std::time::Duration;

use eddy_core::Ecn;
use fastrand::Rng;

use super::codel::CoDelState;
use super::cross_traffic::{self, CrossSources};
use super::policer::TokenBucket;
use super::transmitter::{Backlog, Transmitter};
use super::{EcnPolicy, Link, LinkStats};

/// Half of the corruption falls on so many leading bytes, which steer a receiver before it can
/// check them.
const HEADER_BYTES: usize = 48;
/// A burst of loss is counted in datagrams, so on an idle link it would otherwise last for ever.
const BURST_MEMORY: Duration = Duration::from_secs(1);

/// The part of a datagram that a link may change.
#[derive(Clone, Debug)]
pub(crate) struct UdpPayload {
    pub(crate) payload: Vec<u8>,
    pub(crate) ecn: Option<Ecn>,
}

/// When a datagram leaves a link.
pub(crate) struct Exit {
    pub(crate) at: Duration,
    pub(crate) twice: bool,
}

/// A link at work. It has its own random numbers, so that traffic elsewhere does not change them.
#[derive(Debug)]
pub(crate) struct Pipe {
    pub(crate) link: Link,
    pub(crate) stats: LinkStats,
    rng: Rng,
    bucket: TokenBucket,
    cross: CrossSources,
    codel: CoDelState,
    transmitter: Transmitter,
    last_exit: Duration,
    in_burst: bool,
}

impl Pipe {
    pub(crate) fn new(link: Link, rng: Rng) -> Self {
        Self {
            link,
            stats: LinkStats::default(),
            // Not a fork, which would use up one of the link's own random numbers.
            cross: CrossSources::new(Rng::with_seed(!rng.get_seed())),
            rng,
            bucket: TokenBucket::default(),
            codel: CoDelState::default(),
            transmitter: Transmitter::default(),
            last_exit: Duration::ZERO,
            in_burst: false,
        }
    }

    /// Takes a datagram with `overhead` bytes of headers. `None` if it never comes out.
    pub(crate) fn carry(
        &mut self,
        now: Duration,
        udp: &mut UdpPayload,
        overhead: usize,
    ) -> Option<Exit> {
        self.stats.datagrams += 1;
        let size = (udp.payload.len() + overhead) as u64;
        self.carry_cross_traffic(now);
        let backlog = self.transmitter.backlog(&self.link, now);
        if !self.admits(now, size, backlog) || !self.passes_codel(now, backlog, &mut udp.ecn) {
            return None;
        }
        let wait = backlog.wait;
        self.stats.transmitted += 1;
        self.stats.total_queue_delay = self.stats.total_queue_delay.saturating_add(wait);
        self.stats.max_queue_delay = self.stats.max_queue_delay.max(wait);
        self.in_burst &= now < self.transmitter.busy_until() + BURST_MEMORY;
        self.transmitter.send(&self.link, now, size);
        if self.loses() || !self.treat_mark(&mut udp.ecn, wait) {
            self.stats.lost += 1;
            return None;
        }
        if self.chance(self.link.corrupt) {
            self.corrupt(&mut udp.payload);
        }
        let twice = self.chance(self.link.duplicate);
        self.stats.duplicated += u64::from(twice);
        Some(Exit { at: self.exit_time(), twice })
    }

    fn chance(&mut self, share: f64) -> bool {
        share > 0.0 && self.rng.f64() < share
    }

    /// Queues the cross traffic that has come since the previous datagram. Nothing receives it, so
    /// it needs no events of its own.
    fn carry_cross_traffic(&mut self, now: Duration) {
        const SIZE: u64 = cross_traffic::PACKET_SIZE;
        while let Some(at) = self.cross.next_packet(&self.link.cross_traffic, now) {
            self.stats.cross_packets += 1;
            let backlog = self.transmitter.backlog(&self.link, at);
            if backlog.has_room(&self.link, SIZE) && !self.codel.signals(&self.link, at, backlog) {
                self.transmitter.send(&self.link, at, SIZE);
            } else {
                self.stats.cross_dropped += 1;
            }
        }
    }

    fn admits(&mut self, now: Duration, size: u64, backlog: Backlog) -> bool {
        let refused = if self.link.outages.iter().any(|outage| outage.contains(&now)) {
            &mut self.stats.blacked_out
        } else if size > self.link.mtu.into() {
            &mut self.stats.too_large
        } else if self.link.policer.is_some_and(|it| !self.bucket.take(it, now, size)) {
            &mut self.stats.policed
        } else if !backlog.has_room(&self.link, size) {
            &mut self.stats.overflowed
        } else {
            return true;
        };
        *refused += 1;
        false
    }

    fn passes_codel(&mut self, now: Duration, backlog: Backlog, mark: &mut Option<Ecn>) -> bool {
        if !self.codel.signals(&self.link, now, backlog) {
            return true;
        }
        let marks = self.link.codel.is_some_and(|it| it.ecn) && self.link.ecn != EcnPolicy::Bleach;
        if marks && mark.is_some() {
            self.stats.marked += u64::from(mark.replace(Ecn::Ce) != Some(Ecn::Ce));
            return true;
        }
        self.stats.aqm_dropped += 1;
        false
    }

    fn loses(&mut self) -> bool {
        let share = self.link.burst_loss;
        // Between two bursts one datagram gets through, so a high share takes longer bursts.
        let ends = (1.0 / self.link.burst_length.max(1.0)).min((1.0 - share) / share);
        self.in_burst = match self.in_burst {
            true => !self.chance(ends),
            false => share >= 1.0 || self.chance(ends * share / (1.0 - share)),
        };
        self.in_burst || self.chance(self.link.loss)
    }

    /// Returns whether the datagram survives.
    fn treat_mark(&mut self, mark: &mut Option<Ecn>, wait: Duration) -> bool {
        match (self.link.ecn, *mark) {
            (EcnPolicy::Drop, Some(_)) => return false,
            (EcnPolicy::Bleach, _) => *mark = None,
            (EcnPolicy::MarkAbove(limit), Some(Ecn::Ect0 | Ecn::Ect1)) if wait > limit => {
                *mark = Some(Ecn::Ce);
                self.stats.marked += 1;
            }
            _ => {}
        }
        true
    }

    fn corrupt(&mut self, payload: &mut [u8]) {
        let reach = if self.rng.bool() { payload.len() } else { payload.len().min(HEADER_BYTES) };
        if reach > 0 {
            // Never the header's form bit: ciphertext, which no seed fixes, would be read as
            // lengths, and the size of the answer would vary from run to run.
            let bit = self.rng.u64(1..reach as u64 * 8) as usize;
            payload[bit / 8] ^= 0x80 >> (bit % 8);
            self.stats.corrupted += 1;
        }
    }

    fn exit_time(&mut self) -> Duration {
        let mut at = self.transmitter.busy_until() + self.link.delay;
        if !self.link.jitter.is_zero() {
            at += self.link.jitter.mul_f64(self.rng.f64());
        }
        at = at.max(self.last_exit);
        self.last_exit = at;
        if self.chance(self.link.reorder) {
            self.stats.reordered += 1;
            at += self.link.reorder_delay;
        }
        match self.link.aggregation.as_nanos() {
            0 => at,
            slot => Duration::from_nanos(at.as_nanos().next_multiple_of(slot) as u64),
        }
    }
}
