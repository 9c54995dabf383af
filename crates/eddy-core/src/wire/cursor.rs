//! Cursors that run forwards (version 1) or backwards (VReverso) over a buffer.
//!
//! A backward cursor meets the fields of a reversed frame in the RFC's order, so each frame is
//! defined once for both formats.

/// The input ended inside a field, or a field has an impossible value.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

pub(super) fn at_most(value: u64, max: u64) -> Result<u64, Malformed> {
    if value <= max { Ok(value) } else { Err(Malformed) }
}

pub(crate) trait Reader<'a> {
    const REVERSED: bool;

    fn new(buf: &'a [u8]) -> Self;

    /// What has not been read.
    fn rest(&self) -> &'a [u8];

    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed>;

    fn varint(&mut self) -> Result<u64, Malformed>;

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.bytes(N)?.try_into().map_err(|_| Malformed)
    }

    fn u8(&mut self) -> Result<u8, Malformed> {
        Ok(self.array::<1>()?[0])
    }

    /// A varint length, then that many bytes.
    #[inline]
    fn counted(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.varint()?;
        self.bytes(len.try_into().map_err(|_| Malformed)?)
    }

    /// A one-byte length, then that many bytes.
    fn short_counted(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u8()?;
        self.bytes(len.into())
    }

    #[inline]
    fn take_rest(&mut self) -> Result<&'a [u8], Malformed> {
        self.bytes(self.rest().len())
    }
}

pub(crate) struct Forward<'a>(&'a [u8]);

impl<'a> Reader<'a> for Forward<'a> {
    const REVERSED: bool = false;

    fn new(buf: &'a [u8]) -> Self {
        Self(buf)
    }

    fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    /// RFC 9000 §16: the two highest bits give the length.
    #[inline]
    fn varint(&mut self) -> Result<u64, Malformed> {
        Ok(match self.0.first().ok_or(Malformed)? >> 6 {
            0 => self.u8()?.into(),
            1 => (u16::from_be_bytes(self.array()?) & u16::MAX >> 2).into(),
            2 => (u32::from_be_bytes(self.array()?) & u32::MAX >> 2).into(),
            _ => u64::from_be_bytes(self.array()?) & u64::MAX >> 2,
        })
    }
}

pub(crate) struct Backward<'a>(&'a [u8]);

impl<'a> Reader<'a> for Backward<'a> {
    const REVERSED: bool = true;

    fn new(buf: &'a [u8]) -> Self {
        Self(buf)
    }

    fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        let at = self.0.len().checked_sub(len).ok_or(Malformed)?;
        self.0.split_off(at..).ok_or(Malformed)
    }

    /// The two lowest bits of the last byte give the length.
    #[inline]
    fn varint(&mut self) -> Result<u64, Malformed> {
        let field = match self.0.last().ok_or(Malformed)? & 3 {
            0 => self.u8()?.into(),
            1 => u16::from_be_bytes(self.array()?).into(),
            2 => u32::from_be_bytes(self.array()?).into(),
            _ => u64::from_be_bytes(self.array()?),
        };
        Ok(field >> 2)
    }
}

/// Callers check for room first, with [`Encode::encoded_len`].
pub(crate) trait Writer {
    const REVERSED: bool = false;

    fn bytes(&mut self, bytes: &[u8]);

    #[inline]
    fn varint(&mut self, value: u64) {
        let field = |code: u64, bits: u32| match Self::REVERSED {
            true => value << 2 | code,
            false => value | code << (bits - 2),
        };
        match varint_len(value) {
            1 => self.bytes(&[field(0, 8) as u8]),
            2 => self.bytes(&(field(1, 16) as u16).to_be_bytes()),
            4 => self.bytes(&(field(2, 32) as u32).to_be_bytes()),
            _ => self.bytes(&field(3, 64).to_be_bytes()),
        }
    }

    #[inline]
    fn varints<const N: usize>(&mut self, values: [u64; N]) {
        values.into_iter().for_each(|value| self.varint(value));
    }

    fn counted(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.bytes(bytes);
    }

    fn short_counted(&mut self, bytes: &[u8]) {
        self.bytes(&[bytes.len() as u8]);
        self.bytes(bytes);
    }
}

#[inline]
pub(crate) fn varint_len(value: u64) -> usize {
    match value {
        0..0x40 => 1,
        0x40..0x4000 => 2,
        0x4000..0x4000_0000 => 4,
        _ => 8,
    }
}

/// Fills a buffer from its start.
pub(crate) struct Append<'a>(pub(crate) &'a mut [u8]);

impl Writer for Append<'_> {
    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        let (field, rest) = std::mem::take(&mut self.0).split_at_mut(bytes.len());
        field.copy_from_slice(bytes);
        self.0 = rest;
    }
}

/// Fills a buffer from its end.
pub(crate) struct Prepend<'a>(pub(crate) &'a mut [u8]);

impl Writer for Prepend<'_> {
    const REVERSED: bool = true;

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        let at = self.0.len() - bytes.len();
        let (rest, field) = std::mem::take(&mut self.0).split_at_mut(at);
        field.copy_from_slice(bytes);
        self.0 = rest;
    }
}

impl Writer for Vec<u8> {
    fn bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Counts bytes instead of writing them.
struct Measure(usize);

impl Writer for Measure {
    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }
}

pub(crate) trait Encode {
    fn encode<W: Writer>(&self, w: &mut W);

    #[inline]
    fn encoded_len(&self) -> usize {
        let mut measure = Measure(0);
        self.encode(&mut measure);
        measure.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hex_literal::hex;

    #[test]
    fn varints_match_rfc_9000_a_1() {
        let vectors: [(u64, &[u8]); 4] = [
            (37, &hex!("25")),
            (15_293, &hex!("7bbd")),
            (494_878_333, &hex!("9d7f3e7d")),
            (151_288_809_941_952_652, &hex!("c2197c5eff14e88c")),
        ];
        for (value, wire) in vectors {
            let mut written = Vec::new();
            written.varint(value);
            assert_eq!(written, wire);
            assert_eq!(Forward(wire).varint(), Ok(value));
            assert_eq!(Forward(&wire[..wire.len() - 1]).varint(), Err(Malformed));
        }
    }

    #[test]
    fn reversed_varints_match_the_vreverso_vectors() {
        let vectors: [(u64, &[u8]); 7] = [
            (0, &hex!("00")),
            (37, &hex!("94")),
            (63, &hex!("fc")),
            (64, &hex!("0101")),
            (15_293, &hex!("eef5")),
            (16_384, &hex!("00010002")),
            (151_288_809_941_952_652, &hex!("0865f17bfc53a233")),
        ];
        for (value, wire) in vectors {
            let mut written = vec![0xff; wire.len()];
            Prepend(&mut written).varint(value);
            assert_eq!(written, wire);
            assert_eq!(Backward(wire).varint(), Ok(value));
            assert_eq!(Backward(&wire[1..]).varint(), Err(Malformed));
        }
    }
}
