//! The task that does all of a shard's I/O.
//!
//! It locks a connection once for each batch, and unlocks it before system calls and wake-ups.

mod first_flights;
pub(crate) mod hub;
mod old_sockets;
mod parcels;
mod peers;
mod sending;
mod source_addresses;
mod task;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod timers;

pub(crate) use peers::Peers;
pub(crate) use task::Driver;
