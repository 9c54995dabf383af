//! Packets that have come before their keys (RFC 9001 §5.7).

use crate::types::Ecn;

/// A first window of them is kept.
const MAX_BYTES: usize = 16 << 10;
const MAX_PACKETS: usize = 16;

#[derive(Default)]
pub(super) struct UndecryptablePackets(Vec<(Vec<u8>, Option<Ecn>)>);

impl UndecryptablePackets {
    /// Returns false if there is no room.
    pub(super) fn keep(&mut self, packet: &[u8], ecn: Option<Ecn>) -> bool {
        let held: usize = self.0.iter().map(|(packet, _)| packet.len()).sum();
        let has_room = held + packet.len() <= MAX_BYTES && self.0.len() < MAX_PACKETS;
        if has_room {
            self.0.push((packet.to_vec(), ecn));
        }
        has_room
    }

    pub(super) fn take(&mut self) -> Vec<(Vec<u8>, Option<Ecn>)> {
        std::mem::take(&mut self.0)
    }
}
