//! The application's view of one stream.

use bytes::{Bytes, BytesMut};

use super::recv_half::{ReadError, State};
use super::send_half::{SendHalf, State as SendState, WriteError};
use super::set::Streams;
use crate::buffer::pool::Allocator;
use crate::buffer::recv::RecvBuffer;
use crate::types::{StreamId, VarInt};

/// A piece of a stream that is read out of order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chunk {
    /// Where it belongs in the stream.
    pub offset: u64,
    /// Its data.
    pub bytes: Bytes,
}

/// The receiving half of a stream, borrowed from its connection.
///
/// The same calls work under every version. Under VReverso the bytes that they give have been
/// decrypted where they lie. Under the others that takes a [right guess], and a wrong one costs a
/// copy.
///
/// A stream is freed when a call has reported its end or its reset, or when it is stopped.
///
/// Calls fail with [`ReadError::Reset`] if the peer has abandoned the stream, and with
/// [`ReadError::ClosedStream`] once it is freed. Those that need data give [`ReadError::Blocked`]
/// until it is there.
///
/// [right guess]: crate::TransportConfig::speculate
#[derive(Debug)]
pub struct RecvStream<'a> {
    pub(crate) streams: &'a mut Streams,
    pub(crate) id: StreamId,
}

impl RecvStream<'_> {
    /// Lets an ordered read at the buffer.
    #[inline]
    fn access<T>(
        &mut self,
        access: impl FnOnce(&mut RecvBuffer, &mut Allocator, bool) -> Result<Option<T>, ReadError>,
    ) -> Result<Option<T>, ReadError> {
        self.access_any(|buffer, allocator, complete| match buffer.is_unordered() {
            true => Err(ReadError::IllegalOrderedRead),
            false => access(buffer, allocator, complete),
        })
    }

    fn access_any<T>(
        &mut self,
        access: impl FnOnce(&mut RecvBuffer, &mut Allocator, bool) -> Result<Option<T>, ReadError>,
    ) -> Result<Option<T>, ReadError> {
        let (result, outcome) =
            self.streams.recv_streams.read(self.id, &mut self.streams.queues, access);
        self.streams.after_receiving(self.id, outcome);
        result
    }

    fn change(
        &mut self,
        change: impl FnOnce(&mut RecvBuffer, &mut Allocator),
    ) -> Result<(), ReadError> {
        let changed = self.access(|buffer, allocator, _| {
            change(buffer, allocator);
            Ok(Some(()))
        });
        changed.map(drop)
    }

    /// Runs `take` if there is at least one byte to take.
    fn take<T>(
        &mut self,
        take: impl FnOnce(&mut RecvBuffer, &mut Allocator) -> T,
    ) -> Result<Option<T>, ReadError> {
        self.access(|buffer, allocator, complete| {
            buffer.await_any();
            match buffer.position() < buffer.prefix() {
                true => Ok(Some(take(buffer, allocator))),
                false if complete => Ok(None),
                false => {
                    buffer.rewind(allocator);
                    Err(ReadError::Blocked)
                }
            }
        })
    }

    /// Takes up to `max` bytes without copying them. `None` at the end of the stream.
    ///
    /// The bytes keep their block of up to 256 KiB alive: copy small pieces that are kept long.
    pub fn read(&mut self, max: usize) -> Result<Option<Bytes>, ReadError> {
        self.take(|buffer, allocator| buffer.read(max, allocator))
    }

    /// Takes up to `max` bytes from anywhere in the stream, so that a lost packet does not hold up
    /// later ones. Each byte is given once, and those beyond a gap are copied. `None` when all
    /// have been given. Any other read then fails with [`ReadError::IllegalOrderedRead`].
    pub fn read_unordered(&mut self, max: usize) -> Result<Option<Chunk>, ReadError> {
        self.access_any(|buffer, allocator, complete| {
            buffer.await_any();
            match buffer.read_unordered(max, allocator) {
                Some((offset, bytes)) => Ok(Some(Chunk { offset, bytes })),
                None if complete => Ok(None),
                None => Err(ReadError::Blocked),
            }
        })
    }

    /// Copies bytes to `out` and returns how many. `None` at the end of the stream.
    pub fn read_slice(&mut self, out: &mut [u8]) -> Result<Option<usize>, ReadError> {
        self.take(|buffer, allocator| {
            let mut filled = 0;
            while filled < out.len() && buffer.position() < buffer.prefix() {
                let piece = buffer.read(out.len() - filled, allocator);
                out[filled..filled + piece.len()].copy_from_slice(&piece);
                filled += piece.len();
            }
            allocator.copied += filled as u64;
            filled
        })
    }

    /// Shows the next bytes without consuming or copying them. `None` at the end of the stream.
    ///
    /// It shows the same bytes until they are consumed. To see more at once, [`gather`] them.
    ///
    /// [`gather`]: Self::gather
    pub fn peek(&mut self) -> Result<Option<Bytes>, ReadError> {
        self.take(|buffer, allocator| buffer.peek(allocator).clone())
    }

    /// Consumes `len` bytes that [`peek`](Self::peek) has shown, or as many as have arrived.
    pub fn consume(&mut self, len: usize) {
        // A reset is left for the next read to report.
        if self.streams.recv_streams.halves.get(self.id).is_some_and(|half| half.is_open()) {
            _ = self.change(|buffer, allocator| buffer.consume(len, allocator));
        }
    }

    /// Has the next `len` bytes arrive as one piece, however small the windows are.
    ///
    /// It is `Blocked` until they are there or the stream has ended. The next [`read`] or
    /// [`peek`] then gives them all. This may allocate `len` bytes at once, so check a length that
    /// came from the peer. Bytes that had already arrived may be copied.
    ///
    /// # Errors
    ///
    /// [`ReadError::OutOfMemory`] if that allocation fails.
    ///
    /// [`read`]: Self::read
    /// [`peek`]: Self::peek
    pub fn gather(&mut self, len: usize) -> Result<(), ReadError> {
        self.access(|buffer, allocator, complete| {
            let available = (buffer.prefix() - buffer.position()) as usize;
            let len = if complete { len.min(available) } else { len };
            buffer.gather(len, allocator).ok_or(ReadError::OutOfMemory(len))?;
            if available >= len { Ok(Some(())) } else { Err(ReadError::Blocked) }
        })
        .map(drop)
    }

    /// Has the next `buffer.len()` bytes arrive in `buffer`. [`take_filled`] gives it back.
    ///
    /// [`take_filled`]: Self::take_filled
    pub fn fill(&mut self, buffer: BytesMut) -> Result<(), ReadError> {
        let len = buffer.len();
        self.change(|stream, allocator| stream.adopt(buffer, len, allocator))
    }

    /// Takes back the buffer of `len` bytes that was given to [`fill`](Self::fill), once it is
    /// full. It is shorter if the stream ended first.
    pub fn take_filled(&mut self, len: usize) -> Result<BytesMut, ReadError> {
        self.gather(len)?;
        let filled =
            self.access(|buffer, allocator, _| Ok(Some(buffer.read_mut(len, allocator))))?;
        Ok(filled.unwrap_or_default())
    }

    /// Discards the rest of the stream and asks the peer to stop sending it.
    pub fn stop(&mut self, code: VarInt) {
        let outcome = self.streams.recv_streams.stop(self.id, code, &mut self.streams.queues);
        self.streams.after_receiving(self.id, outcome);
    }

    /// Whether a read would give at least one byte.
    pub fn has_data(&self) -> bool {
        self.available() > 0
    }

    /// How many bytes have arrived in order, and are not consumed.
    pub fn available(&self) -> u64 {
        let half = self.streams.recv_streams.halves.get(self.id);
        half.map_or(0, |half| half.buffer.prefix() - half.buffer.position())
    }

    /// How many bytes have been consumed.
    pub fn position(&self) -> u64 {
        self.streams.recv_streams.halves.get(self.id).map_or(0, |half| half.buffer.position())
    }

    /// The code with which the peer has reset the stream. `None` once it cannot any more: the
    /// stream has arrived whole, or is freed. Until either, this is `Blocked`.
    pub fn received_reset(&self) -> Result<Option<VarInt>, ReadError> {
        let Some(half) = self.streams.recv_streams.halves.get(self.id) else { return Ok(None) };
        match (half.state, &half.pending_reset) {
            (State::Reset(code), _) => Ok(Some(code)),
            (State::Open, Some(reset)) => Ok(Some(reset.code)),
            (State::Open, None) if !half.is_complete() => Err(ReadError::Blocked),
            _ => Ok(None),
        }
    }

    /// Whether the stream was opened by 0-RTT data, which an attacker may have replayed.
    pub fn is_early_data(&self) -> bool {
        self.streams.recv_streams.halves.get(self.id).is_some_and(|half| half.early)
    }
}

