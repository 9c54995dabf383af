//! One end of a connection with its application, as a shard holds it.

use std::cell::RefCell;
use std::ops::DerefMut;
use std::rc::Rc;
use std::time::Instant;

use eddy_core::{Connection, ConnectionOwner, Dir, Event};

use crate::application::{Application, Context, Now, Requests};
use crate::failure::Cause;
use crate::timers::{Timer, Timers};

/// So many steps without any time passing are taken for an endless loop.
pub(crate) const SPIN_LIMIT: u32 = 1_000_000;

/// Names one end of a connection, and its application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub(crate) usize);

/// What applications change in the simulation while a shard calls them.
#[derive(Default)]
pub(crate) struct Agenda {
    pub(crate) timers: Timers,
    pub(crate) fault: Option<Cause>,
}

pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) connection: Connection,
    pub(crate) application: Box<dyn Application>,
    pub(crate) origin: Instant,
    pub(crate) agenda: Rc<RefCell<Agenda>>,
    pub(crate) has_started: bool,
}

impl Node {
    /// Lets the application use its connection, and then asks for a turn as a runtime's handles do.
    pub(crate) fn call<T>(
        &mut self,
        now: Now,
        call: impl FnOnce(&mut dyn Application, &mut Context<'_>) -> T,
    ) -> T {
        let mut requests = Requests::default();
        let mut cx = Context { connection: &mut self.connection, now, requests: &mut requests };
        let result = call(&mut *self.application, &mut cx);
        let Agenda { timers, fault } = &mut *self.agenda.borrow_mut();
        requests.wake.inspect(|&wake| timers.set(Timer::Application(self.id), wake));
        requests.failure.map(|reason| fault.get_or_insert(Cause::Application(reason)));
        // The simulation asks each shard for work after each step, so there is nobody to wake.
        _ = self.connection.schedule();
        result
    }
}

impl ConnectionOwner for Node {
    fn connection(&mut self) -> impl DerefMut<Target = Connection> {
        &mut self.connection
    }

    fn dispatch_events(&mut self, now: Instant) -> bool {
        let now = Now { origin: self.origin, elapsed: now - self.origin };
        if !std::mem::replace(&mut self.has_started, true) {
            self.call(now, |application, cx| application.on_start(cx));
        }
        let mut has_requests = false;
        for _ in 0..SPIN_LIMIT {
            let Some(event) = self.connection.poll_event() else { return has_requests };
            has_requests |= event == Event::Incoming(Dir::Bi);
            self.call(now, |application, cx| application.on_event(cx, event));
        }
        self.agenda.borrow_mut().fault.get_or_insert(Cause::Spinning);
        false
    }
}
