//! What the host needs from a QUIC stack.

use crate::abi::{Field, Timestamp, Value};

/// One connection of a QUIC stack, as its plugins see it.
///
/// It is lent to each call of a [`Session`](crate::Session), so it may borrow. Permissions and
/// limits have been applied before any of these methods is called.
pub trait Stack {
    /// The time, on a clock that does not go back.
    fn now(&self) -> Timestamp;

    /// Reads a field. With `None` the plugin gets an error code.
    fn get(&self, field: Field) -> Option<Reading>;

    /// Writes a field. Returns false if that cannot be done, or the value has the wrong type.
    fn set(&mut self, field: Field, value: Value) -> bool;

    /// How many packets have been sent and received, and other occasions for work that no plugin
    /// can bring about. Each adds [`instructions_per_call`](crate::Limits::instructions_per_call)
    /// to the reserve.
    ///
    /// With `None` each call of a routine does. Plugins and the peer can multiply those, so a stack
    /// that runs plugins it does not trust must count.
    fn occasions(&self) -> Option<u64> {
        None
    }

    /// Shows what a plugin has printed. The text has no control characters.
    fn print(&mut self, plugin: &str, text: &str) {
        tracing::info!(plugin, "{text}");
    }
}

/// What is in a field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reading {
    /// A plain value.
    Value(Value),
    /// A string of bytes, which the plugin gets as [`Bytes`](crate::abi::Bytes).
    Bytes(Vec<u8>),
}

impl<T: Into<Value>> From<T> for Reading {
    fn from(value: T) -> Self {
        Self::Value(value.into())
    }
}
