//! The receiving halves of all streams, and what they share.

mod growth;
mod reset;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::map::StreamMap;
use super::queues::PendingQueues;
use super::recv_half::{ReadError, RecvHalf, State};
use super::window::RecvWindow;
use crate::buffer::pool::{Allocator, Pool};
use crate::buffer::recv::{DecryptTarget, FreeRegion, RecvBuffer};
use crate::config::TransportConfig;
use crate::error::{ErrorCode, TransportError};
use crate::packet::numbering::Truncated;
use crate::packet::record::StreamControl;
use crate::types::{Dir, StreamId};
use crate::wire::frame::{Frame, StreamSpan};
use growth::Growth;

/// A stream that gets nothing for between one and two of these gives its empty blocks back.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A one-way stream that has brought no more than this is likely to be a control stream, which
/// sends a few frames and then idles. It gives its block back as soon as it has been read.
const CONTROL_STREAM_BYTES: u64 = 512;

/// A place for a packet's plaintext, with what is needed to use it.
pub(crate) struct Destination<'a> {
    pub(crate) decrypt_target: DecryptTarget<'a>,
    pub(crate) offset: u64,
    /// The count of copied bytes.
    pub(crate) copied: &'a mut u64,
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Handled,
    /// The half is gone now.
    Freed,
    /// There is no such half, yet or any more.
    Unknown,
}

#[derive(Debug)]
pub(crate) struct RecvStreams {
    pub(super) halves: StreamMap<RecvHalf>,
    window: RecvWindow,
    growth: Growth,
    pub(super) allocator: Allocator,
    sweep_at: Option<Instant>,
}

impl RecvStreams {
    pub(super) fn new(config: &TransportConfig, pool: Arc<Pool>) -> Self {
        let (window, growth) = (RecvWindow::new(config.connection_window), Growth::new(config));
        let allocator = Allocator::new(pool, config.max_datagram(), growth.block_budget(&window));
        Self { halves: StreamMap::default(), window, growth, allocator, sweep_at: None }
    }

    pub(super) fn bytes_received(&self) -> u64 {
        self.window.arrived
    }

    pub(super) fn open(&mut self, id: StreamId, early: bool) {
        self.halves.insert(id, self.growth.new_half(early));
    }

