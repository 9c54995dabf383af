//! One QUIC connection.
//!
//! Each of these imports only from those after it:
//!
//! - `datagrams`, `path_api`, `system` and `api` are what the application and the driver see.
//! - `inbound`, `outbound` and `timers` are the three ways in which a connection is set in motion.
//! - `frames` acts on a packet's frames, and `packer` makes a packet.
//! - `setup`, `multipath`, `migration` and `extension` are the changes that concern several parts.
//! - `state` holds the parts, among them `scheduling`, `sources`, `lifecycle` and `undecryptable`.

mod api;
mod buffers;
mod careful_resume;
mod datagrams;
mod extension;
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
mod path_api;
mod scheduling;
pub(crate) mod setup;
mod sources;
mod state;
mod system;
#[cfg(test)]
mod tests;
mod timers;
mod undecryptable;

pub use api::Connection;
pub use migration::MigrateError;
