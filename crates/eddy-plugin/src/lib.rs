//! Runs Core QUIC plugins: WebAssembly modules that extend one QUIC connection.
//!
//! The binary interface is that of `pluginop-wasm` 0.1.0. This crate knows no QUIC stack: one
//! joins by implementing [`Stack`], and by calling a [`Session`] as it sends and receives.
//!
//! A [`Plugin`] is compiled once. A [`PluginSet`] holds those that are to run together, and
//! attaches fresh instances of them to each connection:
//!
//! ```
//! use eddy_plugin::abi::{Field, Timestamp, Value};
//! use eddy_plugin::{Limits, Plugin, PluginSet, Reading, Stack};
//!
//! struct Connection;
//!
//! impl Stack for Connection {
//!     fn now(&self) -> Timestamp {
//!         Timestamp::now()
//!     }
//!
//!     fn get(&self, _field: Field) -> Option<Reading> {
//!         None
//!     }
//!
//!     fn set(&mut self, _field: Field, _value: Value) -> bool {
//!         false
//!     }
//! }
//!
//! let set = PluginSet::new([Plugin::load("probe-path")?], Limits::default())?;
//! let mut session = set.attach(&mut Connection)?;
//! session.control(&mut Connection, 1, &[])?;
//! assert_eq!(session.frames()[0].ty, 0x1a);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

pub mod abi;
mod budget;
mod bundled;
mod error;
mod frames;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod fuzz_host;
mod plugin;
mod policy;
mod roster;
mod runtime;
mod session;
mod set;
mod stack;

pub use budget::MemoryBudget;
pub use bundled::BUNDLED;
pub use error::{CallError, Fault, LoadError};
pub use frames::{Offer, Opening};
pub use plugin::Plugin;
pub use policy::{Limits, Permissions};
pub use roster::EntryPoint;
pub use runtime::Inputs;
pub use session::Session;
pub use set::PluginSet;
pub use stack::{Reading, Stack};
