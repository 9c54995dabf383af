//! The protected fields of a header: the packet number and, in VReverso, where the data belongs.

use crate::crypto::keys::{HeaderKey, Mask};
use crate::types::StreamId;
use crate::wire::header::LONG_FORM;

const PADDED: &str = "packets are padded for the sample";

/// The low bits of a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Truncated {
    value: u64,
    bits: u32,
}

impl Truncated {
    /// The value with these low bits that is closest to `expected` (RFC 9000 A.3).
    #[inline]
    pub(crate) fn expand(self, expected: u64) -> u64 {
        let window = 1 << self.bits;
        let candidate = expected & !(window - 1) | self.value;
        if candidate + window / 2 <= expected && candidate < (1 << 62) - window {
            candidate + window
        } else if candidate > expected + window / 2 && candidate >= window {
            candidate - window
        } else {
            candidate
        }
    }

    /// Whether these are the low bits of `value`.
    #[inline]
    pub(crate) fn is_of(self, value: u64) -> bool {
        value & ((1 << self.bits) - 1) == self.value
    }
}

/// How far the sample lies past the start of the packet number: the longest that the fields can be.
pub(crate) fn sample_offset(extended: bool) -> usize {
    if extended { 12 } else { 4 }
}

/// How many bytes tell `number` from all that the peer might expect (RFC 9000 A.2).
#[inline]
pub(crate) fn number_len(number: u64, largest_acked: Option<u64>) -> usize {
    // VReverso takes two of the bits. Two bytes at least leave a margin for delayed packets.
    match number - largest_acked.unwrap_or(0) {
        0..0x1000 => 2,
        0x1000..0x10_0000 => 3,
        _ => 4,
    }
}

/// The fields in wire order, at the top of an integer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fields {
    bits: u128,
    pub(crate) len: usize,
}

impl Fields {
    /// The largest stream ID that a header can name.
    pub(crate) const MAX_STREAM: u64 = (1 << 30) - 1;

    /// Version 1's packet number.
    #[inline]
    pub(crate) fn plain(number: u64, number_len: usize) -> Self {
        Self { bits: 0, len: 0 }.with(number, number_len)
    }

    /// VReverso's packet number, stream ID and offset. Each length is in the field before it.
    #[inline]
    pub(crate) fn extended(number: u64, number_len: usize, place: Place) -> Self {
        let tagged = |value: u64, len: usize, next_len: usize| {
            let bits = 8 * len - 2;
            value & ((1 << bits) - 1) | (next_len as u64 - 1) << bits
        };
        let stream_len = place.stream_len();
        Self::plain(tagged(number, number_len, stream_len), number_len)
            .with(tagged(place.stream, stream_len, place.offset_len), stream_len)
            .with(place.offset, place.offset_len)
    }

    #[inline]
    fn with(self, value: u64, len: usize) -> Self {
        let at_top = u128::from(value << (64 - 8 * len)) << 64;
        Self { bits: self.bits | at_top >> (8 * self.len), len: self.len + len }
    }

    /// The fields, followed by zeros.
    #[inline]
    pub(crate) fn padded(self) -> [u8; 16] {
        self.bits.to_be_bytes()
    }

    #[inline]
    pub(crate) fn write(self, out: &mut [u8]) {
        out[..self.len].copy_from_slice(&self.padded()[..self.len]);
    }
}

/// Where a VReverso header says that the start of the plaintext belongs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(super) stream: u64,
    pub(super) offset: u64,
    pub(super) offset_len: usize,
}

impl Place {
    pub(crate) const NONE: Self = Self { stream: 0, offset: 0, offset_len: 1 };

    /// The offset always takes four bytes. Then no window below 2 GB can make it ambiguous, and
    /// a retransmission fits where the original did.
    #[inline]
    pub(crate) fn new(stream: StreamId, offset: u64) -> Self {
        match stream.0 <= Fields::MAX_STREAM {
            true => Self { stream: stream.0, offset, offset_len: 4 },
            false => Self::NONE,
        }
    }

    #[inline]
    fn stream_len(self) -> usize {
        1 + [1 << 6, 1 << 14, 1 << 22].into_iter().filter(|&limit| self.stream >= limit).count()
    }

    #[inline]
    pub(crate) fn encoded_len(self) -> usize {
        self.stream_len() + self.offset_len
    }
}

/// A header's fields with the protection removed. None of it is authenticated yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unmasked {
    pub(crate) first: u8,
    pub(crate) number: Truncated,
    /// The stream and offset that a VReverso header names.
    pub(crate) hint: Option<(StreamId, Truncated)>,
    pub(crate) header_len: usize,
}

impl Unmasked {
    /// RFC 9000 §17.2 and §17.3.1.
    pub(crate) fn has_reserved_bits(&self) -> bool {
        self.first & if self.first & LONG_FORM != 0 { 0x0c } else { 0x18 } != 0
    }
}

/// The bits of a first byte that a mask covers (RFC 9001 §5.4.1).
#[inline(always)]
fn flip_first(first: u8, mask: Mask) -> u8 {
    first ^ mask[0] & if first & LONG_FORM != 0 { 0x0f } else { 0x1f }
}

