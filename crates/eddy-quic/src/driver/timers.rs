//! The deadlines of all connections, behind one tokio timer.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::task::Context;
use std::time::Instant;

use eddy_core::ConnectionHandle;
use tokio::time::Sleep;

pub(super) struct Timers {
    deadlines: BTreeSet<(Instant, ConnectionHandle)>,
    sleep: Pin<Box<Sleep>>,
}

impl Timers {
    pub(super) fn new() -> Self {
        Self { deadlines: BTreeSet::new(), sleep: Box::pin(tokio::time::sleep(Default::default())) }
    }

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

    /// Whether a connection's deadline, or the `other`, has come. If not, `cx` is woken by then.
    pub(super) fn has_expired(&mut self, other: Option<Instant>, cx: &mut Context<'_>) -> bool {
        let first = self.deadlines.first().map(|&(deadline, _)| deadline);
        let Some(next) = first.into_iter().chain(other).min() else { return false };
        if self.sleep.is_elapsed() || next < self.sleep.deadline().into_std() {
            self.sleep.as_mut().reset(next.into());
        }
        self.sleep.as_mut().poll(cx).is_ready()
    }
}
