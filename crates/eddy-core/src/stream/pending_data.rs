//! The stream data that a [train](crate::packet::train) may take.

use crate::buffer::send::SendBuffer;
use crate::types::StreamId;

/// The next bytes to send, as far as a train can take them.
pub(crate) struct PendingStreamData<'a> {
    pub(crate) id: StreamId,
    pub(crate) offset: u64,
    pub(crate) data: &'a [u8],
    /// After so many bytes it is another stream's turn.
    turn: usize,
}

impl<'a> PendingStreamData<'a> {
    #[inline]
    pub(super) fn of(id: StreamId, buffer: &'a SendBuffer, turn: usize) -> Option<Self> {
        let pending = buffer.plainly_pending()?;
        // The last byte is left to a single packet, which can end the stream or its turn.
        let len = (pending.end - pending.start).checked_sub(1)? as usize;
        let data = buffer.rest_of_chunk(pending.start)?;
        Some(Self { id, offset: pending.start, data: &data[..len.min(data.len())], turn })
    }

    /// How many pieces of `len` bytes to send now.
    #[inline]
    pub(crate) fn pieces(&self, len: usize) -> usize {
        self.data.len().min(self.turn.saturating_add(len - 1)) / len
    }
}
