//! The deadlines of hosts and applications, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::node::NodeId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The shard of the host with this index.
    Host(usize),
    Application(NodeId),
}

#[derive(Default)]
pub(crate) struct Timers {
    by_timer: BTreeMap<Timer, Duration>,
    by_time: BTreeSet<(Duration, Timer)>,
}

impl Timers {
    pub(crate) fn set(&mut self, timer: Timer, deadline: Option<Duration>) {
        let old = match deadline {
            Some(at) => self.by_timer.insert(timer, at),
            None => self.by_timer.remove(&timer),
        };
        if old != deadline {
            old.map(|at| self.by_time.remove(&(at, timer)));
            self.by_time.extend(deadline.map(|at| (at, timer)));
        }
    }

    pub(crate) fn next(&self) -> Option<(Duration, Timer)> {
        self.by_time.first().copied()
    }
}
