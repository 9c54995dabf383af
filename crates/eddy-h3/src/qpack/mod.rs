//! QPACK field compression (RFC 9204). A [`Connection`](crate::Connection) drives it; it is
//! public for tools that handle field sections alone.

mod decoder;
mod encoder;
mod feedback;
mod huffman;
mod index;
mod primitive;
mod section;
mod static_table;
mod table;

use bytes::Bytes;

pub use decoder::Decoder;
pub use encoder::Encoder;

/// What a field counts beyond its name and value (§3.2.1, and RFC 9114 §4.2.2).
const FIELD_OVERHEAD: usize = 32;

/// A decoded field line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name, not yet validated.
    pub name: Bytes,
    /// The value, not yet validated.
    pub value: Bytes,
    /// Whether the field must never enter a dynamic table (§7.1.3).
    pub sensitive: bool,
}

impl Field {
    fn size(&self) -> usize {
        self.name.len() + self.value.len() + FIELD_OVERHEAD
    }
}

/// A field line to encode.
#[derive(Clone, Copy, Debug)]
pub struct FieldRef<'a> {
    /// The name, in lower case.
    pub name: &'a [u8],
    /// The value.
    pub value: &'a [u8],
    /// Whether the field must never enter a dynamic table (§7.1.3).
    pub sensitive: bool,
}

impl FieldRef<'_> {
    fn size(&self) -> usize {
        self.name.len() + self.value.len() + FIELD_OVERHEAD
    }
}
