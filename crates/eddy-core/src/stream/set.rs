//! All streams of a connection: routes frames to their halves and keeps count.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ids::StreamIds;
use super::queues::PendingQueues;
use super::recv_half::Reset;
use super::recv_streams::{Outcome, RecvStreams};
use super::send_half::SendHalf;
use super::send_streams::SendStreams;
use crate::buffer::pool::Pool;
use crate::buffer::recv::Headroom;
use crate::config::{TransportConfig, Window};
use crate::error::{ErrorCode, TransportError};
use crate::event::Event;
use crate::packet::builder::PacketBuilder;
use crate::packet::record::{SentFrame, StreamControl};
use crate::stats::Stats;
use crate::types::{Dir, Side, StreamId, VarInt};
use crate::version::Version;
use crate::wire::frame::{Frame, StreamSpan};
use crate::wire::params::{Limits, TransportParameters};

/// The longest frame that a [`StreamControl`] can become: a type and four 8-byte integers.
const MAX_CONTROL_FRAME: usize = 33;

#[derive(Debug)]
pub(crate) struct Streams {
    pub(super) ids: StreamIds,
    pub(crate) recv_streams: RecvStreams,
    pub(crate) send_streams: SendStreams,
    pub(super) queues: PendingQueues,
    peer: Limits,
}

/// Which half of a stream a frame is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Half {
    Receiving,
    Sending,
}

impl Streams {
    pub(crate) fn new(side: Side, config: &TransportConfig, pool: Arc<Pool>) -> Self {
        Self {
            ids: StreamIds::new(side, [config.max_bidi_streams, config.max_uni_streams]),
            recv_streams: RecvStreams::new(config, pool),
            send_streams: SendStreams::new(config.send_buffer),
            queues: PendingQueues::default(),
            peer: Limits::default(),
        }
    }

    /// Takes the peer's parameters. They may replace those remembered for early data. Returns
    /// false if streams opened under the old ones are not valid under the new.
    pub(crate) fn configure(&mut self, version: Version, params: &TransportParameters) -> bool {
        let limits = params.limits;
        if self.has_opened()
            && (version.is_reversed() != self.ids.reserves_zero || limits.is_below(&self.peer))
        {
            return false;
        }
        if !self.has_opened() {
            (self.ids.local, self.send_streams.room.credit) = Default::default();
        }
        let quiceh_compat = version.is_reversed() && !params.reverso_conforming;
        (self.ids.reserves_zero, self.ids.quiceh_compat, self.send_streams.quiceh_compat) =
            (version.is_reversed(), quiceh_compat, quiceh_compat);
        self.peer = limits;
        self.send_streams.can_reset_reliably = params.reset_stream_at;
        self.send_streams.room.credit.raise(limits.max_data);
        self.on_max_streams(Dir::Bi, limits.max_streams_bidi);
        self.on_max_streams(Dir::Uni, limits.max_streams_uni);
        for id in self.send_streams.halves.ids() {
            self.send_streams.on_max_stream_data(id, self.initial_send_limit(id), &mut self.queues);
        }
        true
    }

    /// How many receiving and sending halves there are.
    #[inline]
    pub(crate) fn halves(&self) -> usize {
        self.recv_streams.halves.len() + self.send_streams.halves.len()
    }

    /// Whether this end has ever opened a stream.
    pub(crate) fn has_opened(&self) -> bool {
        self.ids.local.iter().any(|credit| credit.used > 0)
    }

    /// Whether the peer needs the workarounds for quiceh.
    #[inline]
    pub(crate) fn needs_quiceh_compat(&self) -> bool {
        self.send_streams.quiceh_compat
    }

    fn initial_send_limit(&self, id: StreamId) -> u64 {
        match (id.dir(), self.ids.is_local(id)) {
            (Dir::Uni, _) => self.peer.max_stream_data_uni,
            (Dir::Bi, true) => self.peer.max_stream_data_bidi_remote,
            (Dir::Bi, false) => self.peer.max_stream_data_bidi_local,
        }
    }

    fn has_half(&self, id: StreamId, half: Half) -> bool {
        id.dir() == Dir::Bi || self.ids.is_local(id) == (half == Half::Sending)
    }

    fn create(&mut self, id: StreamId, early: bool) {
        if self.has_half(id, Half::Receiving) {
            self.recv_streams.open(id, early);
        }
        if self.has_half(id, Half::Sending) {
            self.send_streams.halves.insert(id, SendHalf::new(self.initial_send_limit(id)));
        }
    }

    pub(crate) fn open(&mut self, dir: Dir) -> Option<StreamId> {
        let id = self.ids.open(dir);
        match id {
            Some(id) => self.create(id, false),
            None if self.ids.local[dir as usize].take_blocked_signal() => {
                self.queues.push_frame(StreamControl::StreamsBlocked(dir));
            }
            None => {}
        }
        id
    }

    pub(crate) fn accept(&mut self, dir: Dir) -> Option<StreamId> {
        self.ids.accept(dir)
    }

