//! The Huffman code of RFC 7541 Appendix B.
//!
//! The code is canonical: codes count upwards in the order of length, then symbol. So all tables
//! here are computed from the lengths, at compile time.

/// The length in bits of the code of each byte, and of the end-of-string symbol.
#[rustfmt::skip]
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28,
    28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 28,
     6, 10, 10, 12, 13,  6,  8, 11, 10, 10,  8, 11,  8,  6,  6,  6,
     5,  5,  5,  6,  6,  6,  6,  6,  6,  6,  7,  8, 15,  6, 12, 10,
    13,  6,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,
     7,  7,  7,  7,  7,  7,  7,  7,  8,  7,  8, 13, 19, 13, 14,  6,
    15,  5,  6,  5,  6,  5,  6,  6,  6,  5,  7,  7,  6,  6,  6,  5,
     6,  7,  6,  5,  5,  6,  7,  7,  7,  7,  7, 15, 11, 14, 13, 28,
    20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23,
    24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24,
    22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23,
    21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
    19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27,
    20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23,
    26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
    30,
];

/// How many bits one look-up decodes: one or two of the common symbols.
const WINDOW: u32 = 12;

/// A symbol with its code, which starts at the top bit.
#[derive(Clone, Copy)]
struct Code {
    bits: u32,
    symbol: u16,
}

/// All codes in ascending order.
static SORTED: [Code; 257] = {
    let mut sorted = [Code { bits: 0, symbol: 0 }; 257];
    let (mut count, mut bits, mut length) = (0, 0u32, 1);
    while count < sorted.len() {
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] == length {
                sorted[count] = Code { bits, symbol: symbol as u16 };
                bits = bits.wrapping_add(1 << (32 - length));
                count += 1;
            }
            symbol += 1;
        }
        length += 1;
    }
    sorted
};

/// The code of each symbol, in the low bits.
static CODES: [u32; 257] = {
    let mut codes = [0; 257];
    let mut index = 0;
    while index < SORTED.len() {
        let Code { bits, symbol } = SORTED[index];
        codes[symbol as usize] = bits >> (32 - LENGTHS[symbol as usize]);
        index += 1;
    }
    codes
};

/// The symbols whose codes lie wholly within one window.
#[derive(Clone, Copy)]
struct Step {
    symbols: [u8; 2],
    count: u8,
    bits: u8,
}

static STEPS: [Step; 1 << WINDOW] = {
    let mut steps = [Step { symbols: [0; 2], count: 0, bits: 0 }; 1 << WINDOW];
    let mut window = 0;
    while window < steps.len() {
        let step = &mut steps[window];
        while step.count < 2 {
            let symbol = symbol_at((window as u32) << (32 - WINDOW) << step.bits);
            if (step.bits + LENGTHS[symbol]) as u32 > WINDOW {
                break;
            }
            step.symbols[step.count as usize] = symbol as u8;
            step.bits += LENGTHS[symbol];
            step.count += 1;
        }
        window += 1;
    }
    steps
};

