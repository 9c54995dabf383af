//! Ends a receiving half early: the peer's resets, and this end's stops (RFC 9000 §3.2, §3.5).

use super::{Outcome, RecvStreams};
use crate::error::{ErrorCode, TransportError};
use crate::packet::record::StreamControl;
use crate::stream::queues::PendingQueues;
use crate::stream::recv_half::{Reset, State};
use crate::types::{StreamId, VarInt};

impl RecvStreams {
    /// A reliable size can only fall (draft-ietf-quic-reliable-stream-reset §5.2).
    pub(in crate::stream) fn on_reset(
        &mut self,
        id: StreamId,
        mut reset: Reset,
        final_size: u64,
        queues: &mut PendingQueues,
    ) -> Result<Outcome, TransportError> {
        let Some(half) = self.halves.get_mut(id) else { return Ok(Outcome::Unknown) };
        // RFC 9000 §3.2: a stream that has arrived whole may still be delivered.
        let was_complete = half.is_complete();
        half.admit(final_size, true, &mut self.window)?;
        if let Some(earlier) = &half.pending_reset {
            if earlier.code != reset.code {
                return Err(ErrorCode::STREAM_STATE_ERROR.because("a reset's code changed"));
            }
            reset.reliable_size = reset.reliable_size.min(earlier.reliable_size);
        }
        if half.is_open() && !was_complete {
            if reset.reliable_size > half.buffer.position() {
                half.pending_reset = Some(Box::new(reset));
            } else {
                half.state = State::Reset(reset.code);
                half.buffer.discard(&mut self.allocator);
            }
            half.announce(id, queues);
        }
        Ok(self.settle(id, queues))
    }

    /// The application wants no more.
    pub(in crate::stream) fn stop(
        &mut self,
        id: StreamId,
        code: VarInt,
        queues: &mut PendingQueues,
    ) -> Outcome {
        let Some(half) = self.halves.get_mut(id).filter(|half| half.state != State::Released)
        else {
            return Outcome::Unknown;
        };
        if half.is_open() && !half.is_complete() {
            queues.push_frame(StreamControl::StopSending(id, code));
        }
        half.state = State::Released;
        half.buffer.discard(&mut self.allocator);
        self.settle(id, queues)
    }

    /// Stops a half that has not arrived whole, and has the application read that as a reset.
    pub(in crate::stream) fn abort(
        &mut self,
        id: StreamId,
        code: VarInt,
        queues: &mut PendingQueues,
    ) {
        if let Some(half) = self.halves.get_mut(id).filter(|it| it.is_open() && !it.is_complete()) {
            queues.push_frame(StreamControl::StopSending(id, code));
            half.state = State::Reset(half.pending_reset.as_ref().map_or(code, |it| it.code));
            half.buffer.discard(&mut self.allocator);
            half.announce(id, queues);
            self.settle(id, queues);
        }
    }
}