    /// Checks that a frame may be for this half of `id`, and opens the streams that it implies.
    fn admit(&mut self, id: StreamId, half: Half, early: bool) -> Result<(), TransportError> {
        if !self.has_half(id, half) {
            return Err(
                ErrorCode::STREAM_STATE_ERROR.because("a frame against a stream's direction")
            );
        }
        for new in self.ids.admit(id)? {
            self.create(new, early);
            self.queues.push_incoming(id.dir());
        }
        self.update_stream_limit(id.dir());
        Ok(())
    }

    pub(crate) fn set_concurrency(&mut self, dir: Dir, count: u32) {
        if self.ids.set_concurrency(dir, count) {
            self.queues.push_frame(StreamControl::MaxStreams(dir));
        }
    }

    pub(crate) fn set_receive_window(&mut self, window: Window) {
        self.recv_streams.set_window(window, &mut self.queues);
    }

    pub(crate) fn set_stream_receive_window(&mut self, window: Window) {
        self.recv_streams.set_stream_window(window, &mut self.queues);
    }

    fn update_stream_limit(&mut self, dir: Dir) {
        if self.ids.take_update(dir) {
            self.queues.push_frame(StreamControl::MaxStreams(dir));
        }
    }

    /// Counts the stream as closed if its receiving half was the last to go.
    pub(super) fn after_receiving(&mut self, id: StreamId, outcome: Outcome) {
        if outcome == Outcome::Freed && !self.send_streams.halves.contains(id) {
            self.on_closed(id);
        }
    }

    /// Frees the sending half if it is done, and counts the stream as closed if that was the last.
    pub(super) fn after_sending(&mut self, id: StreamId) {
        if self.send_streams.free_if_done(id, &mut self.queues)
            && !self.recv_streams.halves.contains(id)
        {
            self.on_closed(id);
        }
    }

    fn on_closed(&mut self, id: StreamId) {
        self.ids.on_closed(id);
        self.update_stream_limit(id.dir());
    }

    /// Takes the data that a train has left in a [`FreeRegion`](crate::buffer::recv::FreeRegion).
    #[inline]
    pub(crate) fn on_train(
        &mut self,
        span: StreamSpan,
        headroom: Headroom,
    ) -> Result<(), TransportError> {
        if headroom == Headroom::Spare
            && let Some(half) = self.recv_streams.halves.get_mut(span.id)
        {
            half.buffer.skip_headroom();
        }
        self.on_data(span, None, false)
    }

    /// Takes a STREAM frame. Without `data`, that lies at its [`destination`](RecvStreams::destination).
    #[inline]
    pub(crate) fn on_data(
        &mut self,
        span: StreamSpan,
        data: Option<&[u8]>,
        early: bool,
    ) -> Result<(), TransportError> {
        match self.recv_streams.on_data(span, data, &mut self.queues)? {
            Outcome::Handled => Ok(()),
            outcome => self.on_data_at_either_end(span, data, early, outcome),
        }
    }

    /// The rare frame that opens a stream, ends a stopped one or comes after the end.
    #[inline(never)]
    fn on_data_at_either_end(
        &mut self,
        span: StreamSpan,
        data: Option<&[u8]>,
        early: bool,
        mut outcome: Outcome,
    ) -> Result<(), TransportError> {
        if outcome == Outcome::Unknown {
            self.admit(span.id, Half::Receiving, early)?;
            outcome = self.recv_streams.on_data(span, data, &mut self.queues)?;
        }
        self.after_receiving(span.id, outcome);
        Ok(())
    }

    /// Takes any frame that manages streams.
    pub(crate) fn on_control(
        &mut self,
        frame: Frame<'_>,
        early: bool,
    ) -> Result<(), TransportError> {
        match frame {
            Frame::ResetStream { id, code, final_size } => {
                self.on_reset(id, Reset { code, reliable_size: 0 }, final_size, early)?;
            }
            Frame::ResetStreamAt { id, code, final_size, reliable_size } => {
                self.on_reset(id, Reset { code, reliable_size }, final_size, early)?;
            }
            Frame::StopSending { id, code } => {
                self.admit(id, Half::Sending, early)?;
                self.send_streams.on_stop_sending(id, code, &mut self.queues);
            }
            Frame::MaxStreamData { id, limit } => {
                self.admit(id, Half::Sending, early)?;
                self.send_streams.on_max_stream_data(id, limit, &mut self.queues);
            }
            Frame::StreamDataBlocked { id, .. } => self.admit(id, Half::Receiving, early)?,
            Frame::MaxData(limit) => _ = self.send_streams.room.credit.raise(limit),
            Frame::MaxStreams { dir, limit } => self.on_max_streams(dir, limit),
            Frame::DataBlocked(_) => self.recv_streams.update_window(true, &mut self.queues),
            _ => {}
        }
        Ok(())
    }

    fn on_reset(
        &mut self,
        id: StreamId,
        reset: Reset,
        final_size: u64,
        early: bool,
    ) -> Result<(), TransportError> {
        self.admit(id, Half::Receiving, early)?;
        let outcome = self.recv_streams.on_reset(id, reset, final_size, &mut self.queues)?;
        self.after_receiving(id, outcome);
        Ok(())
    }

