//! What limits the writes of all streams together, and who waits for it.

use super::window::Credit;
use crate::types::StreamId;

#[derive(Debug, Default)]
pub(super) struct Room {
    /// Flow control applies as data is written, so whatever is buffered may be sent.
    pub(super) credit: Credit,
    buffer_limit: u64,
    /// The memory in all send buffers.
    pub(super) held: u64,
    /// The streams whose writers wait for it.
    starved: Vec<StreamId>,
}

impl Room {
    /// Nobody is woken: a writer that waits for room has data in flight, whose ACK does that.
    #[inline]
    pub(super) fn limit_buffer(&mut self, bytes: u64) {
        self.buffer_limit = bytes.max(1);
    }

    /// How many bytes may be written now.
    #[inline]
    pub(super) fn capacity(&self) -> u64 {
        self.credit.remaining().min(self.buffer_limit.saturating_sub(self.held))
    }

    pub(super) fn add_waiter(&mut self, id: StreamId) {
        self.starved.push(id);
    }

    pub(super) fn remove_waiter(&mut self, id: StreamId) {
        self.starved.retain(|&starved| starved != id);
    }

    /// Ends the wait of all streams, if there is room.
    #[inline]
    pub(super) fn wake_waiters(&mut self, wake: impl FnMut(StreamId)) {
        if !self.starved.is_empty() && self.capacity() > 0 {
            self.starved.drain(..).for_each(wake);
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.starved.shrink_to_fit();
    }
}
