//! Packet number spaces (RFC 9000 §12.3). What is sent in a space is tracked by each path.

pub(crate) mod frequency;
pub(crate) mod received;

use crate::crypto::keys::PacketId;
use crate::error::{ErrorCode, TransportError};
use crate::packet::numbering;
use crate::wire::ack::Ack;
use received::Received;

pub(crate) struct NumberSpace {
    /// Part of the nonce, so that spaces can share keys.
    id: u32,
    next: u64,
    largest_acked: Option<u64>,
    skips: Skips,
    pub(crate) received: Received,
}

/// Numbers left out, so that a peer that acknowledges blindly is caught (RFC 9000 §21.4).
struct Skips {
    upcoming: u64,
    recent: [Option<u64>; 4],
    /// Doubles, since each skip costs a range in the peer's acknowledgements.
    interval: u64,
}

impl NumberSpace {
    pub(crate) fn new(received: Received, first_skip: u64) -> Self {
        let skips = Skips { upcoming: first_skip, recent: [None; 4], interval: 256 };
        Self { id: 0, next: 0, largest_acked: None, skips, received }
    }

    #[inline]
    pub(crate) fn packet_id(&self, number: u64) -> PacketId {
        PacketId { space: self.id, number }
    }

    pub(crate) fn has_sent(&self) -> bool {
        self.next > 0
    }

    /// The next packet's number, and how many bytes it needs.
    #[inline]
    pub(crate) fn upcoming(&self) -> (PacketId, usize) {
        (self.packet_id(self.next), numbering::number_len(self.next, self.largest_acked))
    }

    /// Uses up the [`upcoming`](Self::upcoming) number.
    #[inline]
    pub(crate) fn advance(&mut self, random: impl FnOnce() -> u64) {
        self.next += 1;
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
