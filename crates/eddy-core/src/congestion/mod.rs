//! Congestion control: the trait that a path drives, and Eddy's own controllers.

mod algorithm;
mod bbr;
mod controller;
mod cubic;
mod eddy;
mod flight;
mod new_reno;
#[cfg(test)]
mod rounds;

pub use crate::rtt::Rtt;
pub use algorithm::{Algorithm, UnknownAlgorithm};
pub(crate) use controller::initial_window;
pub use controller::{Acked, Cause, Congestion, Controller, ControllerFactory};
