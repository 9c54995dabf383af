//! The task that moves bytes, time and wake-ups for a shard, which decides everything else.
//!
//! It holds no lock during a system call.

mod driven;
mod old_sockets;
mod peers;
mod source_addresses;
mod task;
#[cfg(all(test, target_os = "linux"))]
pub(crate) mod tests;

pub(crate) use driven::Driven;
pub(crate) use peers::Peers;
pub(crate) use task::Driver;
