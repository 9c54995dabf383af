//! Reading and writing a plugin's memory, at addresses that the plugin gives.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::abi::Value;

/// An address and a length. Every use fails unless they lie within the memory.
#[derive(Clone, Copy)]
pub(super) struct Span(pub(super) u32, pub(super) u32);

impl Span {
    #[inline]
    pub(super) fn of(self, memory: &mut [u8]) -> Option<&mut [u8]> {
        memory.get_mut(self.0 as usize..)?.get_mut(..self.1 as usize)
    }

    /// Bytes that follow the value are ignored.
    #[inline]
    pub(super) fn decode<T: DeserializeOwned>(self, memory: &mut [u8]) -> Option<T> {
        postcard::from_bytes(self.of(memory)?).ok()
    }

    /// The count is checked first, so that a long list allocates nothing.
    pub(super) fn decode_values(self, memory: &mut [u8], limit: usize) -> Option<Vec<Value>> {
        self.decode::<usize>(memory).filter(|&count| count <= limit)?;
        self.decode(memory)
    }

    /// Returns 0, an import's code for success.
    #[inline]
    pub(super) fn encode(self, memory: &mut [u8], value: &impl Serialize) -> Option<i64> {
        postcard::to_slice(value, self.of(memory)?).ok().map(|_| 0)
    }
}
