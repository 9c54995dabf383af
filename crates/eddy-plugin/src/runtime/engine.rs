//! How wasmtime is set up.

use std::sync::LazyLock;

use wasmtime::{Config, Engine, Linker};

use super::context::Context;
use super::imports;

/// For all the plugins of one nested call. Threads usually have 2 MiB.
const MAX_STACK: usize = 256 << 10;

/// The process's one engine, with every import.
pub(super) fn linker() -> Result<&'static Linker<Context>, String> {
    static LINKER: LazyLock<Result<Linker<Context>, String>> =
        LazyLock::new(|| new_linker().map_err(|error| error.to_string()));
    LINKER.as_ref().map_err(String::clone)
}

fn new_linker() -> wasmtime::Result<Linker<Context>> {
    let mut config = Config::new();
    config.consume_fuel(true).max_wasm_stack(MAX_STACK).wasm_backtrace_max_frames(None);
    config.wasm_multi_memory(false).wasm_memory64(false);
    // A plugin has a page or two of data, which is quicker to copy than to map.
    config.memory_init_cow(false);
    let mut linker = Linker::new(&Engine::new(&config)?);
    imports::define(&mut linker)?;
    Ok(linker)
}
