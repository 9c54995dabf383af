//! Paths: their addresses and recovery, and the IDs that name them.

mod addresses;
mod backlog;
mod set;
mod single;
mod slot;
mod slots;
pub(crate) mod validation;
mod wanted;

pub(crate) use addresses::{Answer, Expiry, Probe};
pub(crate) use backlog::Backlog;
pub(crate) use set::Paths;
pub(crate) use single::Path;
pub(crate) use slots::{PathFrameOutcome, Slots};
pub(crate) use wanted::WantedRoute;
