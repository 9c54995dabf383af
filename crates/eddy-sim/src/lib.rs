//! A deterministic network simulator that drives Eddy's real endpoints on virtual time.
//!
//! # Measuring downloads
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
//!
//! # Testing your own protocol
//!
//! Write each end as an [`Application`], and put them on the hosts of a [`Simulation`]:
//!
//! ```
//! use std::time::Duration;
//! use eddy_sim::quic::{Dir, Event};
//! use eddy_sim::{Access, Application, Context, Link, Simulation};
//!
//! struct Greeter;
//!
//! impl Application for Greeter {
//!     fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
//!         if event == Event::Connected {
//!             let id = cx.connection.open(Dir::Uni).unwrap();
//!             let mut stream = cx.connection.send_stream(id);
//!             assert_eq!(stream.write(b"hello"), Ok(5));
//!             stream.finish().unwrap();
//!         }
//!     }
//! }
//!
//! #[derive(Default)]
//! struct Listener(Vec<u8>);
//!
//! impl Application for Listener {
//!     fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
//!         if let Event::Readable(id) = event {
//!             while let Ok(Some(data)) = cx.connection.recv_stream(id).read(usize::MAX) {
//!                 self.0.extend(data);
//!             }
//!         }
//!     }
//! }
//!
//! let (near, far) = ("192.0.2.1:5000".parse()?, "192.0.2.2:443".parse()?);
//! for seed in 0..20 {
//!     let mut sim = Simulation::new(seed);
//!     let mut link = Link::new(1_000_000, Duration::from_millis(40));
//!     link.loss = 0.1;
//!     let access = sim.network().add_duplex(link);
//!     sim.add_host(near, access);
//!     let server = sim.add_host(far, Access::default());
//!
//!     sim.listen(server, sim.tls().server(), || Greeter);
//!     let client = sim.connect(near, far, sim.tls().client(), Listener::default());
//!     let greeted = |sim: &Simulation| sim.application::<Listener>(client).0 == b"hello";
//!     // A failure, or a panic, names the seed that replays it.
//!     sim.run_until(Duration::from_secs(10), greeted)?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod application;
mod failure;
mod host;
pub mod http3;
mod link;
mod network;
mod node;
#[doc(hidden)]
pub mod plot;
mod scenario;
pub mod series;
mod simulation;
pub mod study;
pub mod text;
mod timers;
mod tls;
pub mod transfer;
pub mod workload;

pub use application::{Application, Context};
pub use eddy_core as quic;
pub use eddy_h3 as h3;
pub use failure::{Cause, Failure};
pub use link::{CoDel, CrossTraffic, EcnPolicy, Link, LinkStats, Policer, Trace};
pub use network::{Access, Datagram, Fate, HostId, LinkId, Network};
pub use node::NodeId;
pub use scenario::{Flow, FlowReport, Path, Rebind, Report, Sample, Scenario};
pub use simulation::Simulation;
pub use tls::Tls;
