//! The sending halves of all streams, and what they share.

use bytes::Bytes;

use super::map::StreamMap;
use super::pending_data::PendingStreamData;
use super::queues::PendingQueues;
use super::room::{BufferLimits, SendBudget};
use super::schedule::Schedule;
use super::send_half::{Fin, SendHalf, State, Wait, WriteError};
use super::window::Credit;
use crate::event::Event;
use crate::packet::builder::{FinalStreamFrame, PacketBuilder};
use crate::packet::record::{SentFrame, StreamControl};
use crate::types::{StreamId, VarInt};
use crate::wire::frame::{Frame, StreamFields, StreamSpan};

/// Less room than this is not worth another STREAM frame.
const MIN_FRAME: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct SendStreams {
    pub(super) halves: StreamMap<SendHalf>,
    schedule: Schedule,
    pub(super) room: SendBudget,
    /// One STREAM frame a packet, always resent as it was: what quiceh needs.
    pub(super) quiceh_compat: bool,
    /// Whether the peer takes RESET_STREAM_AT frames.
    pub(crate) can_reset_reliably: bool,
    pub(super) bytes_sent: u64,
    pub(super) bytes_resent: u64,
}

impl SendStreams {
    pub(super) fn new(ceiling: u64) -> Self {
        let mut send_streams = Self::default();
        send_streams.limit_buffer(BufferLimits {
            ceiling,
            share: ceiling,
            large_share: 0,
            window: 0,
        });
        send_streams
    }

