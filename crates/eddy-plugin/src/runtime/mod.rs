//! What runs plugins on wasmtime: the state of their instances, calls into them, and their imports.

mod buffers;
mod call;
mod context;
mod files;
mod imports;
mod timers;

use std::sync::LazyLock;

use scoped_tls_hkt::scoped_thread_local;
use wasmtime::{Config, Engine, Linker, Store};

pub use buffers::Inputs;
pub(crate) use call::{Functions, Phase, describe_trap};
pub(crate) use context::{Context, Guest};

use crate::error::Fault;
use crate::set::PluginSet;
use crate::stack::Stack;

/// For all the plugins of one nested call. Threads usually have 2 MiB.
const MAX_STACK: usize = 256 << 10;

// A store can hold no borrowed data, so the connection reaches the imports this way.
scoped_thread_local!(static mut STACK: for<'a> &'a mut (dyn Stack + 'a));

/// Runs `work`, whose plugins act on `stack`.
#[inline(always)]
pub(crate) fn lend<T>(stack: &mut dyn Stack, work: impl FnOnce() -> T) -> T {
    STACK.set(stack, work)
}

/// A plugin's text, which cannot add a line to a log or steer a terminal.
pub(crate) fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).trim_end().replace(char::is_control, "\u{fffd}")
}

/// A store for the instances of `set`, with a full reserve of instructions.
pub(crate) fn new_store(set: &PluginSet) -> Result<Store<Context>, Fault> {
    let engine = linker().map_err(|error| Fault::new("host", error))?.engine();
    let mut store = Store::new(engine, Context::new(set.clone()));
    store.limiter(|context| context);
    store.set_fuel(set.limits().instructions).map_err(|error| Fault::new("host", error))?;
    Ok(store)
}

/// The process's one engine, with every import.
pub(crate) fn linker() -> Result<&'static Linker<Context>, String> {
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
