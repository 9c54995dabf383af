//! The receiving half of one stream (RFC 9000 §3.2).

use super::queues::PendingQueues;
use super::window::RecvWindow;
use crate::buffer::recv::RecvBuffer;
use crate::config::Window;
use crate::error::{ErrorCode, TransportError};
use crate::event::Event;
use crate::types::{StreamId, VarInt};

/// Why a read gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The data has not arrived. [`Event::Readable`](crate::Event::Readable) will follow.
    #[error("the stream has no data for now")]
    Blocked,
    /// The peer has abandoned the stream.
    #[error("the peer reset the stream with code {0}")]
    Reset(VarInt),
    /// The stream has been read to its end or stopped, or is not one that this end receives on.
    #[error("the stream is closed")]
    ClosedStream,
    /// The system has no memory for so many bytes in one piece. The stream is unchanged.
    #[error("cannot allocate {0} bytes in one piece")]
    OutOfMemory(usize),
    /// The stream has been read out of order, and can only go on that way.
    #[error("an ordered read after an unordered one")]
    IllegalOrderedRead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open,
    /// The peer has reset it, and the application has yet to learn that.
    Reset(VarInt),
    /// The application has let go. The half lives on until its final size is known.
    Released,
}

/// What a RESET_STREAM or RESET_STREAM_AT frame says beside the final size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reset {
    pub(super) code: VarInt,
    pub(super) reliable_size: u64,
}

#[derive(Debug)]
pub(super) struct RecvHalf {
    pub(super) buffer: RecvBuffer,
    /// Its `used` is the highest offset seen.
    pub(super) window: RecvWindow,
    pub(super) state: State,
    pub(super) final_size: Option<u64>,
    /// A reset that takes effect when its reliable size has been read. Boxed, since it is rare.
    pub(super) pending_reset: Option<Box<Reset>>,
    /// How much of the connection's window has been given back for this stream.
    credited: u64,
    /// What the connection's window keeps for this stream's: its commitment, if that has grown.
    pub(super) earned: u64,
    /// Whether a `Readable` event is queued.
    pub(super) announced: bool,
    /// Whether data has arrived since the last sweep for idle streams.
    pub(super) active: bool,
    /// Whether the stream was opened by early data.
    pub(super) early: bool,
}

impl RecvHalf {
    pub(super) fn new(window: Window, early: bool) -> Self {
        Self {
            buffer: RecvBuffer::default(),
            window: RecvWindow::new(window),
            state: State::Open,
            final_size: None,
            pending_reset: None,
            credited: 0,
            earned: 0,
            announced: false,
            active: false,
            early,
        }
    }

    /// Checks that the stream may reach `end`, and charges both windows (RFC 9000 §4.1, §4.5).
    #[inline]
    pub(super) fn admit(
        &mut self,
        end: u64,
        is_final: bool,
        connection: &mut RecvWindow,
    ) -> Result<(), TransportError> {
        let contradicts = |size| end > size || (is_final && end != size);
        if self.final_size.is_some_and(contradicts) || (is_final && end < self.window.used) {
            return Err(ErrorCode::FINAL_SIZE_ERROR.because("the stream's size changed"));
        }
        let growth = end.saturating_sub(self.window.used);
        if growth > self.window.remaining().min(connection.remaining()) {
            return Err(ErrorCode::FLOW_CONTROL_ERROR.because("data beyond the window"));
        }
        self.window.used += growth;
        connection.used += growth;
        if is_final {
            self.final_size = Some(end);
        }
        Ok(())
    }

    pub(super) fn is_open(&self) -> bool {
        self.state == State::Open
    }

    /// Whether the peer may still need a higher limit.
    pub(super) fn expects_credit(&self) -> bool {
        self.is_open() && self.final_size.is_none()
    }

    /// Whether the stream may have a byte at `offset`.
    pub(super) fn may_have(&self, offset: u64) -> bool {
        self.final_size.is_none_or(|size| offset < size)
    }

    /// Whether every byte has arrived, and the stream ends cleanly.
    #[inline]
    pub(super) fn is_complete(&self) -> bool {
        self.final_size == Some(self.buffer.prefix()) && self.pending_reset.is_none()
    }

    /// The code of a pending reset, once no more data is sure to come.
    #[inline]
    pub(super) fn due_reset(&self) -> Option<VarInt> {
        let reset = self.pending_reset.as_ref()?;
        (self.buffer.prefix() >= reset.reliable_size).then_some(reset.code)
    }

    /// Queues a `Readable` event, unless there is one.
    #[inline]
    pub(super) fn announce(&mut self, id: StreamId, queues: &mut PendingQueues) {
        if !std::mem::replace(&mut self.announced, true) {
            queues.push_event(Event::Readable(id));
        }
    }

    /// Whether a read, of the awaited length if there is one, would not block.
    #[inline]
    pub(super) fn is_readable(&self) -> bool {
        let wanted = self.buffer.awaited().max(self.buffer.position() + 1);
        self.buffer.prefix() >= wanted
            || self.is_complete()
            || self.buffer.has_unordered_data()
            || self.due_reset().is_some()
    }

    /// Tells both windows how far the stream has no gap.
    #[inline]
    pub(super) fn advance_in_order(&mut self, connection: &mut RecvWindow) {
        let end = if self.is_open() { self.buffer.prefix() } else { self.window.used };
        connection.in_order += end - std::mem::replace(&mut self.window.in_order, end);
    }

    /// Gives back to both windows what is read or discarded. An awaited piece counts as read, or
    /// one larger than a window could never arrive.
    pub(super) fn release(&mut self, connection: &mut RecvWindow) {
        let done = match self.state {
            State::Open => self.buffer.position().max(self.buffer.awaited()),
            State::Reset(_) | State::Released => self.window.used,
        };
        self.window.released = self.window.released.max(done);
        let credited = self.credited.max(done.min(self.window.used));
        connection.released += credited - std::mem::replace(&mut self.credited, credited);
    }
}
