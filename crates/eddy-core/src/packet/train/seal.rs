//! Encrypts a train straight out of the application's memory.

use super::MASKS_AT_ONCE;
use crate::crypto::keys::{Mask, PacketId, TAG_LEN, WriteKeys};
use crate::packet::numbering::{self, Fields, Place};
use crate::types::{ConnectionId, StreamId};
use crate::wire::cursor::{Append, Encode, Prepend, varint_len};
use crate::wire::frame::{StreamFields, StreamSpan};

/// The most that a STREAM frame's type, stream and offset may take. With eight bytes for both
/// numbers they take one more, and no train goes.
const MAX_FIELDS: usize = 16;

/// What all packets of a train have in common.
pub(crate) struct TrainSealer<'a> {
    pub(crate) keys: &'a WriteKeys,
    pub(crate) destination: &'a ConnectionId,
    pub(crate) reversed: bool,
    pub(crate) number_len: usize,
    pub(crate) datagram_size: usize,
    pub(crate) stream: StreamId,
    /// The number and the stream offset of the first packet.
    pub(crate) first: (PacketId, u64),
}

impl TrainSealer<'_> {
    /// How much data each packet holds.
    pub(crate) fn piece_len(&self) -> usize {
        let (id, offset) = self.first;
        let header_len = self.number_offset() + self.header_fields(id.number, offset).len;
        self.datagram_size - header_len - self.frame_fields(offset).encoded_len() - TAG_LEN
    }

    /// How many packets there can be before the offset needs more bytes.
    pub(crate) fn max_packets(&self) -> usize {
        let offset = self.first.1;
        if self.frame_fields(offset + 1).encoded_len() > MAX_FIELDS {
            return 0;
        }
        let same_until = if offset == 0 { 1 } else { 1u64 << (8 * varint_len(offset) - 2) };
        (same_until - offset).div_ceil(self.piece_len() as u64).try_into().unwrap_or(usize::MAX)
    }

    /// Fills `out` with packets that hold `data`. `flags` gives each one's first byte.
    pub(crate) fn seal(&self, data: &[u8], out: &mut [u8], mut flags: impl FnMut() -> u8) {
        let (piece_len, (mut id, mut offset)) = (self.piece_len(), self.first);
        // Only the offset changes, so the fields grow like one big-endian number.
        let mut fields = self.frame_bits(offset);
        let step = self.frame_bits(offset + 1).wrapping_sub(fields).wrapping_mul(piece_len as u128);
        let mut pieces = data.chunks_exact(piece_len);
        for group in out.chunks_mut(MASKS_AT_ONCE * self.datagram_size) {
            for (packet, piece) in group.chunks_exact_mut(self.datagram_size).zip(&mut pieces) {
                let (header, out) = self.write_header(packet, flags(), id.number, offset);
                self.seal_payload(id, header, (fields.to_be_bytes(), piece), out);
                fields = fields.wrapping_add(step);
                (id.number, offset) = (id.number + 1, offset + piece_len as u64);
            }
            self.protect_headers(group);
        }
    }

    #[inline]
    fn number_offset(&self) -> usize {
        1 + self.destination.len()
    }

    #[inline(always)]
    fn header_fields(&self, number: u64, offset: u64) -> Fields {
        match self.reversed {
            true => Fields::extended(number, self.number_len, Place::new(self.stream, offset)),
            false => Fields::plain(number, self.number_len),
        }
    }

    #[inline(always)]
    fn frame_fields(&self, offset: u64) -> StreamFields {
        let span = StreamSpan { id: self.stream, offset, len: 0, fin: false };
        StreamFields { span, with_len: false }
    }

    /// The encoded [`frame_fields`](Self::frame_fields), at the top of an integer.
    fn frame_bits(&self, offset: u64) -> u128 {
        let (fields, mut bytes) = (self.frame_fields(offset), [0; MAX_FIELDS]);
        match self.reversed {
            true => fields.encode(&mut Prepend(&mut bytes[..fields.encoded_len()])),
            false => fields.encode(&mut Append(&mut bytes)),
        }
        u128::from_be_bytes(bytes)
    }

    /// Returns the header and the rest of the packet.
    #[inline(always)]
    fn write_header<'p>(
        &self,
        packet: &'p mut [u8],
        flags: u8,
        number: u64,
        offset: u64,
    ) -> (&'p mut [u8], &'p mut [u8]) {
        // Writes of a fixed size are cheaper, and the payload will cover their excess.
        let (fields, at) = (self.header_fields(number, offset), self.number_offset());
        packet[0] = flags | (self.number_len as u8 - 1);
        packet[1..=ConnectionId::MAX_LEN].copy_from_slice(self.destination.padded());
        packet[at..at + 16].copy_from_slice(&fields.padded());
        packet.split_at_mut(at + fields.len)
    }

    #[inline(always)]
    fn seal_payload(
        &self,
        id: PacketId,
        header: &[u8],
        (fields, piece): ([u8; MAX_FIELDS], &[u8]),
        out: &mut [u8],
    ) {
        if self.reversed {
            let trailer = &fields[..out.len() - piece.len() - TAG_LEN];
            self.keys.packet.seal_from(id, header, [piece, trailer], out);
        } else {
            out[..MAX_FIELDS].copy_from_slice(&fields);
            self.keys.packet.seal(id, header, piece, out);
        }
    }

    fn protect_headers(&self, group: &mut [u8]) {
        let (at, len) = (self.number_offset(), self.header_fields(0, 0).len);
        let mut masks = [Mask::default(); MASKS_AT_ONCE];
        let masks = &mut masks[..group.len() / self.datagram_size];
        for (mask, packet) in masks.iter_mut().zip(group.chunks_exact(self.datagram_size)) {
            *mask = numbering::sample(packet, at, self.reversed).expect("the packet is full");
        }
        self.keys.header.make_masks(masks);
        for (&mask, packet) in masks.iter().zip(group.chunks_exact_mut(self.datagram_size)) {
            numbering::mask_with(mask, packet, at, len);
        }
    }
}
