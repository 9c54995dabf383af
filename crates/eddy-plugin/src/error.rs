//! How loading and calling fail.

use std::fmt::Display;
use std::sync::Arc;

use crate::abi::Routine;

/// Why a plugin, or a set of them, is refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum LoadError {
    #[error("cannot read {plugin}: {cause}")]
    Read { plugin: String, cause: std::io::Error },
    #[error("{plugin} is neither a file nor a bundled plugin ({})", crate::bundled::names())]
    NotFound { plugin: String },
    #[error("{plugin} is not a Core QUIC plugin: {reason}")]
    NotAPlugin { plugin: String, reason: String },
    #[error("{plugin} imports {import}, which a Core QUIC host does not provide")]
    MissingImport { plugin: String, import: String },
    #[error("{plugin} needs {needed} bytes of memory, and the limit is {limit}")]
    Memory { plugin: String, needed: u64, limit: usize },
    #[error("{first} and {second} both define {routine}")]
    Conflict { first: String, second: String, routine: Routine },
    #[error("{plugin} defines {routine}, but lacks the permission to receive")]
    Denied { plugin: String, routine: Routine },
    #[error(
        "{plugin} defines {routine}, but a frame with ranges or a byte string has no parser to replace"
    )]
    Irreplaceable { plugin: String, routine: Routine },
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
    pub fn new(plugin: &str, problem: impl Display) -> Self {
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
