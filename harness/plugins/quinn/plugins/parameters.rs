//! The transport parameters that quinn does not know.

use bytes::{Buf, BufMut};

use crate::coding::{BufExt, BufMutExt};

const CAPACITY: usize = 512;

/// As they are on the wire (RFC 9000 §18). quinn's parameters are `Copy`, so this is an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct UnknownParameters {
    bytes: [u8; CAPACITY],
    len: usize,
}

impl UnknownParameters {
    pub(crate) const NONE: Self = Self { bytes: [0; CAPACITY], len: 0 };

    /// Returns whether there was room.
    pub(super) fn append(&mut self, encoded: &[u8]) -> bool {
        let Some(room) = self.bytes.get_mut(self.len..self.len + encoded.len()) else {
            return false;
        };
        room.copy_from_slice(encoded);
        self.len += encoded.len();
        true
    }

    /// Keeps one of the peer's, whose value of `len` bytes is next in `source`, if there is room.
    pub(crate) fn keep(&mut self, id: u64, len: usize, source: &impl Buf) {
        if let Some(value) = source.chunk().get(..len) {
            let mut encoded = Vec::new();
            encoded.write_var(id);
            encoded.write_var(len as u64);
            encoded.extend(value);
            self.append(&encoded);
        }
    }

    pub(crate) fn write(&self, out: &mut impl BufMut) {
        out.put_slice(&self.bytes[..self.len]);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = &self.bytes[..self.len];
        std::iter::from_fn(move || {
            let (id, len) = (rest.get_var().ok()?, rest.get_var().ok()?);
            let value;
            (value, rest) = rest.split_at_checked(len as usize)?;
            Some((id, value))
        })
    }
}
