//! The sockets that `Endpoint::rebind` has replaced, until no connection uses them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use eddy_core::{Route, Side};

use crate::shard_state::ShardShared;
use crate::shared::ConnectionInner;
use crate::socket::{Binding, Socket};

/// How long a socket stays after its last use, for a connection whose move fails.
const GRACE: Duration = Duration::from_secs(5);

/// Each socket's addresses, and when a connection last used it.
#[derive(Default)]
pub(super) struct OldSockets(Vec<(Binding, Instant)>);

impl OldSockets {
    pub(super) fn add(&mut self, binding: Binding, now: Instant) {
        self.0.push((binding, now));
    }

    pub(super) fn owns(&self, local: SocketAddr) -> bool {
        self.0.iter().any(|(binding, _)| binding.owns(local))
    }

    pub(super) fn remove(&mut self, address: SocketAddr) {
        self.0.retain(|(binding, _)| binding.address != address);
    }

    fn note_use(&mut self, route: Route, now: Instant) {
        for (_, used) in self.0.iter_mut().filter(|(binding, _)| binding.owns(route.local)) {
            *used = now;
        }
    }

    /// Moves the clients that can migrate, and closes the `sockets` that are no longer needed.
    pub(super) fn review(&mut self, shard: &ShardShared, sockets: &mut Vec<Socket>) {
        if self.0.is_empty() {
            return;
        }
        let (now, mut state) = (shard.now(), shard.lock());
        state.core.undecided_routes().for_each(|route| self.note_use(route, now));
        state.core.update_all(|driven| self.migrate(&driven.inner, now));
        let has_connections = !state.core.is_empty();
        drop(state);
        let is_unused = |(_, used): &mut (_, Instant)| !has_connections || *used + GRACE <= now;
        for (binding, _) in self.0.extract_if(.., is_unused) {
            sockets.retain(|socket| socket.binding.address != binding.address);
        }
    }

    fn migrate(&mut self, connection: &ConnectionInner, now: Instant) {
        let core = &mut connection.lock().core;
        core.routes().for_each(|route| self.note_use(route, now));
        if core.side() == Side::Client
            && self.owns(core.route().local)
            && let Some(local) = connection.environment.bindings.first_reaching(core.route().remote)
        {
            // A connection that cannot move yet is tried again at the next review.
            _ = core.migrate(now, local);
        }
    }
}
