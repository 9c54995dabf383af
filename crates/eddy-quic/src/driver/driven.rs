//! A connection as its shard holds it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, MutexGuard};
use std::time::Instant;

use eddy_core::{Batch, Connection, ConnectionOwner};

use super::peers::{PeerKeys, Peers};
use super::source_addresses::SourceAddresses;
use crate::shared::{ConnectionInner, Signal, State, Wakeups};

pub(crate) struct Driven {
    pub(super) inner: Arc<ConnectionInner>,
    pub(super) sources: SourceAddresses,
    peers: Arc<Peers>,
    peer_keys: PeerKeys,
    /// Empty between calls, and kept for its allocation.
    wakeups: Wakeups,
}

impl Driven {
    pub(crate) fn new(inner: Arc<ConnectionInner>, peers: Arc<Peers>) -> Self {
        let (sources, peer_keys, wakeups) = Default::default();
        Self { inner, sources, peers, peer_keys, wakeups }
    }
}

impl ConnectionOwner for Driven {
    fn connection(&mut self) -> impl DerefMut<Target = Connection> {
        Locked(self.inner.lock())
    }

    fn dispatch_events(&mut self, now: Instant) -> bool {
        let has_work = self.inner.lock().collect_wakeups(now, &mut self.wakeups);
        let will_write =
            self.wakeups.has(Signal::IncomingBi) || self.wakeups.has(Signal::Handshake);
        self.inner.wake(&mut self.wakeups);
        has_work || will_write
    }

    fn handle_batch(&mut self, now: Instant, batch: Batch<'_>) {
        self.sources.on_received(batch.route, now);
        self.inner.lock().core.handle_batch(now, batch);
    }

    fn poll_timeout(&mut self, now: Instant) -> Option<Instant> {
        let mut state = self.inner.lock();
        let remotes = || state.core.routes().map(|route| route.remote);
        self.peers.update(&self.inner, &mut self.peer_keys, remotes);
        state.poll_timeout(now).into_iter().chain(self.sources.deadline()).min()
    }

    fn handle_timeout(&mut self, now: Instant) {
        if self.inner.lock().handle_timeout(now) {
            self.wakeups.shrink_to_fit();
        }
        self.sources.on_timeout(now, &self.inner);
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        self.peers.update(&self.inner, &mut self.peer_keys, std::iter::empty);
    }
}

struct Locked<'a>(MutexGuard<'a, State>);

impl Deref for Locked<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0.core
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0.core
    }
}
