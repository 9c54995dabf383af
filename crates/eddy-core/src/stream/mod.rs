//! Streams (RFC 9000 §2 to §4).
//!
//! `inflow` and `outflow` hold the receiving and the sending halves. `set` joins them for all that
//! concerns both, or has something to tell the application or the peer through `signals`.

mod cargo;
pub(crate) mod handles;
mod ids;
mod inflow;
mod map;
mod outflow;
mod recv_half;
mod room;
mod schedule;
mod send_half;
mod set;
mod signals;
mod tuning;
mod window;

pub(crate) use inflow::Inflow;
pub(crate) use outflow::Outflow;
pub use recv_half::ReadError;
pub(crate) use room::BufferLimits;
pub use send_half::WriteError;
pub(crate) use set::Streams;
