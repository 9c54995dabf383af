//! A deterministic network simulator that drives Eddy's real endpoints on virtual time.
//!
//! A [`Scenario`] runs downloads through a shared bottleneck and gives a [`Report`]:
//!
//! ```
//! use std::time::Duration;
//! use eddy_sim::{Flow, Link, Scenario};
//!
//! let mut scenario = Scenario::new(Link::new(100_000_000, Duration::from_millis(25)));
//! scenario.down.loss = 0.01;
//! scenario.flows.push(Flow::new(1_000_000));
//! let report = scenario.run()?;
//! assert_eq!(report.flows[0].received, 1_000_000);
//! # Ok::<(), eddy_sim::Failure>(())
//! ```

#![forbid(unsafe_code)]

mod application;
mod failure;
mod link;
mod network;
mod node;
mod scenario;
mod simulation;
mod tls;
pub mod transfer;

pub use application::{Application, Context};
pub use eddy_core as quic;
pub use failure::{Cause, Failure};
pub use link::{EcnPolicy, Link, LinkStats};
pub use network::{Access, Datagram, Fate, HostId, LinkId, Network};
pub use node::NodeId;
pub use scenario::{Flow, FlowReport, Rebind, Report, Sample, Scenario};
pub use simulation::Simulation;
pub use tls::Tls;
