//! The task that does all of an endpoint's I/O.
//!
//! It locks a connection once for each batch, and unlocks it before system calls and wake-ups.

pub(crate) mod hub;
mod task;
mod timers;

pub(crate) use task::Driver;
