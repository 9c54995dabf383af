//! How loading and calling fail.

use std::fmt::Display;
use std::sync::Arc;

use crate::abi::Routine;

/// Why a plugin, or a set of them, is refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// Its file exists, but cannot be read.
    #[error("cannot read {plugin}: {cause}")]
    #[non_exhaustive]
    Read {
        /// The path.
        plugin: String,
        /// What the system said.
        cause: std::io::Error,
    },
    /// There is no such file, and no bundled plugin of that name.
    #[error("{plugin} is neither a file nor a bundled plugin ({})", crate::bundled::names())]
    #[non_exhaustive]
    NotFound {
        /// The path or the name.
        plugin: String,
    },
    /// It is no valid module, is too large, or lacks a plugin's exports.
    #[error("{plugin} is not a Core QUIC plugin: {reason}")]
    #[non_exhaustive]
    NotAPlugin {
        /// Its name.
        plugin: String,
        /// What is wrong with it.
        reason: String,
    },
    /// It imports something that is not in the interface, such as WASI.
    #[error("{plugin} imports {import}, which a Core QUIC host does not provide")]
    #[non_exhaustive]
    MissingImport {
        /// Its name.
        plugin: String,
        /// The import, as `module.name`.
        import: String,
    },
    /// It starts with more memory than [`Limits::memory`](crate::Limits::memory).
    #[error("{plugin} needs {needed} bytes of memory, and the limit is {limit}")]
    #[non_exhaustive]
    Memory {
        /// Its name.
        plugin: String,
        /// The bytes that it starts with.
        needed: u64,
        /// The bytes that it may have.
        limit: usize,
    },
    /// Two plugins of a set define the same routine.
    #[error("{first} and {second} both define {routine}")]
    #[non_exhaustive]
    Conflict {
        /// The name of the earlier one.
        first: String,
        /// The name of the later one.
        second: String,
        /// What both define.
        routine: Routine,
    },
    /// It defines a routine that needs [`Permissions::receive`](crate::Permissions::receive).
    #[error("{plugin} defines {routine}, but lacks the permission to receive")]
    #[non_exhaustive]
    Denied {
        /// Its name.
        plugin: String,
        /// What it defines.
        routine: Routine,
    },
    /// It defines the parser of a standard frame that only the stack can parse.
    #[error(
        "{plugin} defines {routine}, but a frame with ranges or a byte string has no parser to replace"
    )]
    #[non_exhaustive]
    Irreplaceable {
        /// Its name.
        plugin: String,
        /// What it defines.
        routine: Routine,
    },
    /// wasmtime does not work on this machine, for this reason.
    #[error("WebAssembly cannot run here: {0}")]
    Engine(String),
}

/// A plugin has trapped, exceeded a limit or broken the interface. Its connection should end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("plugin {}: {}", .0.plugin, .0.problem)]
pub struct Fault(Arc<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    plugin: String,
    problem: String,
    malformed_frame: bool,
}

impl Fault {
    /// Blames `plugin` for `problem`.
    #[cold]
    pub(crate) fn new(plugin: &str, problem: impl Display) -> Self {
        let (plugin, problem) = (plugin.to_owned(), problem.to_string());
        Self(Arc::new(Details { plugin, problem, malformed_frame: false }))
    }

    #[cold]
    pub(crate) fn of_malformed_frame(mut self) -> Self {
        Arc::make_mut(&mut self.0).malformed_frame = true;
        self
    }

    /// Whether `parse_frame` has refused a frame, which is the peer's doing and not the plugin's.
    pub fn is_malformed_frame(&self) -> bool {
        self.0.malformed_frame
    }

    /// The name of the plugin.
    pub fn plugin(&self) -> &str {
        &self.0.plugin
    }
}

/// Why a call gave no outputs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// No plugin defines the routine, or its plugin has not enabled itself.
    #[error("no enabled plugin defines that routine")]
    Undefined,
    /// The routine, or a hook around it, returned this error code.
    #[error("the routine returned {0}")]
    Code(i64),
    /// No call of this session will succeed any more.
    #[error(transparent)]
    Fault(#[from] Fault),
}
