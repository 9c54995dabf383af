//! What runs on top of a simulated connection.

use std::any::Any;
use std::fmt::Display;
use std::time::{Duration, Instant};

use eddy_core::{Connection, Event};

/// One end of a protocol, on one connection.
///
/// It is called only when there is a reason, as on a real runtime: one that ignores an event and
/// then waits for it stalls here too.
pub trait Application: Any {
    /// Called once, as the connection begins. A client can send 0-RTT data here.
    fn on_start(&mut self, _cx: &mut Context<'_>) {}

    /// Called with each of the connection's events.
    fn on_event(&mut self, cx: &mut Context<'_>, event: Event);

    /// Called at the time that was given to [`Context::wake_after`].
    fn on_wake(&mut self, _cx: &mut Context<'_>) {}
}

/// What an application has asked of the simulation during one call.
#[derive(Debug, Default)]
pub(crate) struct Requests {
    pub(crate) wake: Option<Option<Duration>>,
    pub(crate) failure: Option<String>,
}

/// A moment of virtual time, in both of its forms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) origin: Instant,
    pub(crate) elapsed: Duration,
}

impl Now {
    pub(crate) fn instant(self) -> Instant {
        self.origin + self.elapsed
    }
}

/// An application's connection, clock and timer.
#[derive(Debug)]
pub struct Context<'a> {
    /// The connection.
    pub connection: &'a mut Connection,
    pub(crate) now: Now,
    pub(crate) requests: &'a mut Requests,
}

impl Context<'_> {
    /// The virtual time, for the connection's methods that take one.
    pub fn now(&self) -> Instant {
        self.now.instant()
    }

    /// The virtual time since the simulation began.
    pub fn elapsed(&self) -> Duration {
        self.now.elapsed
    }

    /// Sets the application's one timer, in place of an earlier setting.
    pub fn wake_after(&mut self, delay: Duration) {
        self.requests.wake = Some(self.now.elapsed.checked_add(delay));
    }

    /// Ends the run with a [`Failure`](crate::Failure). The first reason counts.
    pub fn fail(&mut self, reason: impl Display) {
        let side = self.connection.side();
        self.requests.failure.get_or_insert_with(|| format!("{side:?}: {reason}"));
    }
}
