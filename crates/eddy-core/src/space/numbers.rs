//! One packet number space: the numbers that we use in it, and those that we have seen.

use std::time::Instant;

use super::received::Received;
use crate::ack_policy::AckPolicy;
use crate::crypto::keyring::PhaseMarks;
use crate::crypto::keys::PacketId;
use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::packet::numbering;
use crate::packet::record::SentFrame;
use crate::types::PathId;
use crate::wire::ack::Ack;

pub(crate) struct NumberSpace {
    /// The ID of its path. It is part of the nonce, so that spaces can share keys.
    id: u32,
    next: u64,
    largest_acked: Option<u64>,
    min_number_len: usize,
    skips: Skips,
    pub(crate) phase: PhaseMarks,
    pub(crate) received: Received,
    /// The path on which its latest packet arrived.
    pub(crate) home: PathId,
    /// The paths that have yet to carry a copy of its latest acknowledgement.
    pub(super) echoes: Vec<PathId>,
}

/// Consecutive numbers that packets may take.
pub(crate) struct NumberRun {
    pub(crate) first: PacketId,
    pub(crate) count: usize,
    /// Enough bytes for each of them.
    pub(crate) number_len: usize,
}

/// Numbers left out, so that a peer that acknowledges blindly is caught (RFC 9000 §21.4).
struct Skips {
    upcoming: u64,
    recent: [Option<u64>; 4],
    /// Doubles, since each skip costs a range in the peer's acknowledgements.
    interval: u64,
}

impl NumberSpace {
    pub(super) fn for_handshake() -> Self {
        Self::new(PathId::FIRST, Received::for_handshake(), u64::MAX)
    }

    pub(super) fn for_data(path: PathId, policy: AckPolicy, random: u8) -> Self {
        Self::new(path, Received::new(policy), 64 + u64::from(random))
    }

    fn new(path: PathId, received: Received, first_skip: u64) -> Self {
        Self {
            id: path.0 as u32,
            next: 0,
            largest_acked: None,
            min_number_len: 0,
            skips: Skips { upcoming: first_skip, recent: [None; 4], interval: 256 },
            phase: PhaseMarks::default(),
            received,
            home: path,
            echoes: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn path(&self) -> PathId {
        PathId(self.id.into())
    }

    /// Paths that share a space overtake each other, by far more than what is in flight on one.
    pub(super) fn on_second_path(&mut self) {
        self.min_number_len = 3;
        self.received.expect_reordering();
    }

    /// Adds an ACK frame, or a PATH_ACK if it is `named`. Returns whether that fitted.
    #[inline(never)]
    pub(crate) fn write_ack(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        named: bool,
        now: Instant,
    ) -> bool {
        let space = self.path();
        let largest = self.received.report(packet, named.then_some(space), now);
        largest.map(|largest| packet.record(SentFrame::Ack { space, largest })).is_some()
    }

    #[inline]
    pub(crate) fn packet_id(&self, number: u64) -> PacketId {
        PacketId { space: self.id, number }
    }

    pub(crate) fn largest_acked(&self) -> Option<u64> {
        self.largest_acked
    }

    pub(crate) fn has_sent(&self) -> bool {
        self.next > 0
    }

    /// The next packet's number, and how many bytes it needs.
    #[inline]
    pub(crate) fn upcoming(&self) -> (PacketId, usize) {
        let len = numbering::number_len(self.next, self.largest_acked);
        (self.packet_id(self.next), len.max(self.min_number_len))
    }

    /// Like [`upcoming`](Self::upcoming), for up to `wanted` packets with consecutive numbers.
    #[inline]
    pub(crate) fn upcoming_run(&self, wanted: usize) -> NumberRun {
        let count = (self.skips.upcoming - self.next).min(wanted as u64);
        let len = numbering::number_len(self.next + count, self.largest_acked);
        let (first, number_len) = (self.packet_id(self.next), len.max(self.min_number_len));
        NumberRun { first, count: count as usize, number_len }
    }

    /// Uses up `count` [`upcoming`](Self::upcoming_run) numbers.
    #[inline]
    pub(crate) fn advance(&mut self, count: u64, random: impl FnOnce() -> u64) {
        self.next += count;
        if self.next == self.skips.upcoming {
            let skips = &mut self.skips;
            skips.recent.rotate_right(1);
            skips.recent[0] = Some(self.next);
            skips.interval = (skips.interval * 2).min(1 << 16);
            skips.upcoming += skips.interval / 2 + random() % skips.interval;
            self.next += 1;
        }
    }

    /// Checks that `ack` is only for packets that were sent (RFC 9000 §13.1).
    pub(crate) fn on_ack(&mut self, ack: &Ack<'_>) -> Result<(), TransportError> {
        let skipped = |range: std::ops::Range<u64>| {
            self.skips.recent.iter().flatten().any(|n| range.contains(n))
        };
        if ack.largest >= self.next || ack.ranges().any(skipped) {
            return Err(ErrorCode::PROTOCOL_VIOLATION.because("acknowledged an unsent packet"));
        }
        self.largest_acked = self.largest_acked.max(Some(ack.largest));
        Ok(())
    }
}
