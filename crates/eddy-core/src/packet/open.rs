//! Decrypts a packet, if possible straight to where its stream data belongs.

use super::numbering;
use crate::buffer::recv::DecryptTarget;
use crate::crypto::keys::{BadTag, PacketId, PacketKey, ReadKeys, Secret, TAG_LEN};
use crate::types::{Side, StreamId};
use crate::wire::cursor::{Backward, Forward, Reader};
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

    /// Decrypts to the `decrypt_target` of the stream and offset that the header `wanted`.
    ///
    /// Other frames move to the packet's own buffer, so nothing in the target is needed once it
    /// is dropped. If the header was wrong, the whole plaintext moves, and `copied` counts it.
    #[inline(always)]
    pub(crate) fn open_at(
        self,
        key: &PacketKey,
        decrypt_target: DecryptTarget<'_>,
        wanted: (StreamId, u64),
        copied: &mut u64,
    ) -> Result<Plaintext<'a>, BadTag> {
        key.open_into(self.id, self.header, self.payload, decrypt_target.memory)?;
        *copied += decrypt_target.saved_len() as u64;
        Ok(SplitPlaintext::reversed(decrypt_target.memory, wanted).keep_in(self.payload, copied))
    }
}

/// A plaintext that lies in a stream's memory, sorted into what may stay there and what may not.
pub(super) struct SplitPlaintext<'m> {
    placed: Option<StreamSpan>,
    others: &'m [u8],
    /// How much stream data is known to be among the others.
    misplaced: u32,
}

impl<'m> SplitPlaintext<'m> {
    /// The data of the `wanted` stream and offset is in place if it starts the plaintext.
    #[inline(always)]
    pub(super) fn reversed(plaintext: &'m [u8], wanted: (StreamId, u64)) -> Self {
        match leftmost_stream_frame(plaintext) {
            Some((span, end)) if (span.id, span.offset) == wanted => {
                Self { placed: Some(span), others: &plaintext[end..], misplaced: 0 }
            }
            other => Self::unplaced(plaintext, other.map_or(0, |(span, _)| span.len)),
        }
    }

    /// It is in place if it is the first frame's, and starts at `data_start`.
    #[inline(always)]
    pub(super) fn forward(plaintext: &'m [u8], wanted: (StreamId, u64), data_start: usize) -> Self {
        let mut reader = Forward::new(plaintext);
        match StreamSpan::try_decode(&mut reader) {
            Some(span)
                if (span.id, span.offset) == wanted
                    && data_start + span.len as usize + reader.rest().len() == plaintext.len() =>
            {
                Self { placed: Some(span), others: reader.rest(), misplaced: 0 }
            }
            _ => Self::unplaced(plaintext, stream_bytes(plaintext)),
        }
    }

    fn unplaced(plaintext: &'m [u8], misplaced: u32) -> Self {
        Self { placed: None, others: plaintext, misplaced }
    }

    /// Moves what may not stay to the packet's own `buffer`, and counts stream data as `copied`.
    #[inline(always)]
    pub(super) fn keep_in<'a>(self, buffer: &'a mut [u8], copied: &mut u64) -> Plaintext<'a> {
        let frames = &mut buffer[..self.others.len()];
        if !frames.is_empty() {
            frames.copy_from_slice(self.others);
            *copied += u64::from(self.misplaced);
        }
        Plaintext { placed: self.placed, frames }
    }
}

#[inline(never)]
fn stream_bytes(plaintext: &[u8]) -> u32 {
    let mut reader = Forward::new(plaintext);
    let frames = std::iter::from_fn(|| Frame::decode(&mut reader).ok());
    frames.map(|frame| if let Frame::Stream(span, _) = frame { span.len } else { 0 }).sum()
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

/// An Initial packet that has opened.
pub(crate) struct AuthenticInitial {
    /// The sender's keys, for the packet's version.
    pub(crate) keys: ReadKeys,
    /// Whether it has a CONNECTION_CLOSE frame.
    pub(crate) closes: bool,
}

/// Opens a copy of the Initial at the start of `datagram`, with `sender`'s keys.
pub(crate) fn authenticate_initial(
    long: &LongHeader<'_>,
    datagram: &[u8],
    key_id: &[u8],
    sender: Side,
) -> Option<AuthenticInitial> {
    let keys = Secret::initial(long.version, key_id, sender).keys();
    let mut copy = datagram[..long.packet_len].to_vec();
    let unmasked = numbering::unmask(&keys.header, &mut copy, long.number_offset, false)?;
    let (header, payload) = copy.split_at_mut(unmasked.header_len);
    let id = PacketId { space: 0, number: unmasked.number.expand(0) };
    let frames = Sealed { id, header, payload }.open(&keys.packet).ok()?.frames;
    let closes = match long.version.is_reversed() {
        true => has_close(Backward::new(frames)),
        false => has_close(Forward::new(frames)),
    };
    Some(AuthenticInitial { keys, closes })
}

fn has_close<'a>(mut reader: impl Reader<'a>) -> bool {
    let mut frames = std::iter::from_fn(|| Frame::decode(&mut reader).ok());
    frames.any(|frame| matches!(frame, Frame::TransportClose { .. }))
}
