//! What an extension, and a server's limit on memory, need of the streams.

use super::send_half::State;
use super::set::Streams;
use crate::packet::builder::Tail;
use crate::wire::frame::StreamSpan;

impl Streams {
    #[inline]
    pub(crate) fn buffer_memory(&self) -> usize {
        self.inflow.allocator.held() + self.outflow.held as usize
    }

    #[inline]
    pub(crate) fn receive_memory(&self) -> usize {
        self.inflow.allocator.held()
    }

    /// Nobody is woken: a writer that waits for room has data in flight, whose ACK does that.
    #[inline]
    pub(crate) fn limit_send_buffer(&mut self, bytes: u64) {
        self.outflow.buffer_limit = bytes.max(1);
    }

    /// The connection's limit, and what is left of it.
    pub(crate) fn send_credit(&self) -> (u64, u64) {
        let credit = &self.outflow.credit;
        (credit.used + credit.remaining(), credit.remaining())
    }

    pub(crate) fn set_send_limit(&mut self, limit: u64) {
        self.outflow.credit.replace(limit);
    }

    pub(crate) fn has_blocked(&self) -> bool {
        let mut halves = self.outflow.halves.values();
        halves.any(|half| half.state == State::Open && half.credit.remaining() == 0)
    }

    /// The data of a span that has just been taken for a packet.
    pub(crate) fn tail(&self, span: StreamSpan) -> Option<Tail<'_>> {
        self.outflow.halves.get(span.id).map(|half| Tail { span, source: &half.buffer })
    }
}
