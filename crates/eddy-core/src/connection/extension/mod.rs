//! Changing the protocol of one connection: its transport parameters, frames, timing and window.
//!
//! An [`Extension`] is called only for what its [`Interest`] names, and sees the connection
//! through a [`View`]. Without one, each hook costs a predictable branch. `eddy-plugin-bridge`
//! implements it for WebAssembly plugins.

mod api;
mod link;
mod outgoing;
mod receiving;
mod sending;
mod view;

pub use api::{Arrival, Extension, ExtensionFactory, Flow, Interest, Position, Verdict};
pub(super) use link::{Link, around_transmit, deadline, expire, on_peer_parameters, start};
pub use outgoing::{Outgoing, Rejected};
pub use view::{SpaceState, View};

pub use crate::error::ExtensionError;
pub use crate::recovery::inspect::RecoveryState;
