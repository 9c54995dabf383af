//! Prefixed integers and string literals (RFC 9204 §4.1).

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::huffman;
use crate::varint;

/// Why decoding stopped. What that means depends on the stream that was being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Incomplete,
    TooLarge,
    Invalid(&'static str),
}

/// Writes `value` with a prefix of `bits` bits, below the pattern in `flags`.
pub(super) fn put_integer(out: &mut impl BufMut, flags: u8, bits: u32, value: u64) {
    let full = (1 << bits) - 1;
    out.put_u8(flags | value.min(full) as u8);
    if let Some(mut rest) = value.checked_sub(full) {
        while rest >= 0x80 {
            out.put_u8(0x80 | rest as u8);
            rest >>= 7;
        }
        out.put_u8(rest as u8);
    }
}

/// Reads an integer of up to 62 bits, which takes at most 10 bytes.
pub(super) fn get_integer(input: &mut &[u8], bits: u32) -> Result<u64, Fault> {
    let mut next = || input.try_get_u8().or(Err(Fault::Incomplete));
    let full = (1 << bits) - 1;
    let mut value = u64::from(next()?) & full;
    if value < full {
        return Ok(value);
    }
    for shift in (0..63).step_by(7) {
        let byte = next()?;
        value += u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && value <= varint::MAX {
            return Ok(value);
        } else if byte < 0x80 {
            break;
        }
    }
    Err(Fault::Invalid("an integer exceeds 62 bits"))
}

/// Writes the shorter form of `text`. The Huffman flag lies just above the length's `bits` bits.
pub(super) fn put_string(out: &mut Vec<u8>, flags: u8, bits: u32, text: &[u8]) {
    let coded = huffman::encoded_len(text);
    if coded < text.len() {
        put_integer(out, flags | 1 << bits, bits, coded as u64);
        huffman::encode(text, out);
    } else {
        put_integer(out, flags, bits, text.len() as u64);
        out.extend_from_slice(text);
    }
}

/// A string literal as it was sent.
pub(super) struct Literal<'a> {
    bytes: &'a [u8],
    huffman: bool,
}

impl<'a> Literal<'a> {
    /// Fails before the bytes arrive if they cannot decode to `limit` bytes or fewer.
    pub(super) fn get(input: &mut &'a [u8], bits: u32, limit: usize) -> Result<Self, Fault> {
        let huffman = input.first().is_some_and(|first| first & 1 << bits != 0);
        let length = get_integer(input, bits)?;
        // The longest Huffman code has 30 bits.
        if length > limit as u64 * if huffman { 4 } else { 1 } {
            return Err(Fault::TooLarge);
        }
        let length = usize::try_from(length).or(Err(Fault::TooLarge))?;
        let (bytes, rest) = input.split_at_checked(length).ok_or(Fault::Incomplete)?;
        *input = rest;
        Ok(Self { bytes, huffman })
    }

    /// Decodes at most `limit` bytes into `arena`, so that no field pins a receive buffer.
    pub(super) fn decode(&self, arena: &mut BytesMut, limit: usize) -> Result<Bytes, Fault> {
        if self.huffman {
            arena.resize(huffman::max_decoded_len(self.bytes.len()).min(limit), 0);
            let length = huffman::decode(self.bytes, arena).map_err(|error| match error {
                huffman::Error::Full => Fault::TooLarge,
                huffman::Error::Invalid => Fault::Invalid("a Huffman string is invalid"),
            })?;
            arena.truncate(length);
        } else if self.bytes.len() <= limit {
            arena.extend_from_slice(self.bytes);
        } else {
            return Err(Fault::TooLarge);
        }
        Ok(arena.split().freeze())
    }
}

/// Holds the unfinished instruction at the end of what an encoder or decoder stream has sent.
#[derive(Debug, Default)]
pub(super) struct InstructionBuffer(Vec<u8>);

impl InstructionBuffer {
    /// Calls `execute` for each instruction. It must change nothing if it finds one incomplete,
    /// and it bounds the buffer by refusing long ones.
    pub(super) fn read(
        &mut self,
        input: &[u8],
        mut execute: impl FnMut(u8, &mut &[u8]) -> Result<(), Fault>,
    ) -> Result<(), &'static str> {
        // Small pieces keep the buffer's capacity near the length of one instruction.
        for piece in input.chunks(1024) {
            self.0.extend_from_slice(piece);
            let mut rest = &self.0[..];
            while let Some(&first) = rest.first() {
                let mut attempt = rest;
                match execute(first, &mut attempt) {
                    Ok(()) => rest = attempt,
                    Err(Fault::Incomplete) => break,
                    Err(Fault::TooLarge) => return Err("an entry exceeds the table's capacity"),
                    Err(Fault::Invalid(reason)) => return Err(reason),
                }
            }
            let used = self.0.len() - rest.len();
            self.0.drain(..used);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn integer_example_of_rfc_7541() {
        let mut out = Vec::new();
        put_integer(&mut out, 0, 5, 1337);
        assert_eq!(out, [0x1f, 0x9a, 0x0a]);
    }

    #[test]
    fn oversized_and_padded_integers_are_refused() {
        let mut oversized = Vec::new();
        put_integer(&mut oversized, 0, 8, varint::MAX + 1);
        let padded = [&[0xff][..], &[0x80; 9]].concat();
        for bytes in [oversized, padded, vec![0xff; 11]] {
            assert!(matches!(get_integer(&mut &bytes[..], 8), Err(Fault::Invalid(_))));
        }
    }

    proptest! {
        #[test]
        fn integers_round_trip(value in 0..=varint::MAX, shift in 0..62u32, bits in 3..=8u32) {
            let mut out = Vec::new();
            put_integer(&mut out, 0, bits, value >> shift);
            prop_assert_eq!(get_integer(&mut &out[..], bits), Ok(value >> shift));
            prop_assert_eq!(get_integer(&mut &out[..out.len() - 1], bits), Err(Fault::Incomplete));
        }
    }
}
