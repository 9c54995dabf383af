//! Changing the protocol of one connection: its transport parameters, frames, timing and window.
//!
//! An [`Extension`] is called only for what its [`Interest`] names, and sees the connection
//! through a [`View`]. Without one, each hook costs a predictable branch. `eddy-plugin-bridge`
//! implements it for WebAssembly plugins. Frames come as [`Frame`](crate::observe::Frame)s.

mod api;
mod host;
mod outgoing;
mod state;
mod view;

pub use api::{Arrival, Extension, ExtensionFactory, Flow, Interest, Position, Verdict};
pub(crate) use host::{ConnectionSnapshot, Host};
pub use host::{RecoveryState, SpaceState};
pub use outgoing::{Outgoing, Rejected};
pub(crate) use state::ExtensionState;
pub use view::View;

pub use crate::error::ExtensionError;
pub use crate::rtt::RttPart;
