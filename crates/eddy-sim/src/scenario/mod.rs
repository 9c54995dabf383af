//! Downloads through one shared bottleneck, measured.

mod report;
mod run;
mod spec;

pub use report::{FlowReport, Report, Sample};
pub use spec::{Flow, Rebind, Scenario};
