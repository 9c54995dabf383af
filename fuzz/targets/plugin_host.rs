//! The body is included here, because it assembles its plugins with a development dependency.

#![no_main]

#[path = "../../crates/eddy-plugin/src/fuzz_host.rs"]
mod fuzz_host;

use eddy_plugin::{CallError, Limits, Plugin, PluginSet, Reading, Stack, abi};

libfuzzer_sys::fuzz_target!(|data| fuzz_host::plugin_host(data));
