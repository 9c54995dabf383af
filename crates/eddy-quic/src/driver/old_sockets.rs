//! The sockets that `Endpoint::rebind` has replaced, until no connection uses them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use eddy_core::{Route, Side};

use crate::shared::ConnectionInner;
use crate::socket::{Binding, Socket};

/// How long a socket stays after its last use, for a connection whose move fails.
const GRACE: Duration = Duration::from_secs(5);

/// Each socket's addresses, and when a connection last used it.
#[derive(Default)]
pub(super) struct OldSockets(Vec<(Binding, Instant)>);

impl OldSockets {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, bindings: Vec<Binding>, now: Instant) {
        self.0.extend(bindings.into_iter().map(|binding| (binding, now)));
    }

    pub(super) fn owns(&self, local: SocketAddr) -> bool {
        self.0.iter().any(|(binding, _)| binding.owns(local))
    }

    /// Takes out the sockets that are `current` again.
    pub(super) fn spare(&mut self, current: &[Binding]) {
        self.0.retain(|(old, _)| current.iter().all(|it| it.address != old.address));
    }

    fn note_use(&mut self, route: Route, now: Instant) {
        for (_, used) in self.0.iter_mut().filter(|(binding, _)| binding.owns(route.local)) {
            *used = now;
        }
    }

    /// Moves the clients that can migrate, and closes the `sockets` that are no longer needed.
    pub(super) fn review<'a>(
        &mut self,
        connections: impl ExactSizeIterator<Item = &'a ConnectionInner>,
        undecided: impl Iterator<Item = Route>,
        sockets: &mut Vec<Socket>,
        now: Instant,
    ) {
        let waiting = undecided.inspect(|&route| self.note_use(route, now)).count();
        let has_connections = connections.len() + waiting > 0;
        connections.for_each(|connection| self.migrate(connection, now));
        let is_unused = |(_, used): &mut (_, Instant)| !has_connections || *used + GRACE <= now;
        for (binding, _) in self.0.extract_if(.., is_unused) {
            sockets.retain(|socket| socket.binding.address != binding.address);
        }
    }

    fn migrate(&mut self, connection: &ConnectionInner, now: Instant) {
        connection.update_and_wake(|state| {
            let route = state.core.route();
            state.core.routes().for_each(|route| self.note_use(route, now));
            if state.core.side() == Side::Client
                && self.owns(route.local)
                && let Some(local) = connection.bindings.first_reaching(route.remote)
            {
                // A connection that cannot move yet is tried again at the next review.
                _ = state.core.migrate(now, local);
            }
        });
    }
}