/// The symbol whose code `bits` starts with, by binary search.
const fn symbol_at(bits: u32) -> usize {
    let (mut low, mut high) = (0, SORTED.len());
    while high - low > 1 {
        let middle = (low + high) / 2;
        if SORTED[middle].bits <= bits { low = middle } else { high = middle }
    }
    SORTED[low].symbol as usize
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Error {
    /// The output is too small.
    Full,
    /// Bad padding, or the end-of-string symbol (RFC 7541 §5.2).
    Invalid,
}

pub(super) fn encoded_len(text: &[u8]) -> usize {
    text.iter().map(|&byte| usize::from(LENGTHS[usize::from(byte)])).sum::<usize>().div_ceil(8)
}

/// The shortest code has five bits.
pub(super) fn max_decoded_len(encoded: usize) -> usize {
    encoded.saturating_mul(8) / 5
}

pub(super) fn encode(text: &[u8], out: &mut Vec<u8>) {
    let (mut pending, mut count) = (0u64, 0);
    for &byte in text {
        let length = LENGTHS[usize::from(byte)];
        pending = pending << length | u64::from(CODES[usize::from(byte)]);
        count += length;
        if count >= 32 {
            count -= 32;
            out.extend_from_slice(&((pending >> count) as u32).to_be_bytes());
        }
    }
    let padded = (pending << (32 - count)) as u32 | u32::MAX >> count;
    out.extend_from_slice(&padded.to_be_bytes()[..usize::from(count.div_ceil(8))]);
}

/// Returns how many bytes of `out` were filled.
pub(super) fn decode(coded: &[u8], out: &mut [u8]) -> Result<usize, Error> {
    let mut input = Bits { rest: coded, top: 0, count: 0 };
    let mut filled = 0;
    loop {
        input.refill();
        let step = STEPS[(input.top >> (64 - WINDOW)) as usize];
        if (1..=input.count).contains(&step.bits)
            && let Some(pair) = out.get_mut(filled..filled + 2)
        {
            pair.copy_from_slice(&step.symbols);
            filled += usize::from(step.count);
            input.consume(step.bits);
            continue;
        }
        // What is left: the padding, a long code, or the last symbol of the input or output.
        if input.count < 8 && input.top.leading_ones() == u32::from(input.count) {
            return Ok(filled);
        }
        let symbol = match step.count {
            0 => symbol_at((input.top >> 32) as u32),
            _ => usize::from(step.symbols[0]),
        };
        let byte = u8::try_from(symbol).ok().filter(|_| LENGTHS[symbol] <= input.count);
        let byte = byte.ok_or(Error::Invalid)?;
        *out.get_mut(filled).ok_or(Error::Full)? = byte;
        filled += 1;
        input.consume(LENGTHS[symbol]);
    }
}

/// Input whose next `count` bits are at the top of `top`, above zeros.
struct Bits<'a> {
    rest: &'a [u8],
    top: u64,
    count: u8,
}

impl Bits<'_> {
    /// Loads enough for the longest code, unless the input ends first.
    fn refill(&mut self) {
        if self.count >= 32 {
            return;
        }
        if let Some((word, rest)) = self.rest.split_first_chunk() {
            self.top |= u64::from(u32::from_be_bytes(*word)) << (32 - self.count);
            self.count += 32;
            self.rest = rest;
            return;
        }
        for &byte in std::mem::take(&mut self.rest) {
            self.top |= u64::from(byte) << (56 - self.count);
            self.count += 8;
        }
    }

    fn consume(&mut self, bits: u8) {
        self.top <<= bits;
        self.count -= bits;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decoded(coded: &[u8]) -> Result<Vec<u8>, Error> {
        let mut out = vec![0; max_decoded_len(coded.len())];
        decode(coded, &mut out).map(|length| out[..length].to_vec())
    }

    fn text() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![any::<Vec<u8>>(), "[ -~]{0,80}".prop_map(String::into_bytes)]
    }

    #[test]
    fn example_of_rfc_7541() {
        let coded = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
        assert_eq!(decoded(coded).unwrap(), b"www.example.com");
    }

    #[test]
    fn bad_endings_are_refused() {
        let (zero_padding, long_padding, end_of_string) = ([0x18], [0x1f, 0xff], [0xff; 4]);
        for coded in [&zero_padding[..], &long_padding, &end_of_string] {
            assert_eq!(decoded(coded), Err(Error::Invalid), "{coded:x?}");
        }
    }

    proptest! {
        #[test]
        fn agrees_with_the_oracle(text in text()) {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            encode(&text, &mut ours);
            httlib_huffman::encode(&text, &mut theirs).unwrap();
            prop_assert_eq!(&ours, &theirs);
            prop_assert_eq!(encoded_len(&text), ours.len());
            prop_assert_eq!(decode(&ours, &mut vec![0; text.len()]), Ok(text.len()));
            if let Some(short) = text.len().checked_sub(1) {
                prop_assert_eq!(decode(&ours, &mut vec![0; short]), Err(Error::Full));
            }
            prop_assert_eq!(decoded(&ours), Ok(text));
        }

        #[test]
        fn only_the_one_encoding_of_a_text_decodes(coded in prop::collection::vec(any::<u8>(), 0..12)) {
            match decoded(&coded) {
                Ok(text) => {
                    let mut again = Vec::new();
                    encode(&text, &mut again);
                    prop_assert_eq!(again, coded);
                }
                Err(error) => prop_assert_eq!(error, Error::Invalid),
            }
        }
    }
}
