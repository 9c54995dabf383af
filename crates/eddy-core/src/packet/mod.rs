//! Turns frames into protected packets and back.
//!
//! With the stream-ID allocator, this is all that knows how VReverso differs from version 1.

pub(crate) mod builder;
pub(crate) mod numbering;
pub(crate) mod open;
pub(crate) mod record;
pub(crate) mod train;
#[cfg(test)]
mod vectors;