    /// Where to decrypt a packet whose unauthenticated header names this stream and offset.
    #[inline(always)]
    pub(crate) fn destination(
        &mut self,
        id: StreamId,
        offset: Truncated,
        len: usize,
    ) -> Option<Destination<'_>> {
        let buffer = &mut self.halves.get_mut(id)?.buffer;
        let offset = offset.expand(buffer.prefix());
        let decrypt_target = buffer.decrypt_target(offset, len)?;
        Some(Destination { decrypt_target, offset, copied: &mut self.allocator.copied })
    }

    /// Where to decrypt a train whose first, unauthenticated header names this stream and offset.
    #[inline]
    pub(crate) fn named_region(
        &mut self,
        id: StreamId,
        offset: Truncated,
    ) -> Option<FreeRegion<'_>> {
        let buffer = &mut self.halves.get_mut(id)?.buffer;
        buffer.free_region(offset.expand(buffer.prefix()), false, &mut self.allocator)
    }

    /// Where to decrypt a train that would bring what is missing next after `offset`.
    #[inline]
    pub(crate) fn predicted_region(&mut self, id: StreamId, offset: u64) -> Option<FreeRegion<'_>> {
        let half = self.halves.get_mut(id)?;
        let offset = Some(half.buffer.first_missing(offset)).filter(|&at| half.may_have(at))?;
        half.buffer.free_region(offset, true, &mut self.allocator)
    }

    /// Takes a STREAM frame. Without `data`, that lies at its [`destination`](Self::destination).
    #[inline]
    pub(super) fn on_data(
        &mut self,
        span: StreamSpan,
        data: Option<&[u8]>,
        queues: &mut PendingQueues,
    ) -> Result<Outcome, TransportError> {
        let Some(half) = self.halves.get_mut(span.id) else { return Ok(Outcome::Unknown) };
        half.admit(span.end(), span.fin, &mut self.window)?;
        self.window.arrived += u64::from(span.len);
        if half.state != State::Open {
            return Ok(self.settle(span.id, queues));
        }
        match data {
            None => half.buffer.commit(span.offset..span.end(), &mut self.allocator),
            Some(data) if span.offset == 0 && span.fin => {
                half.buffer.insert_whole(data, &mut self.allocator)
            }
            Some(data) => half.buffer.insert(span.offset, data, &mut self.allocator),
        }
        if half.buffer.is_too_fragmented() {
            return Err(ErrorCode::PROTOCOL_VIOLATION.because("too many gaps in a stream"));
        }
        half.buffer.charge_for_gaps(&mut self.allocator);
        if half.final_size.is_none() {
            half.buffer.prepare_for_more(&mut self.allocator);
        }
        half.active = true;
        half.advance_in_order(&mut self.window);
        half.window.arrived += u64::from(span.len);
        if half.window.take_tuning() {
            self.growth.queue(span.id);
        }
        if !half.announced && half.is_readable() {
            half.announce(span.id, queues);
        }
        if half.buffer.awaited() > span.offset || self.window.remaining() == 0 {
            half.release(&mut self.window);
            self.update_window(true, queues);
        }
        Ok(Outcome::Handled)
    }

    pub(super) fn update_window(&mut self, starving: bool, queues: &mut PendingQueues) {
        if self.window.take_update(starving) {
            queues.push_frame(StreamControl::MaxData);
        }
    }

    /// Gives back credit, and frees the half if both ends are done with it.
    fn settle(&mut self, id: StreamId, queues: &mut PendingQueues) -> Outcome {
        let Some(half) = self.halves.get_mut(id) else { return Outcome::Unknown };
        half.release(&mut self.window);
        let open = half.state == State::Open;
        if !open {
            half.advance_in_order(&mut self.window);
            self.growth.forget(half);
        } else if half.final_size.is_none() && half.window.take_update(false) {
            queues.push_frame(StreamControl::MaxStreamData(id));
            if half.window.take_tuning() {
                self.growth.queue(id);
            }
        }
        if !half.active || (half.window.used <= CONTROL_STREAM_BYTES && id.dir() == Dir::Uni) {
            half.buffer.shrink(&mut self.allocator);
        }
        let is_done = half.state == State::Released && half.final_size.is_some();
        let starving = !open || !half.is_readable() || half.is_complete();
        self.update_window(starving, queues);
        if !is_done {
            return Outcome::Handled;
        }
        self.halves.remove(id);
        Outcome::Freed
    }

    /// Lets `access` at the buffer of an open stream. It is told whether all data has arrived,
    /// and returns `Ok(None)` for the end of the stream.
    pub(super) fn read<T>(
        &mut self,
        id: StreamId,
        queues: &mut PendingQueues,
        access: impl FnOnce(&mut RecvBuffer, &mut Allocator, bool) -> Result<Option<T>, ReadError>,
    ) -> (Result<Option<T>, ReadError>, Outcome) {
        let Some(half) = self.halves.get_mut(id) else {
            return (Err(ReadError::ClosedStream), Outcome::Unknown);
        };
        let complete = half.is_complete();
        let result = match half.state {
            State::Open => match access(&mut half.buffer, &mut self.allocator, complete) {
                Err(ReadError::Blocked) => {
                    Err(half.due_reset().map_or(ReadError::Blocked, ReadError::Reset))
                }
                result => result,
            },
            State::Reset(code) => Err(ReadError::Reset(code)),
            State::Released => Err(ReadError::ClosedStream),
        };
        if matches!(result, Ok(None) | Err(ReadError::Reset(_))) {
            half.state = State::Released;
            half.buffer.discard(&mut self.allocator);
        }
        (result, self.settle(id, queues))
    }

    pub(super) fn max_data_frame(&mut self) -> Frame<'static> {
        Frame::MaxData(self.window.announce())
    }

    pub(super) fn max_stream_data_frame(&mut self, id: StreamId) -> Option<Frame<'static>> {
        let half = self.halves.get_mut(id).filter(|half| half.expects_credit())?;
        Some(Frame::MaxStreamData { id, limit: half.window.announce() })
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.halves.shrink_to_fit();
        self.growth.shrink_to_fit();
    }

    /// The memory that the halves hold.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.allocator.held()
    }

    /// Called after each batch of packets.
    pub(crate) fn arm_sweep(&mut self, now: Instant) {
        if self.sweep_at.is_none() && self.allocator.held() > 0 {
            self.sweep_at = Some(now + SWEEP_INTERVAL);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.sweep_at
    }

    pub(crate) fn on_timeout(&mut self, now: Instant) {
        if self.sweep_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        for half in self.halves.values_mut() {
            match std::mem::take(&mut half.active) {
                true => self.sweep_at = Some(now + SWEEP_INTERVAL),
                false => half.buffer.shrink(&mut self.allocator),
            }
        }
    }
}
