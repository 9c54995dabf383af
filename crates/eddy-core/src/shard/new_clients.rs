//! Clients from their first datagram until their handshake begins.
//!
//! A datagram is first only copied to a queue, so that the socket is read at full speed during a
//! burst. When there is time it is authenticated, and the client is offered to the application.
//! When there is time again, an accepted client's connection gets the datagrams.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::handshake_budget::HandshakeBudget;
use super::{ConnectionOwner, Shard, Turn};
use crate::batch_queue::BatchQueue;
use crate::endpoint::{Dispatch, Incoming};
use crate::io::Batch;
use crate::types::{ConnectionHandle, ConnectionId, Route};

/// How many clients may wait for the application to take them.
const MAX_WAITING: usize = 4096;
/// How much is kept for one client: a ClientHello, and a first window of early data. The client
/// sends the rest again.
const MAX_FIRST_FLIGHT: usize = 32 << 10;
/// For this long, the rest of a rejected client's first flight does not bring the client back.
/// A client that has missed the answer repeats its packets later than that.
const REJECTION_HOLD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct NewClients {
    /// Long-header datagrams that the endpoint has not looked at.
    postponed: BatchQueue,
    /// The clients that the application has yet to take.
    waiting: VecDeque<Box<Incoming>>,
    /// The datagrams of the clients about which the application has not decided.
    undecided: FxHashMap<ConnectionHandle, BatchQueue>,
    /// The datagrams of accepted clients.
    accepted: VecDeque<(ConnectionHandle, BatchQueue)>,
    /// When clients were rejected. They choose the keys, so the hash is the standard keyed one.
    rejected: HashMap<(ConnectionId, Route), Instant>,
    budget: HandshakeBudget,
    is_stopped: bool,
}

impl NewClients {
    pub(super) fn has_work(&self) -> bool {
        !self.postponed.is_empty() || !self.accepted.is_empty()
    }

    /// Returns how many datagrams had to be dropped.
    pub(super) fn postpone(&mut self, datagram: &Batch<'_>) -> usize {
        self.postponed.push(datagram)
    }

    /// Keeps further `datagrams` of an undecided client. Returns how many had to be dropped.
    pub(super) fn keep(&mut self, client: ConnectionHandle, datagrams: &Batch<'_>) -> usize {
        let kept = self.undecided.get_mut(&client);
        kept.map_or(0, |kept| kept.push_within(datagrams, MAX_FIRST_FLIGHT))
    }

    /// Returns false for a connection that this end began.
    pub(super) fn on_accepted(&mut self, client: ConnectionHandle) -> bool {
        let kept = self.undecided.remove(&client);
        kept.map(|kept| self.accepted.push_back((client, kept))).is_some()
    }

    /// Forgets the clients that have waited too long. Returns whether anything is left to expire.
    pub(super) fn expire(&mut self, now: Instant) -> bool {
        while self.waiting.front().is_some_and(|client| client.is_expired(now)) {
            self.waiting.pop_front().map(|client| self.undecided.remove(&client.handle()));
        }
        self.rejected.retain(|_, at| now < *at + REJECTION_HOLD);
        self.rejected.shrink_to_fit();
        self.waiting.shrink_to_fit();
        self.undecided.shrink_to_fit();
        self.accepted.shrink_to_fit();
        !self.undecided.is_empty() || !self.rejected.is_empty()
    }
}

/// New clients.
impl<C: ConnectionOwner> Shard<C> {
    /// Does one step for a new client, which may cost a key exchange and a signature. Returns false
    /// if there is none, or if established connections are due their share of the time. So `now` is
    /// to be read anew for each call.
    ///
    /// Clients are taken only at a local address that `is_listening`.
    pub fn advance_handshakes(
        &mut self,
        now: Instant,
        is_listening: impl Fn(SocketAddr) -> bool,
    ) -> bool {
        let (is_busy, clients) =
            (self.has_received || !self.turns.is_empty(), &mut self.new_clients);
        if !(clients.has_work() && clients.budget.allows(now, is_busy)) {
            clients.budget.end_slice(now);
            return false;
        }
        if let Some((handle, mut first_flight)) = clients.accepted.pop_front() {
            while let Some(mut owned) = first_flight.pop() {
                self.deliver(now, handle, owned.batch());
            }
            self.turns.push_back(Turn::new(handle));
        } else if let Some(mut owned) = clients.postponed.pop() {
            let mut datagram = owned.batch();
            match self.endpoint.screen(now, &mut datagram) {
                Some(Dispatch::Incoming(..)) if !is_listening(datagram.route.local) => {}
                Some(dispatch) => self.dispatch(now, datagram.route, dispatch),
                None => {}
            }
        }
        true
    }

    pub(super) fn offer(&mut self, now: Instant, client: Box<Incoming>, first: &Batch<'_>) {
        let clients = &mut self.new_clients;
        if clients
            .rejected
            .get(&client.first_flight_key())
            .is_some_and(|&at| now < at + REJECTION_HOLD)
        {
            return;
        }
        if clients.waiting.len() >= MAX_WAITING || clients.is_stopped {
            return self.reject(now, &client, Some(client.refusal()));
        }
        clients.undecided.entry(client.handle()).or_default().push(first);
        clients.waiting.push_back(client);
    }

    /// Whether [`poll_incoming`](Self::poll_incoming) has a client.
    pub fn has_incoming(&self) -> bool {
        !self.new_clients.waiting.is_empty()
    }

    /// The next client that asks for a connection. Its datagrams are kept until its connection is
    /// [inserted](Self::insert), or it is [rejected](Self::reject). One of the two must follow.
    pub fn poll_incoming(&mut self) -> Option<Box<Incoming>> {
        self.new_clients.waiting.pop_front()
    }

    /// Forgets a client, and sends it the `answer`: its [refusal](Incoming::refusal), a
    /// [Retry](Incoming::retry), or nothing.
    pub fn reject(&mut self, now: Instant, client: &Incoming, answer: Option<Vec<u8>>) {
        let clients = &mut self.new_clients;
        clients.undecided.remove(&client.handle());
        if clients.rejected.len() >= MAX_WAITING {
            clients.rejected.clear();
        }
        clients.rejected.insert(client.first_flight_key(), now);
        answer.into_iter().for_each(|answer| self.respond(client.route(), answer));
    }

    /// Refuses the clients that the application has not taken, and ignores all further ones.
    pub fn stop_accepting(&mut self, now: Instant) {
        self.new_clients.is_stopped = true;
        self.endpoint.set_server_config(None);
        while let Some(client) = self.poll_incoming() {
            self.reject(now, &client, Some(client.refusal()));
        }
    }

    /// Whether it has [stopped accepting](Self::stop_accepting).
    pub fn is_stopped(&self) -> bool {
        self.new_clients.is_stopped
    }

    /// The addresses of the clients about which the application has not decided.
    pub fn undecided_routes(&self) -> impl Iterator<Item = Route> {
        self.new_clients.undecided.values().filter_map(BatchQueue::next_route)
    }
}
