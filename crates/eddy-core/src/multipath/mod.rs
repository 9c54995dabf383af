//! Using several paths at once (draft-ietf-quic-multipath-21): settings, events and schedulers.
//!
//! Two ends that both allow it agree on multipath by themselves. The client then adds paths with
//! [`Connection::open_path`](crate::Connection::open_path), and by itself opens again any that is lost.

mod config;
mod event;
mod policy;
mod scheduler;

pub use crate::types::{PathId, PathStatus};
pub use config::{MultipathConfig, Numbering};
pub use event::{CloseReason, PathError, PathEvent, PathState};
pub use policy::{Policy, UnknownPolicy};
pub use scheduler::{Candidate, Repeat, Scheduler, SchedulerFactory};
