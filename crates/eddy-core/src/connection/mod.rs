//! One QUIC connection.
//!
//! `state` holds the parts. `inbound`, `outbound` and `timers` are the three ways in which they
//! are set in motion, and `api` is what the application sees.

mod api;
pub mod extension;
mod frames;
mod inbound;
mod lifecycle;
mod migration;
mod multipath;
mod outbound;
mod packer;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
pub(crate) mod pair;
mod scheduling;
pub(crate) mod setup;
mod sources;
mod state;
#[cfg(test)]
mod tests;
mod timers;

pub use api::Connection;
pub use migration::MigrateError;
