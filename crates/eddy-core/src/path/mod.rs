//! Paths: their addresses and recovery, and the IDs that name them.

mod addresses;
mod id_state;
mod path_ids;
mod pinned_data;
mod set;
mod single;
pub(crate) mod validation;
mod wanted;

pub(crate) use addresses::{Answer, Expiry, Probe};
pub(crate) use path_ids::{PathFrameOutcome, PathIds};
pub(crate) use set::Paths;
pub(crate) use single::Path;
pub(crate) use wanted::WantedRoute;
