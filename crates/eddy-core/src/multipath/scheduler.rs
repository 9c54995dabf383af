//! What a path scheduler is told, and what it decides.

use std::fmt::Debug;

use crate::rtt::Rtt;
use crate::types::PathId;

/// Chooses the path for each burst of a connection that has several.
///
/// Acknowledgements and probes find their path without it, and whatever a stalled path has in
/// flight is offered to it again.
///
/// ```
/// use std::sync::Arc;
///
/// use eddy_core::TransportConfig;
/// use eddy_core::multipath::{Candidate, Scheduler, SchedulerFactory};
///
/// /// Takes the path with the most room in its window.
/// #[derive(Debug)]
/// struct Emptiest;
///
/// impl Scheduler for Emptiest {
///     fn choose(&mut self, paths: &[Candidate]) -> Option<usize> {
///         let ready = (0..paths.len()).filter(|&index| paths[index].ready);
///         ready.max_by_key(|&index| paths[index].window.saturating_sub(paths[index].in_flight))
///     }
/// }
///
/// impl SchedulerFactory for Emptiest {
///     fn scheduler(&self) -> Box<dyn Scheduler> {
///         Box::new(Self)
///     }
/// }
///
/// let mut transport = TransportConfig::default();
/// transport.multipath.scheduler = Arc::new(Emptiest);
/// ```
pub trait Scheduler: Send + Debug {
    /// The index of the path for the next burst. It is asked only if one of them is ready.
    ///
    /// `None`, or a path that is not ready, means waiting: it is asked again after the next
    /// packet or timer. Stalled paths and backups are left out while there is any other.
    fn choose(&mut self, paths: &[Candidate]) -> Option<usize>;

    /// Which stream data is sent on more than one path. Default: none.
    fn repeats(&self) -> Repeat {
        Repeat::Never
    }
}

/// Makes a [`Scheduler`] for each connection, when it gets its second path.
pub trait SchedulerFactory: Send + Sync + Debug {
    /// A scheduler for one connection.
    fn scheduler(&self) -> Box<dyn Scheduler>;
}

/// A path that may carry data.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// Candidates come in the order in which their paths were begun.
    pub id: PathId,
    /// Whether its window and its pacer let it send now.
    pub ready: bool,
    /// Its round-trip time.
    pub rtt: Rtt,
    /// Its congestion window, in bytes.
    pub window: u64,
    /// Bytes sent on it and neither acknowledged nor lost.
    pub in_flight: u64,
}

/// Which stream data is sent on more than one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repeat {
    /// Only what is lost, or is on a path that stalls.
    Never,
    /// When there is nothing new to send, the quickest path also repeats what it would deliver
    /// sooner than the path that carries it.
    Late,
    /// Every path carries everything that has not been acknowledged by its turn.
    Always,
}
