//! Eddy under other people's interfaces, with only the public API of `eddy-quic`.

pub mod h3;
pub mod memory;
pub mod smol;
