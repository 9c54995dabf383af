//! Streams (RFC 9000 §2 to §4).

pub(crate) mod handles;
mod ids;
mod inflow;
mod inspect;
mod map;
mod outflow;
mod recv_half;
mod schedule;
mod send_half;
mod set;
mod signals;
mod window;

pub use recv_half::ReadError;
pub use send_half::WriteError;
pub(crate) use set::Streams;
