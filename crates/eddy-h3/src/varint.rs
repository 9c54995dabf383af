//! QUIC's variable-length integers (RFC 9000 §16).

use bytes::{Buf, BufMut};

pub(crate) const MAX: u64 = (1 << 62) - 1;

pub(crate) fn put(out: &mut impl BufMut, value: u64) {
    debug_assert!(value <= MAX);
    match value {
        0..0x40 => out.put_u8(value as u8),
        0x40..0x4000 => out.put_u16(0x4000 | value as u16),
        0x4000..0x4000_0000 => out.put_u32(0x8000_0000 | value as u32),
        _ => out.put_u64(0xc000_0000_0000_0000 | value),
    }
}

/// How many bytes [`put`] writes.
pub(crate) fn len(value: u64) -> usize {
    match value {
        0..0x40 => 1,
        0x40..0x4000 => 2,
        0x4000..0x4000_0000 => 4,
        _ => 8,
    }
}

/// Reads an integer that must lie wholly in `input`.
pub(crate) fn get(input: &mut impl Buf) -> Option<u64> {
    Reader::default().read(input)
}

/// Reads integers that may be split between inputs.
#[derive(Debug, Default)]
pub(crate) struct Reader {
    value: u64,
    missing: u8,
}

impl Reader {
    pub(crate) fn read(&mut self, input: &mut impl Buf) -> Option<u64> {
        if self.is_idle() {
            let first = input.try_get_u8().ok()?;
            self.value = u64::from(first & 0x3f);
            self.missing = (1 << (first >> 6)) - 1;
        }
        while self.missing > 0 {
            self.value = self.value << 8 | u64::from(input.try_get_u8().ok()?);
            self.missing -= 1;
        }
        Some(self.value)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.missing == 0
    }
}
