//! Decrypts a packet, if possible straight to where its stream data belongs.

use super::numbering;
use crate::buffer::recv::Landing;
use crate::crypto::keys::{BadTag, PacketId, PacketKey, Secret, TAG_LEN};
use crate::types::{Side, StreamId};
use crate::wire::cursor::{Backward, Reader};
use crate::wire::frame::{Frame, StreamSpan};
use crate::wire::header::LongHeader;

/// A packet whose header protection has been removed.
pub(crate) struct Sealed<'a> {
    pub(crate) id: PacketId,
    pub(crate) header: &'a [u8],
    /// The ciphertext and the tag.
    pub(crate) payload: &'a mut [u8],
}

/// The contents of an authentic packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plaintext<'a> {
    /// The STREAM frame whose data already lies in its stream's buffer.
    pub(crate) placed: Option<StreamSpan>,
    /// All other frames.
    pub(crate) frames: &'a [u8],
}

impl<'a> Sealed<'a> {
    pub(crate) fn plaintext_len(&self) -> usize {
        self.payload.len().saturating_sub(TAG_LEN)
    }

    #[inline]
    pub(crate) fn open(self, key: &PacketKey) -> Result<Plaintext<'a>, BadTag> {
        let len = self.plaintext_len();
        key.open(self.id, self.header, self.payload)?;
        Ok(Plaintext { placed: None, frames: &self.payload[..len] })
    }

    /// Decrypts to the `landing` of the data at `offset` in `stream`, as the header suggested.
    ///
    /// Other frames move to the packet's own buffer, so nothing in the landing is needed once it
    /// is dropped. If the header was wrong, the whole plaintext moves, and `copied` counts it.
    #[inline(always)]
    pub(crate) fn open_at(
        self,
        key: &PacketKey,
        landing: Landing<'_>,
        (stream, offset): (StreamId, u64),
        copied: &mut u64,
    ) -> Result<Plaintext<'a>, BadTag> {
        key.open_into(self.id, self.header, self.payload, landing.memory)?;
        let (placed, others) = match leftmost_stream_frame(landing.memory) {
            Some((span, end)) if (span.id, span.offset) == (stream, offset) => {
                (Some(span), &landing.memory[end..])
            }
            misplaced => {
                *copied += misplaced.map_or(0, |(span, _)| u64::from(span.len));
                (None, &landing.memory[..])
            }
        };
        let frames = &mut self.payload[..others.len()];
        if !others.is_empty() {
            frames.copy_from_slice(others);
        }
        Ok(Plaintext { placed, frames })
    }
}

/// The STREAM frame whose data starts a reversed plaintext, and the index where that frame ends.
#[inline(always)]
fn leftmost_stream_frame(plaintext: &[u8]) -> Option<(StreamSpan, usize)> {
    let mut rest = plaintext;
    loop {
        let mut reader = Backward::new(rest);
        match StreamSpan::try_decode(&mut reader) {
            Some(span) if reader.rest().is_empty() => return Some((span, rest.len())),
            _ => rest = skip_frame(rest)?,
        }
    }
}

#[inline(never)]
fn skip_frame(plaintext: &[u8]) -> Option<&[u8]> {
    let mut reader = Backward::new(plaintext);
    Frame::decode(&mut reader).ok().map(|_| reader.rest())
}

/// Whether the Initial at the start of `datagram` opens with `sender`'s keys for its own version.
/// The datagram is left as it is.
pub(crate) fn is_authentic_initial(
    long: &LongHeader<'_>,
    datagram: &[u8],
    key_id: &[u8],
    sender: Side,
) -> bool {
    let keys = Secret::initial(long.version, key_id, sender).keys();
    let mut copy = datagram[..long.packet_len].to_vec();
    numbering::unmask(&keys.header, &mut copy, long.number_offset, false).is_some_and(|unmasked| {
        let (header, payload) = copy.split_at_mut(unmasked.header_len);
        let id = PacketId { space: 0, number: unmasked.number.expand(0) };
        Sealed { id, header, payload }.open(&keys.packet).is_ok()
    })
}
