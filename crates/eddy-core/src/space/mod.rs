//! Packet number spaces (RFC 9000 §12.3). What is sent in a space is tracked by each path.

pub(crate) mod frequency;
mod history;
mod numbers;
pub(crate) mod received;
mod report_counts;
mod set;

pub(crate) use set::{ReturnPaths, Spaces};
