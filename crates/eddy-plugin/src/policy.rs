//! What a plugin may do, and how much of it.

use std::path::PathBuf;

use crate::budget::MemoryBudget;

/// What one plugin may do. The default is everything but files.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Permissions {
    /// Read the connection and recovery fields.
    pub read: bool,
    /// Write those fields.
    pub write: bool,
    /// Register frames and transport parameters, and decide when packets go.
    pub send: bool,
    /// Parse and process frames, and take round-trip samples, in place of the stack. Hooks need
    /// no permission.
    pub receive: bool,
    /// The folder in which it may create files, and replace those that are there.
    pub folder: Option<PathBuf>,
}

impl Permissions {
    /// Whether these allow all that `other` does.
    pub(crate) fn cover(&self, other: &Self) -> bool {
        (self.read || !other.read)
            && (self.write || !other.write)
            && (self.send || !other.send)
            && (self.receive || !other.receive)
            && (other.folder.is_none() || self.folder == other.folder)
    }
}

impl Default for Permissions {
    fn default() -> Self {
        Self { read: true, write: true, send: true, receive: true, folder: None }
    }
}

/// What the plugins of one connection may use.
///
/// Instructions come from one reserve, which the two rates refill. A plugin that empties it, or
/// exceeds `memory` or `shared_memory`, is stopped. At the other limits it gets an error code.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The size of the reserve, and so the most for one call. Default: 10 million.
    pub instructions: u64,
    /// Added for each call by the application, and for each of the stack's
    /// [occasions](crate::Stack::occasions), such as a packet. Default: 100,000.
    pub instructions_per_call: u64,
    /// Added as time passes, for timers. Default: 20 million.
    pub instructions_per_second: u64,
    /// The bytes of memory of each plugin. Default: 16 MiB.
    pub memory: usize,
    /// What all connections take that memory from. Default: 2 GiB for the process.
    pub shared_memory: MemoryBudget,
    /// The armed timers of each plugin. Default: 32.
    pub timers: usize,
    /// The outputs of a call, and the inputs of a nested one. Default: 64.
    pub values: usize,
    /// How deep plugins may call each other. Default: 8.
    pub nesting: usize,
    /// The registrations of each plugin. Default: 32.
    pub registrations: usize,
    /// The files that each plugin creates. Default: 16.
    pub files: usize,
    /// The bytes that each plugin writes to all of them. Default: 64 MiB.
    pub file_bytes: u64,
    /// The bytes that each plugin prints. Later text is dropped. Default: 1 MiB.
    pub printed_bytes: u64,
    /// A larger congestion window or threshold is lowered to this. Default: 16 MiB.
    pub window: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            instructions: 10_000_000,
            instructions_per_call: 100_000,
            instructions_per_second: 20_000_000,
            memory: 16 << 20,
            shared_memory: MemoryBudget::default(),
            timers: 32,
            values: 64,
            nesting: 8,
            registrations: 32,
            files: 16,
            file_bytes: 64 << 20,
            printed_bytes: 1 << 20,
            window: 16 << 20,
        }
    }
}