    /// Ends both halves as if the peer had, and tells the peer.
    pub(crate) fn abort(&mut self, id: StreamId, code: VarInt) {
        self.send_streams.on_stop_sending(id, code, &mut self.queues);
        self.recv_streams.abort(id, code, &mut self.queues);
    }

    fn on_max_streams(&mut self, dir: Dir, limit: u64) {
        let credit = &mut self.ids.local[dir as usize];
        let was_blocked = credit.remaining() == 0;
        if credit.raise(limit) && was_blocked {
            self.queues.push_openable(dir);
        }
    }

    #[inline]
    pub(crate) fn on_data_acked(&mut self, span: StreamSpan) {
        if self.send_streams.on_acked(span) {
            self.after_sending(span.id);
        }
    }

    pub(crate) fn on_control_acked(&mut self, control: StreamControl) {
        if let StreamControl::Reset(id) = control {
            self.send_streams.on_reset_acked(id);
            self.after_sending(id);
        }
    }

    pub(crate) fn on_control_lost(&mut self, control: StreamControl) {
        use StreamControl::*;
        // Any number of streams may have come and gone since the frame was sent.
        let is_needed = match control {
            MaxStreamData(id) | StopSending(id, _) => self.recv_streams.halves.contains(id),
            Reset(id) | StreamDataBlocked(id) => self.send_streams.halves.contains(id),
            MaxData | MaxStreams(_) | DataBlocked | StreamsBlocked(_) => true,
        };
        if is_needed {
            self.queues.push_frame_again(control);
        }
    }

    #[inline]
    pub(crate) fn has_control(&self) -> bool {
        !self.queues.frames.is_empty()
    }

    #[inline]
    pub(crate) fn has_data(&self) -> bool {
        self.send_streams.has_data()
    }

    /// Resizes the receive windows that are [due](RecvStreams::take_tuning).
    pub(crate) fn tune_windows(&mut self, round: Duration, allowance: u64, now: Instant) {
        self.recv_streams.tune(round, allowance, now, &mut self.queues);
    }

    pub(crate) fn write_control(&mut self, packet: &mut PacketBuilder<'_>) {
        while packet.room() >= MAX_CONTROL_FRAME {
            let Some(control) = self.queues.next_frame() else { return };
            if let Some(frame) = self.control_frame(control) {
                packet.push_tracked(frame, SentFrame::StreamControl(control));
            }
        }
    }

    /// `None` if the frame is no longer needed (RFC 9000 §13.3).
    fn control_frame(&mut self, control: StreamControl) -> Option<Frame<'static>> {
        Some(match control {
            StreamControl::MaxData => self.recv_streams.max_data_frame(),
            StreamControl::MaxStreamData(id) => self.recv_streams.max_stream_data_frame(id)?,
            StreamControl::MaxStreams(dir) => {
                Frame::MaxStreams { dir, limit: self.ids.announce(dir) }
            }
            StreamControl::Reset(id) => self.send_streams.reset_frame(id)?,
            StreamControl::StopSending(id, code) => {
                self.recv_streams.halves.contains(id).then_some(Frame::StopSending { id, code })?
            }
            StreamControl::DataBlocked => {
                Frame::DataBlocked(self.send_streams.room.credit.blocked_limit()?)
            }
            StreamControl::StreamDataBlocked(id) => Frame::StreamDataBlocked {
                id,
                limit: self.send_streams.halves.get_mut(id)?.credit.blocked_limit()?,
            },
            StreamControl::StreamsBlocked(dir) => {
                Frame::StreamsBlocked { dir, limit: self.ids.local[dir as usize].blocked_limit()? }
            }
        })
    }

    #[inline]
    pub(crate) fn write_data(&mut self, packet: &mut PacketBuilder<'_>) -> Option<StreamSpan> {
        self.send_streams.write_data(packet, &mut self.queues)
    }

    #[inline]
    pub(crate) fn on_pending_data_sent(&mut self, span: StreamSpan) {
        self.send_streams.on_pending_data_sent(span, &mut self.queues);
    }

    pub(crate) fn take_run(&mut self, len: u32) -> Option<StreamSpan> {
        self.send_streams.take_run(len, &mut self.queues)
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.queues.events.is_empty() || self.send_streams.room.can_wake_waiters()
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.send_streams.wake_starved(&mut self.queues);
        let event = self.queues.next_event()?;
        if let Event::Readable(id) = event
            && let Some(half) = self.recv_streams.halves.get_mut(id)
        {
            half.announced = false;
        }
        Some(event)
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.recv_streams.shrink_to_fit();
        self.send_streams.shrink_to_fit();
        self.queues.shrink_to_fit();
    }

    /// The counters that concern streams.
    pub(crate) fn stats(&self) -> Stats {
        Stats {
            stream_bytes_received: self.recv_streams.bytes_received(),
            stream_bytes_copied: self.recv_streams.allocator.copied,
            stream_bytes_sent: self.send_streams.bytes_sent,
            stream_bytes_resent: self.send_streams.bytes_resent,
            receive_memory: self.recv_streams.allocator.held(),
            ..Stats::default()
        }
    }
}
