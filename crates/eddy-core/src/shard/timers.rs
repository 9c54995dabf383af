//! The deadlines of all connections, in order.

use std::collections::BTreeSet;
use std::time::Instant;

use crate::types::ConnectionHandle;

#[derive(Default)]
pub(super) struct Timers {
    deadlines: BTreeSet<(Instant, ConnectionHandle)>,
}

impl Timers {
    /// Makes sure that `connection`, now `scheduled`, is looked at by its `deadline`.
    ///
    /// Most deadlines only move later, with every packet. Those are left to fire early instead.
    pub(super) fn schedule(
        &mut self,
        connection: ConnectionHandle,
        scheduled: &mut Option<Instant>,
        deadline: Instant,
    ) {
        if scheduled.is_none_or(|scheduled| deadline < scheduled) {
            self.cancel(connection, scheduled.replace(deadline));
            self.deadlines.insert((deadline, connection));
        }
    }

    pub(super) fn cancel(&mut self, connection: ConnectionHandle, scheduled: Option<Instant>) {
        if let Some(scheduled) = scheduled {
            self.deadlines.remove(&(scheduled, connection));
        }
    }

    pub(super) fn pop_expired(&mut self, now: Instant) -> Option<ConnectionHandle> {
        self.deadlines.first().filter(|&&(deadline, _)| deadline <= now)?;
        self.deadlines.pop_first().map(|(_, connection)| connection)
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }
}
