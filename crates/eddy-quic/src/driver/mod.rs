//! The task that does all of a shard's I/O.
//!
//! It locks a connection once for each batch, and unlocks it before system calls and wake-ups.

mod batch_queue;
mod first_flights;
mod old_sockets;
mod peers;
mod sending;
pub(crate) mod shard;
mod source_addresses;
mod task;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod timers;

pub(crate) use peers::Peers;
pub(crate) use task::Driver;
