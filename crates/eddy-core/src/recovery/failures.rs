//! What recovery makes of datagrams that are known not to arrive.

use std::time::Instant;

use super::Recovery;

impl Recovery {
    /// A datagram of `size` bytes was too big for the path, which carries `limit` if that is known.
    pub(crate) fn on_too_big(&mut self, limit: Option<usize>, size: usize, now: Instant) {
        self.mtu.on_too_big(limit, size, now);
        self.send_gate.set_datagram_size(self.mtu.current());
    }

    /// The system has refused to send. What is in flight is overdue until a later packet is
    /// acknowledged. Returns whether this is the first such failure.
    pub(crate) fn on_send_failed(&mut self, now: Instant) -> bool {
        let is_first = self.send_failed.is_none();
        self.send_failed.get_or_insert(now);
        is_first
    }

    pub(crate) fn has_send_failed(&self) -> bool {
        self.send_failed.is_some()
    }
}
