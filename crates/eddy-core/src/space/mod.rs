//! Packet number spaces (RFC 9000 §12.3). What is sent in a space is tracked by each path.

pub(crate) mod frequency;
mod memory;
mod numbers;
pub(crate) mod received;
mod set;
mod tally;

pub(crate) use set::{ReturnPaths, Spaces};
