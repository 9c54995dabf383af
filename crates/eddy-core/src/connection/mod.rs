//! One QUIC connection.
//!
//! Each of these imports only from those after it:
//!
//! - `datagrams`, `path_api`, `system` and `api` are what the application and the driver see.
//! - `inbound`, `outbound` and `timers` take in datagrams, make bursts and act on deadlines.
//! - `frames` acts on a packet's frames, and `packer` makes a packet from the `frame_sources`.
//! - `setup`, `path_manager`, `buffers` and `extension` are the changes that concern several parts.
//! - `state` holds the parts, among them `scheduling`, `lifecycle` and `undecryptable`.
//!   `sent_frames` tells them the outcome of what they have sent.

mod api;
mod buffers;
mod careful_resume;
mod datagrams;
mod extension;
mod frame_sources;
mod frames;
mod inbound;
mod lifecycle;
mod outbound;
mod packer;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
pub(crate) mod pair;
mod path_api;
mod path_manager;
mod scheduling;
mod sent_frames;
pub(crate) mod setup;
mod state;
mod stream_api;
mod system;
#[cfg(test)]
mod tests;
mod timers;
mod undecryptable;

pub use api::Connection;
pub use path_manager::MigrateError;