/// The 16 bytes from `at` on, with all of the mask's rest applied.
#[inline(always)]
fn flip_fields(packet: &[u8], at: usize, mask: Mask) -> Option<u128> {
    let fields = packet.get(at..)?.first_chunk()?;
    Some(u128::from_be_bytes(*fields) ^ u128::from_be_bytes(mask) << 8)
}

/// The sample of a packet whose fields start `at`. `None` if it is too short.
#[inline(always)]
pub(crate) fn sample(packet: &[u8], at: usize, extended: bool) -> Option<Mask> {
    packet.get(at + sample_offset(extended)..)?.first_chunk().copied()
}

/// Protects the header of a sealed packet whose `len` bytes of fields start `at`.
#[inline]
pub(crate) fn mask(key: &HeaderKey, packet: &mut [u8], at: usize, len: usize, extended: bool) {
    mask_with(key.mask(sample(packet, at, extended).expect(PADDED)), packet, at, len);
}

/// Applies a `mask` that has been made already, or takes it off again.
#[inline(always)]
pub(crate) fn mask_with(mask: Mask, packet: &mut [u8], at: usize, len: usize) {
    packet[0] = flip_first(packet[0], mask);
    let fields: &mut [u8; 16] = packet[at..].first_chunk_mut().expect(PADDED);
    let covered = u128::from_le_bytes(mask) >> 8 & ((1 << (8 * len)) - 1);
    *fields = (u128::from_le_bytes(*fields) ^ covered).to_le_bytes();
}

/// Removes header protection in place. `None` if the packet is too short.
#[inline(always)]
pub(crate) fn unmask(
    key: &HeaderKey,
    packet: &mut [u8],
    at: usize,
    extended: bool,
) -> Option<Unmasked> {
    let mask = key.mask(sample(packet, at, extended)?);
    let (header, _) = read(mask, packet, at, extended)?;
    mask_with(mask, packet, at, header.header_len - at);
    Some(header)
}

/// Reads a protected header. Also gives its fields in the clear, followed by noise.
#[inline(always)]
pub(crate) fn read(
    mask: Mask,
    packet: &[u8],
    at: usize,
    extended: bool,
) -> Option<(Unmasked, [u8; 16])> {
    let (first, clear) = (flip_first(*packet.first()?, mask), flip_fields(packet, at, mask)?);
    // Takes a field of `code + 1` bytes from the top of `word`. Its top `tag_bits` are the next
    // field's code.
    let field = |word: u64, code: u8, tag_bits: u32| {
        let width = 8 * (u32::from(code) + 1);
        let bits = width - tag_bits;
        (Truncated { value: word << tag_bits >> (64 - bits), bits }, (word >> 62) as u8, width)
    };
    let top = (clear >> 64) as u64;
    let (number, hint, width) = if extended {
        let (number, stream_code, first_width) = field(top, first & 3, 2);
        let (stream, offset_code, second_width) = field(top << first_width, stream_code, 2);
        let before = first_width + second_width;
        let (offset, _, width) = field((clear << before >> 64) as u64, offset_code, 0);
        (number, (stream.value != 0).then_some((StreamId(stream.value), offset)), before + width)
    } else {
        let (number, _, width) = field(top, first & 3, 0);
        (number, None, width)
    };
    let header_len = at + width as usize / 8;
    Some((Unmasked { first, number, hint, header_len }, clear.to_be_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::keys::Secret;
    use crate::{Side, Version};
    use proptest::prelude::*;

    #[test]
    fn a_packet_number_expands_as_in_rfc_9000_a_3() {
        assert_eq!(Truncated { value: 0x9b32, bits: 16 }.expand(0xa82f_30eb), 0xa82f_9b32);
    }

    proptest! {
        #[test]
        fn extended_fields_survive_protection(
            acked in 0..1u64 << 40,
            unacked in (0..28u32).prop_flat_map(|bits| 1..=1u64 << bits),
            stream in (1..=30u32).prop_flat_map(|bits| 1..1u64 << bits),
            prefix in 0..1u64 << 50,
            headroom in 0..1u64 << 31,
        ) {
            let crate::crypto::keys::ReadKeys { header: key, .. } = Secret::initial(Version::V1, b"", Side::Client).keys();
            let (number, offset) = (acked + unacked, prefix + headroom);
            let len = number_len(number, Some(acked));
            let fields = Fields::extended(number, len, Place::new(StreamId(stream), offset));
            let mut packet = [len as u8 - 1; 29];
            fields.write(&mut packet[1..]);
            let clear = packet;
            mask(&key, &mut packet, 1, fields.len, true);

            let unmasked = unmask(&key, &mut packet, 1, true).unwrap();
            let (id, truncated_offset) = unmasked.hint.unwrap();
            prop_assert_eq!((packet, unmasked.header_len), (clear, 1 + fields.len));
            prop_assert_eq!(unmasked.number.expand(acked + 1), number);
            prop_assert_eq!((id.0, truncated_offset.expand(prefix)), (stream, offset));
            prop_assert!(unmask(&key, &mut packet[..28], 1, true).is_none());
        }
    }
}
