//! What limits the writes of all streams together, and who waits for it.

use super::window::Credit;
use crate::types::StreamId;

/// What the send buffers may hold on any path, memory permitting.
const BASE_BUFFER: u64 = 4 << 20;
/// And so many congestion windows if that is more: a byte stays until all before it are
/// acknowledged, which under heavy loss takes that many round trips.
const BUFFER_WINDOWS: u64 = 8;

/// What bounds the send buffers of a connection, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BufferLimits {
    /// The setting.
    pub(crate) ceiling: u64,
    /// What the endpoint's memory allows any connection.
    pub(crate) share: u64,
    /// What it allows one whose path needs more.
    pub(crate) large_share: u64,
    /// The congestion windows of all paths.
    pub(crate) window: u64,
}

#[derive(Debug, Default)]
pub(super) struct SendBudget {
    /// Flow control applies as data is written, so whatever is buffered may be sent.
    pub(super) credit: Credit,
    buffer_limit: u64,
    /// The limit for a stream that would overtake others, which may have filled the usual one.
    urgent_limit: u64,
    /// The memory in all send buffers.
    pub(super) held: u64,
    /// The streams whose writers wait for it.
    starved: Vec<StreamId>,
}

impl SendBudget {
    /// Nobody is woken: a writer that waits for room has data in flight, whose ACK does that.
    #[inline]
    pub(super) fn limit_buffer(&mut self, limits: BufferLimits) {
        let BufferLimits { ceiling, share, large_share, window } = limits;
        let earned = window.saturating_mul(BUFFER_WINDOWS).min(share.max(large_share));
        let usual = earned.max(BASE_BUFFER.min(share));
        let urgent = usual.saturating_add(BASE_BUFFER).min(share.max(usual));
        [self.buffer_limit, self.urgent_limit] = [usual, urgent].map(|it| it.min(ceiling).max(1));
    }

    /// How many bytes may be written now.
    #[inline]
    pub(super) fn capacity(&self, is_urgent: bool) -> u64 {
        let limit = if is_urgent { self.urgent_limit } else { self.buffer_limit };
        self.credit.remaining().min(limit.saturating_sub(self.held))
    }

    pub(super) fn add_waiter(&mut self, id: StreamId) {
        self.starved.push(id);
    }

    pub(super) fn remove_waiter(&mut self, id: StreamId) {
        self.starved.retain(|&starved| starved != id);
    }

    #[inline]
    pub(super) fn can_wake_waiters(&self) -> bool {
        !self.starved.is_empty() && self.capacity(false) > 0
    }

    /// Ends the wait of all streams, if there is room.
    #[inline]
    pub(super) fn wake_waiters(&mut self, wake: impl FnMut(StreamId)) {
        if self.can_wake_waiters() {
            self.starved.drain(..).for_each(wake);
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.starved.shrink_to_fit();
    }
}
