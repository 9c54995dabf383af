//! The bytes of a stream, on either side of the network.

pub(crate) mod pool;
pub(crate) mod recv;
pub(crate) mod send;
