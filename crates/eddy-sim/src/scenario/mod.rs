//! Downloads through one shared bottleneck, measured.

mod report;
mod run;
mod running;
mod spec;
mod user;

pub use report::{FlowReport, Report, Sample};
pub use spec::{Flow, Path, Rebind, Scenario};
