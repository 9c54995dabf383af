//! What the interop tests and the benchmark share: one way to drive every stack, test data, and
//! the external programs.

pub mod adapters;
pub mod c_library;
pub mod credentials;
pub mod data;
pub mod emulated;
pub mod links;
pub mod programs;
pub mod relay;
pub mod setup;
pub mod sshd;
pub mod stacks;
