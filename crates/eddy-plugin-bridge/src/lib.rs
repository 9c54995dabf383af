//! Runs Core QUIC plugins on Eddy's connections: `eddy-plugin` as an extension of `eddy-core`.
//!
//! ```
//! use std::sync::Arc;
//! use eddy_core::TransportConfig;
//! use eddy_plugin_bridge::{Limits, Plugin, PluginSet, Plugins};
//!
//! let set = PluginSet::new([Plugin::load("privacy-padding")?], Limits::default())?;
//! let plugins = Arc::new(Plugins::new(set));
//! let mut transport = TransportConfig::default();
//! transport.extension = Some(plugins.clone());
//!
//! // Later, for new connections only:
//! plugins.replace(PluginSet::new([Plugin::load("ack-logger")?], Limits::default())?);
//! # Ok::<(), eddy_plugin_bridge::LoadError>(())
//! ```

#![forbid(unsafe_code)]

mod algorithms;
mod attached;
mod clock;
mod control;
mod fields;
mod frames;
mod plugins;
mod sending;

pub use control::{ControlError, call, control};
pub use eddy_plugin::{
    BUNDLED, EntryPoint, Limits, LoadError, MemoryBudget, Permissions, Plugin, PluginSet, abi,
};
pub use plugins::Plugins;