    /// The bytes in all send buffers.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.room.held as usize
    }

    #[inline]
    pub(crate) fn limit_buffer(&mut self, limits: BufferLimits) {
        self.room.limit_buffer(limits);
    }

    /// The connection's flow control.
    pub(crate) fn credit(&self) -> &Credit {
        &self.room.credit
    }

    pub(crate) fn set_send_limit(&mut self, limit: u64) {
        self.room.credit.replace(limit);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.halves.shrink_to_fit();
        self.halves.values_mut().for_each(|half| half.buffer.shrink_to_fit());
        self.schedule.shrink_to_fit();
        self.room.shrink_to_fit();
    }

    /// Whether the peer has acknowledged all data written, and every finish and reset.
    pub(crate) fn is_flushed(&self) -> bool {
        self.room.held == 0
            && self.halves.values().all(|half| half.state == State::Open || half.is_delivered())
    }

    /// Whether a finished stream has yet to be acknowledged.
    pub(crate) fn is_delivering(&self) -> bool {
        self.halves.values().any(SendHalf::is_delivering)
    }

    /// Whether some stream has used up its own limit.
    pub(crate) fn has_blocked(&self) -> bool {
        self.halves.values().any(|half| half.state == State::Open && half.credit.remaining() == 0)
    }

    fn open_half(&mut self, id: StreamId) -> Result<&mut SendHalf, WriteError> {
        let half = self.halves.get_mut(id).ok_or(WriteError::ClosedStream)?;
        match (half.stopped, half.state) {
            (Some(code), _) => {
                half.released = true;
                Err(WriteError::Stopped(code))
            }
            (None, State::Open) => Ok(half),
            (None, _) => Err(WriteError::ClosedStream),
        }
    }

    /// Appends the chunks that `source` gives when it is told how many bytes still fit.
    pub(super) fn write(
        &mut self,
        id: StreamId,
        queues: &mut PendingQueues,
        mut source: impl FnMut(usize) -> Option<Bytes>,
    ) -> Result<usize, WriteError> {
        let is_urgent = self.halves.get(id).is_some_and(|it| self.schedule.overtakes(it.priority));
        let shared = self.room.capacity(is_urgent);
        let half = self.open_half(id)?;
        let capacity = half.capacity().min(shared) as usize;
        if capacity == 0 {
            self.block(id, queues);
            return Err(WriteError::Blocked);
        }
        let (mut written, held_before) = (0, half.buffer.held());
        while let Some(chunk) = (written < capacity).then(|| source(capacity - written)).flatten() {
            written += chunk.len();
            half.buffer.push(chunk);
        }
        half.credit.used += written as u64;
        self.room.held += half.buffer.held() - held_before;
        self.room.credit.used += written as u64;
        self.enqueue(id);
        Ok(written)
    }

    fn block(&mut self, id: StreamId, queues: &mut PendingQueues) {
        let Some(half) = self.halves.get_mut(id) else { return };
        if half.credit.take_blocked_signal() {
            queues.push_frame(StreamControl::StreamDataBlocked(id));
        }
        if self.room.credit.take_blocked_signal() {
            queues.push_frame(StreamControl::DataBlocked);
        }
        let wait = if half.capacity() == 0 { Wait::Stream } else { Wait::Connection };
        if half.wait.replace(wait) != Some(wait) && wait == Wait::Connection {
            self.room.add_waiter(id);
        }
    }

    /// Wakes the writers that wait for the connection, if it has room.
    pub(super) fn wake_starved(&mut self, queues: &mut PendingQueues) {
        self.room.wake_waiters(|id| {
            if self.halves.get_mut(id).is_some_and(|half| half.wait.take().is_some()) {
                queues.push_event(Event::Writable(id));
            }
        });
    }

    fn enqueue(&mut self, id: StreamId) {
        if let Some(half) =
            self.halves.get_mut(id).filter(|half| !half.scheduled && half.has_pending())
        {
            half.scheduled = true;
            self.schedule.push(half.priority, id);
        }
    }

    pub(super) fn finish(&mut self, id: StreamId) -> Result<(), WriteError> {
        let half = self.open_half(id)?;
        (half.state, half.released) = (State::Finished(Fin::Due), true);
        self.enqueue(id);
        Ok(())
    }

    /// Abandons the stream beyond its reliable size, unless it has been reset already.
    pub(super) fn reset(&mut self, id: StreamId, code: VarInt, queues: &mut PendingQueues) {
        let Some(half) = self.halves.get_mut(id) else { return };
        if matches!(half.state, State::Reset { .. }) {
            return;
        }
        // A peer that has stopped the stream would discard those bytes too.
        if !self.can_reset_reliably || half.stopped.is_some() {
            half.reliable_size = 0;
        }
        let (written, held) = (half.buffer.end(), half.buffer.held());
        half.buffer.abandon(half.reliable_size);
        // The peer will not count the bytes that are never sent.
        self.room.credit.used -= written - half.buffer.end();
        self.room.held -= held - half.buffer.held();
        half.state = State::Reset { code, acked: false };
        if !half.has_pending() && std::mem::take(&mut half.scheduled) {
            self.schedule.remove(half.priority, id);
        }
        if half.wait.take().is_some() {
            self.room.remove_waiter(id);
        }
        queues.push_frame(StreamControl::Reset(id));
    }

    pub(super) fn set_priority(&mut self, id: StreamId, priority: i32) {
        let Some(half) = self.halves.get_mut(id) else { return };
        let old = std::mem::replace(&mut half.priority, priority);
        if half.scheduled && old != priority {
            self.schedule.remove(old, id);
            self.schedule.push(priority, id);
        }
    }

    /// RFC 9000 §3.5.
    pub(super) fn on_stop_sending(
        &mut self,
        id: StreamId,
        code: VarInt,
        queues: &mut PendingQueues,
    ) {
        if let Some(half) = self.halves.get_mut(id).filter(|half| half.stopped.is_none()) {
            half.stopped = Some(code);
            queues.push_event(Event::Stopped(id, code));
            self.reset(id, code, queues);
        }
    }

    pub(super) fn on_max_stream_data(
        &mut self,
        id: StreamId,
        limit: u64,
        queues: &mut PendingQueues,
    ) {
        if let Some(half) = self.halves.get_mut(id) {
            half.credit.raise(limit);
            half.wake_if_worth_it(id, queues);
        }
    }

    /// Returns whether the half may be done with.
    #[inline]
    pub(super) fn on_acked(&mut self, span: StreamSpan) -> bool {
        let Some(half) = self.halves.get_mut(span.id) else { return false };
        let before = half.buffer.held();
        half.on_acked(span);
        self.room.held -= before - half.buffer.held();
        half.is_delivered()
    }

    pub(super) fn on_reset_acked(&mut self, id: StreamId) {
        if let Some(SendHalf { state: State::Reset { acked, .. }, .. }) = self.halves.get_mut(id) {
            *acked = true;
        }
    }

    pub(crate) fn on_lost(&mut self, span: StreamSpan) {
        if let Some(half) = self.halves.get_mut(span.id) {
            half.on_lost(span, !self.quiceh_compat);
            self.enqueue(span.id);
        }
    }

    /// Frees the half if both the peer and the application are done with it.
    pub(super) fn free_if_done(&mut self, id: StreamId, queues: &mut PendingQueues) -> bool {
        let Some(half) = self.halves.get(id).filter(|half| half.released && half.is_delivered())
        else {
            return false;
        };
        if half.scheduled {
            self.schedule.remove(half.priority, id);
        }
        if half.wait.is_some() {
            self.room.remove_waiter(id);
        }
        self.halves.remove(id);
        queues.push_event(Event::Finished(id));
        true
    }

    pub(super) fn reset_frame(&self, id: StreamId) -> Option<Frame<'static>> {
        let half = self.halves.get(id)?;
        let State::Reset { code, acked: false } = half.state else { return None };
        let (final_size, reliable_size) = (half.buffer.end(), half.reliable_size);
        // The parameters that early data relied on may have been replaced since the reset.
        Some(match reliable_size > 0 && self.can_reset_reliably {
            true => Frame::ResetStreamAt { id, code, final_size, reliable_size },
            false => Frame::ResetStream { id, code, final_size },
        })
    }

    #[inline]
    pub(super) fn has_data(&self) -> bool {
        self.schedule.current().is_some()
    }

    /// Fills the packet. Small frames are copied into it; the last is returned instead.
    #[inline]
    pub(super) fn write_data(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        queues: &mut PendingQueues,
    ) -> Option<StreamSpan> {
        if self.quiceh_compat && !packet.is_empty() {
            return None;
        }
        loop {
            let id = self.schedule.current()?;
            let half = self.halves.get_mut(id)?;
            let Some(pending) = half.pending() else {
                half.scheduled = false;
                self.schedule.remove(half.priority, id);
                continue;
            };
            let (wanted, room) =
                ((pending.end - pending.start) as usize, packet.tail_room(id, pending.start)?);
            if room < wanted.min(MIN_FRAME) {
                return None;
            }
            let is_resend = pending.start < half.buffer.sent();
            let span = half.take(id, pending.start, wanted.min(room));
            packet.record(SentFrame::Stream(span));
            self.bytes_sent += u64::from(span.len);
            self.bytes_resent += if is_resend { span.len.into() } else { 0 };
            half.wake_if_worth_it(id, queues);
            half.scheduled = half.has_pending();
            match half.scheduled {
                true => self.schedule.on_sent(span.len),
                false => self.schedule.remove(half.priority, id),
            }
            if self.quiceh_compat || room < wanted + MIN_FRAME || self.schedule.current().is_none()
            {
                return Some(span);
            }
            packet.push_data(
                &StreamFields { span, with_len: true },
                &half.buffer,
                span.offset,
                wanted,
            );
        }
    }

    /// The data of a span that has just been taken for a packet.
    #[inline(always)]
    pub(crate) fn tail(&self, span: StreamSpan) -> Option<FinalStreamFrame<'_>> {
        self.halves.get(span.id).map(|half| FinalStreamFrame { span, source: &half.buffer })
    }
}

