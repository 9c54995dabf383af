//! Paths: their addresses and recovery, and the IDs that name them.

mod backlog;
mod set;
mod single;
mod slot;
mod slots;
pub(crate) mod validation;

pub(crate) use backlog::Backlog;
pub(crate) use set::Paths;
pub(crate) use single::{Answer, Expiry, Path, Probe};
pub(crate) use slots::{News, Slots};
