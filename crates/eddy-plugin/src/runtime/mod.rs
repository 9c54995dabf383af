//! What runs plugins on wasmtime: the state of their instances, calls into them, and their imports.

mod buffers;
mod call;
mod code;
mod context;
mod engine;
mod files;
mod host;
mod imports;
mod instances;
mod lent;
mod reserve;
mod span;
mod timers;

pub use buffers::Inputs;
pub(crate) use buffers::printable;
pub(crate) use call::Phase;
pub(crate) use code::{Code, MAX_MODULE};
pub(crate) use instances::Instances;
pub(crate) use reserve::Origin;
