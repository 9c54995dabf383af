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

/// A packet with the mask for its header (RFC 9001 §5.4).
struct Masking<'a> {
    first: &'a mut u8,
    /// The fields, and whatever follows them.
    fields: &'a mut [u8; 16],
    /// The part of the mask that covers the fields.
    mask: u128,
}

impl<'a> Masking<'a> {
    /// Flips the first byte.
    #[inline(always)]
    fn begin(mask: Mask, packet: &'a mut [u8], at: usize) -> Option<Self> {
        let (before, after) = packet.split_at_mut_checked(at)?;
        let first = before.first_mut()?;
        *first ^= mask[0] & if *first & LONG_FORM != 0 { 0x0f } else { 0x1f };
        Some(Self { first, fields: after.first_chunk_mut()?, mask: u128::from_be_bytes(mask) << 8 })
    }

    /// Flips `len` bytes of fields.
    #[inline]
    fn finish(self, len: usize) {
        let flipped = u128::from_be_bytes(*self.fields) ^ self.mask & !(u128::MAX >> (8 * len));
        *self.fields = flipped.to_be_bytes();
    }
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

/// Like [`mask`], when the mask has been made.
#[inline(always)]
pub(crate) fn mask_with(mask: Mask, packet: &mut [u8], at: usize, len: usize) {
    Masking::begin(mask, packet, at).expect(PADDED).finish(len);
}

/// Removes header protection in place. `None` if the packet is too short.
#[inline(always)]
pub(crate) fn unmask(
    key: &HeaderKey,
    packet: &mut [u8],
    at: usize,
    extended: bool,
) -> Option<Unmasked> {
    unmask_with(key.mask(sample(packet, at, extended)?), packet, at, extended)
}

/// Like [`unmask`], when the mask has been made.
#[inline(always)]
pub(crate) fn unmask_with(
    mask: Mask,
    packet: &mut [u8],
    at: usize,
    extended: bool,
) -> Option<Unmasked> {
    let masking = Masking::begin(mask, packet, at)?;
    let (first, mut rest) = (*masking.first, u128::from_be_bytes(*masking.fields) ^ masking.mask);
    let mut len = 0;
    // Reads a field of `code + 1` bytes whose top `tag_bits` are the next field's code.
    let mut field = |code: u8, tag_bits: u32| {
        let (top, width) = ((rest >> 64) as u64, 8 * (u32::from(code) + 1));
        (rest, len) = (rest << width, len + usize::from(code) + 1);
        let bits = width - tag_bits;
        (Truncated { value: top << tag_bits >> (64 - bits), bits }, (top >> 62) as u8)
    };
    let (number, hint) = if extended {
        let (number, stream_code) = field(first & 3, 2);
        let (stream, offset_code) = field(stream_code, 2);
        let (offset, _) = field(offset_code, 0);
        (number, (stream.value != 0).then_some((StreamId(stream.value), offset)))
    } else {
        (field(first & 3, 0).0, None)
    };
    masking.finish(len);
    Some(Unmasked { first, number, hint, header_len: at + len })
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
            lead in 0..1u64 << 31,
        ) {
            let key = Secret::initial(Version::V1, b"", Side::Client).keys().header;
            let (number, offset) = (acked + unacked, prefix + lead);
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
