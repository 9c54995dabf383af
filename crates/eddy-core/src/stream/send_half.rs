//! The sending half of one stream (RFC 9000 §3.1).

use std::ops::Range;

use super::queues::PendingQueues;
use super::window::Credit;
use crate::buffer::send::SendBuffer;
use crate::event::Event;
use crate::types::{StreamId, VarInt};
use crate::wire::frame::StreamSpan;

/// How much of one stream may wait to be sent for the first time. More would only go cold in the
/// cache, and use up credit that a more urgent stream could want.
const MAX_UNSENT: u64 = 1 << 20;

/// Why a write took nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// There is no room. [`Event::Writable`](crate::Event::Writable) will follow.
    #[error("the stream takes no data for now")]
    Blocked,
    /// The peer wants no more, and the stream has been reset.
    #[error("the peer stopped the stream with code {0}")]
    Stopped(VarInt),
    /// The stream has been finished or reset, or is not one that this end sends on.
    #[error("the stream is closed")]
    ClosedStream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open,
    Finished(Fin),
    Reset { code: VarInt, acked: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fin {
    Due,
    Sent,
    Acked,
}

/// What a blocked writer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Stream,
    Connection,
}

#[derive(Debug)]
pub(super) struct SendHalf {
    pub(super) buffer: SendBuffer,
    pub(super) credit: Credit,
    pub(super) state: State,
    /// Whether the application has let go, so that the half can be freed when the peer is done.
    pub(super) released: bool,
    pub(super) stopped: Option<VarInt>,
    /// How many bytes are delivered even after a reset (draft-ietf-quic-reliable-stream-reset §5).
    pub(super) reliable_size: u64,
    pub(super) priority: i32,
    pub(super) scheduled: bool,
    pub(super) wait: Option<Wait>,
    /// Whether FIN first went with the last bytes. It is resent the same way, because quiceh
    /// ignores a frame whose bytes it already has.
    fin_with_data: bool,
}

impl SendHalf {
    pub(super) fn new(limit: u64) -> Self {
        Self {
            buffer: SendBuffer::default(),
            credit: Credit::new(limit),
            state: State::Open,
            released: false,
            stopped: None,
            reliable_size: 0,
            priority: 0,
            scheduled: false,
            wait: None,
            fin_with_data: false,
        }
    }

    /// How much a write may add, as far as this stream is concerned.
    pub(super) fn capacity(&self) -> u64 {
        self.credit.remaining().min(MAX_UNSENT - self.buffer.unsent())
    }

    /// Wakes a writer that waits on this stream, once it has enough room.
    #[inline]
    pub(super) fn wake_if_worth_it(&mut self, id: StreamId, queues: &mut PendingQueues) {
        if self.wait == Some(Wait::Stream)
            && self.buffer.unsent() <= MAX_UNSENT / 2
            && self.credit.remaining() > 0
        {
            self.wait = None;
            queues.push_event(Event::Writable(id));
        }
    }

    #[inline]
    pub(super) fn has_pending(&self) -> bool {
        self.buffer.has_pending() || self.state == State::Finished(Fin::Due)
    }

    /// The bytes to send next. The range is empty for a lone FIN.
    #[inline]
    pub(super) fn pending(&mut self) -> Option<Range<u64>> {
        Some(self.buffer.pending())
            .filter(|range| !range.is_empty() || self.state == State::Finished(Fin::Due))
    }

    /// Takes `len` bytes from the start of [`pending`](Self::pending).
    #[inline]
    pub(super) fn take(&mut self, id: StreamId, offset: u64, len: usize) -> StreamSpan {
        let (end, is_new) = (offset + len as u64, offset == self.buffer.sent());
        self.buffer.on_sent(offset..end);
        let mut fin = false;
        if let State::Finished(state) = &mut self.state
            && end == self.buffer.end()
        {
            self.fin_with_data |= is_new && len > 0;
            fin = is_new || self.fin_with_data;
            if fin && *state == Fin::Due {
                *state = Fin::Sent;
            }
        }
        StreamSpan { id, offset, len: len as u32, fin }
    }

    #[inline]
    pub(super) fn on_acked(&mut self, span: StreamSpan) {
        self.buffer.on_acked(span.offset..span.end());
        if let (State::Finished(state), true) = (&mut self.state, span.fin) {
            *state = Fin::Acked;
        }
    }

    pub(super) fn on_lost(&mut self, span: StreamSpan, merge: bool) {
        let is_reset = matches!(self.state, State::Reset { .. });
        let end = if is_reset { span.end().min(self.reliable_size) } else { span.end() };
        if span.offset < end {
            self.buffer.on_lost(span.offset..end, merge);
        }
        if span.fin && self.state == State::Finished(Fin::Sent) {
            self.state = State::Finished(Fin::Due);
        }
    }

    /// Whether it is finished, and has yet to be acknowledged.
    pub(super) fn is_delivering(&self) -> bool {
        matches!(self.state, State::Finished(_)) && !self.is_delivered()
    }

    /// Whether the peer has acknowledged how the stream ends, and all data before that.
    #[inline]
    pub(super) fn is_delivered(&self) -> bool {
        match self.state {
            State::Open => false,
            State::Finished(fin) => fin == Fin::Acked && self.buffer.held() == 0,
            State::Reset { acked, .. } => acked && self.buffer.held() == 0,
        }
    }
}
