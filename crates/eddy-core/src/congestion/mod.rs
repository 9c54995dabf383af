//! Congestion control: the trait that a path drives, and Eddy's own controllers.

mod controller;
mod cubic;
mod hystart;

pub use crate::rtt::Rtt;
pub use controller::{Acked, Cause, Congestion, Controller, ControllerFactory};

/// The controllers that come with Eddy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// Cubic (RFC 9438) with HyStart++ (RFC 9406).
    #[default]
    Cubic,
}

impl ControllerFactory for Algorithm {
    fn controller(&self, datagram_size: u64) -> Box<dyn Controller> {
        match self {
            Self::Cubic => Box::new(cubic::Cubic::new(datagram_size)),
        }
    }
}
