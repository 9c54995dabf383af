//! Streams (RFC 9000 §2 to §4).
//!
//! `recv_streams` and `send_streams` hold the receiving and the sending halves. `set` joins them for all that
//! concerns both, or has something to tell the application or the peer through `queues`.

pub(crate) mod handles;
mod ids;
mod map;
mod pending_data;
mod queues;
mod recv_half;
mod recv_streams;
mod room;
mod schedule;
mod send_half;
mod send_streams;
mod set;
mod tuning;
mod window;

pub use recv_half::ReadError;
pub(crate) use recv_streams::RecvStreams;
pub(crate) use room::BufferLimits;
pub use send_half::WriteError;
pub(crate) use send_streams::SendStreams;
pub(crate) use set::Streams;