/// The sending half of a stream, borrowed from its connection.
///
/// A stream is freed when it has been finished or reset, or a call has reported that the peer
/// stopped it, and the peer has acknowledged that.
///
/// Writing and finishing fail with [`WriteError::Stopped`] if the peer wants no more, and with
/// [`WriteError::ClosedStream`] after a finish or a reset. A write without room gives
/// [`WriteError::Blocked`].
#[derive(Debug)]
pub struct SendStream<'a> {
    pub(crate) streams: &'a mut Streams,
    pub(crate) id: StreamId,
}

impl SendStream<'_> {
    fn write_from(
        &mut self,
        source: impl FnMut(usize) -> Option<Bytes>,
    ) -> Result<usize, WriteError> {
        let result = self.streams.send_streams.write(self.id, &mut self.streams.queues, source);
        self.settled(result)
    }

    fn settled<T>(&mut self, result: Result<T, WriteError>) -> Result<T, WriteError> {
        if let Err(WriteError::Stopped(_)) = result {
            self.streams.after_sending(self.id);
        }
        result
    }

    /// Takes as much of `chunks` as there is room for, without copying, and returns how much.
    /// What was taken is removed from them.
    pub fn write_chunks(&mut self, chunks: &mut [Bytes]) -> Result<usize, WriteError> {
        let mut chunks = chunks.iter_mut();
        self.write_from(|room| {
            let chunk = chunks.next()?;
            Some(if chunk.len() <= room { std::mem::take(chunk) } else { chunk.split_to(room) })
        })
    }

    /// Copies as much of `data` as there is room for, and returns how much.
    pub fn write(&mut self, data: &[u8]) -> Result<usize, WriteError> {
        let mut data = Some(data);
        self.write_from(|room| {
            data.take().map(|data| Bytes::copy_from_slice(&data[..room.min(data.len())]))
        })
    }

    /// Ends the stream after what has been written.
    pub fn finish(&mut self) -> Result<(), WriteError> {
        let result = self.streams.send_streams.finish(self.id);
        self.settled(result)
    }

    /// Has all that is written so far delivered even if the stream is reset later, provided that
    /// the peer [takes such resets](crate::Connection::can_reset_reliably). Its reads give that
    /// data, and then the reset.
    pub fn set_reliable_boundary(&mut self) {
        let half = self.streams.send_streams.halves.get_mut(self.id);
        if let Some(half) = half.filter(|half| !matches!(half.state, SendState::Reset { .. })) {
            half.reliable_size = half.buffer.end();
        }
    }

    /// Abandons the stream, also after [`finish`](Self::finish). Data not yet delivered is lost,
    /// unless it lies before the [reliable boundary](Self::set_reliable_boundary).
    pub fn reset(&mut self, code: VarInt) {
        self.streams.send_streams.reset(self.id, code, &mut self.streams.queues);
        if let Some(half) = self.streams.send_streams.halves.get_mut(self.id) {
            half.released = true;
        }
        self.streams.after_sending(self.id);
    }

    /// Streams of higher priority send first, and equals take turns. The default is 0.
    pub fn set_priority(&mut self, priority: i32) {
        self.streams.send_streams.set_priority(self.id, priority);
    }

    /// The stream's priority, until it is freed.
    pub fn priority(&self) -> Option<i32> {
        self.streams.send_streams.halves.get(self.id).map(|half| half.priority)
    }

    /// Whether the stream has been finished, and the peer has yet to acknowledge or stop it.
    pub fn is_delivering(&self) -> bool {
        self.streams.send_streams.halves.get(self.id).is_some_and(SendHalf::is_delivering)
    }

    /// The code with which the peer has asked for no more of the stream, if it has.
    ///
    /// # Errors
    ///
    /// [`WriteError::ClosedStream`] once the stream is freed.
    pub fn stopped(&self) -> Result<Option<VarInt>, WriteError> {
        let half = self.streams.send_streams.halves.get(self.id);
        half.map(|half| half.stopped).ok_or(WriteError::ClosedStream)
    }
}
