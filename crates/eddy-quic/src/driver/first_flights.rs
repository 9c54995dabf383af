//! The datagrams of clients whose handshake has not begun.

use std::collections::VecDeque;

use eddy_core::{Batch, ConnectionHandle, Route};
use rustc_hash::FxHashMap;

use super::batch_queue::BatchQueue;

/// How much is kept for one client: a ClientHello, and a first window of early data. The client
/// sends the rest again.
const MAX_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct FirstFlights {
    /// Of clients about which the application has not decided.
    undecided: FxHashMap<ConnectionHandle, BatchQueue>,
    /// Of accepted clients, which wait for the driver to have time for a handshake.
    accepted: VecDeque<(ConnectionHandle, BatchQueue)>,
}

impl FirstFlights {
    pub(super) fn begin(&mut self, client: ConnectionHandle, first: &Batch<'_>) {
        self.undecided.entry(client).or_default().push(first);
    }

    /// Keeps further `datagrams` of an undecided client. Returns how many had to be dropped.
    pub(super) fn keep(&mut self, client: ConnectionHandle, datagrams: &Batch<'_>) -> usize {
        self.undecided.get_mut(&client).map_or(0, |kept| kept.push_within(datagrams, MAX_BYTES))
    }

    /// Returns false for a connection that this end began.
    pub(super) fn accept(&mut self, client: ConnectionHandle) -> bool {
        let kept = self.undecided.remove(&client);
        kept.map(|kept| self.accepted.push_back((client, kept))).is_some()
    }

    pub(super) fn discard(&mut self, client: ConnectionHandle) {
        self.undecided.remove(&client);
    }

    pub(super) fn next_accepted(&mut self) -> Option<(ConnectionHandle, BatchQueue)> {
        self.accepted.pop_front()
    }

    pub(super) fn has_accepted(&self) -> bool {
        !self.accepted.is_empty()
    }

    pub(super) fn has_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    pub(super) fn undecided_routes(&self) -> impl Iterator<Item = Route> {
        self.undecided.values().filter_map(BatchQueue::next_route)
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.undecided.shrink_to_fit();
        self.accepted.shrink_to_fit();
    }
}
