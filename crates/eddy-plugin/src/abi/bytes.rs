//! How a string of bytes passes to and from a plugin.

use serde::{Deserialize, Serialize};

/// The right to read or write one of the host's buffers, during one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bytes {
    /// Names the buffer.
    pub tag: u64,
    /// How much could be read as the call began.
    pub readable: u64,
    /// How much could be written as the call began.
    pub writable: u64,
}

impl Bytes {
    /// Names no buffer.
    pub const NONE: Self = Self { tag: u64::MAX, readable: 0, writable: 0 };
}