/// What trains need.
impl SendStreams {
    #[inline]
    pub(crate) fn pending_data(&self) -> Option<PendingStreamData<'_>> {
        let id = self.schedule.current()?;
        PendingStreamData::of(id, &self.halves.get(id)?.buffer, self.schedule.rest_of_turn())
    }

    /// The start of the [`pending_data`](Self::pending_data) has been sent.
    #[inline]
    pub(super) fn on_pending_data_sent(&mut self, span: StreamSpan, queues: &mut PendingQueues) {
        let Some(half) = self.halves.get_mut(span.id) else { return };
        self.bytes_sent += u64::from(span.len);
        self.bytes_resent += if span.offset < half.buffer.sent() { span.len.into() } else { 0 };
        half.buffer.on_sent(span.offset..span.end());
        half.wake_if_worth_it(span.id, queues);
        self.schedule.on_sent(span.len);
    }
}

/// What several paths need.
impl SendStreams {
    /// Takes the next `len` new bytes for one path to send, unless the stream is near its end,
    /// where every path should be able to help.
    pub(super) fn take_run(&mut self, len: u32, queues: &mut PendingQueues) -> Option<StreamSpan> {
        let id = self.schedule.current()?;
        let half = self.halves.get_mut(id)?;
        let offset = half.pending()?.start;
        if offset < half.buffer.sent() || half.buffer.unsent() < 2 * u64::from(len) {
            return None;
        }
        let run = half.take(id, offset, len as usize);
        half.wake_if_worth_it(id, queues);
        self.schedule.on_sent(len);
        Some(run)
    }

    /// Cuts off the start of `span` that has been acknowledged. Returns whether anything is left.
    pub(crate) fn trim(&self, span: &mut StreamSpan) -> bool {
        let Some(half) = self.halves.get(span.id) else { return false };
        let (offset, end) = (half.buffer.first_unacked(span.offset).min(span.end()), span.end());
        (span.offset, span.len) = (offset, (end - offset) as u32);
        span.len > 0 || (span.fin && half.state == State::Finished(Fin::Sent))
    }

    /// Takes as much off the start of a [trimmed](Self::trim) `span` as fits at the packet's end.
    pub(crate) fn write_span(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        span: &mut StreamSpan,
        is_copy: bool,
    ) -> Option<StreamSpan> {
        let wanted = self.halves.get(span.id).map(|_| span.len as usize)?;
        let room = packet.tail_room(span.id, span.offset);
        let len = room.filter(|&room| room >= wanted.min(MIN_FRAME))?.min(wanted) as u32;
        let part = StreamSpan { len, fin: span.fin && len == span.len, ..*span };
        (span.offset, span.len) = (part.end(), span.len - len);
        packet.record(SentFrame::Stream(part));
        self.bytes_sent += u64::from(len);
        self.bytes_resent += if is_copy { len.into() } else { 0 };
        Some(part)
    }
}
