//! Why a run stopped before its goal.

use std::time::Duration;

/// A run that went wrong, with the seed that replays it.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause} (at {at:.3?} of virtual time; seed {seed} replays it)")]
#[non_exhaustive]
pub struct Failure {
    /// The simulation's seed.
    pub seed: u64,
    /// The virtual time.
    pub at: Duration,
    /// What went wrong.
    pub cause: Cause,
}

/// As `Display`, since this is what `unwrap` and a test's `?` print.
impl std::fmt::Debug for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// What went wrong in a run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// No datagram is under way and no timer is set, so the goal cannot be reached.
    #[error("nothing is left to happen")]
    Stalled,
    /// The goal was not reached in the time allowed.
    #[error("the time limit was reached")]
    OutOfTime,
    /// Things keep happening without any time passing.
    #[error("a connection or an application is busy without end")]
    Spinning,
    /// The simulator holds every datagram under way in memory, and allows 2 GB of them.
    #[error("over 2 GB of datagrams are under way: use a lower rate, delay, queue or window")]
    Overloaded,
    /// An application called [`Context::fail`](crate::Context::fail).
    #[error("{0}")]
    Application(String),
}
