//! The encoding's source is included here, because its crate would bring wasmtime along.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../crates/eddy-plugin/src/abi/mod.rs"]
mod abi;
#[path = "../../crates/eddy-plugin/src/fuzz.rs"]
mod fuzz;

libfuzzer_sys::fuzz_target!(|data| fuzz::plugin(data));
