//! An endpoint with its connections, their timers and the order in which they send.

mod handshake_budget;
mod new_clients;
#[cfg(test)]
mod tests;
mod timers;
mod turns;

use std::collections::VecDeque;
use std::fmt;
use std::ops::DerefMut;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::connection::Connection;
use crate::endpoint::{Dispatch, Endpoint};
use crate::io::Batch;
use crate::types::{ConnectionHandle, Route, VarInt, earliest};
use new_clients::NewClients;
use timers::Timers;
use turns::Turn;

/// Spare memory is freed when it has not been needed for between one and two of these.
const RELEASE_AFTER: Duration = Duration::from_secs(5);
/// How many datagrams without a connection may wait to be sent: a refusal for every waiting
/// client, and as many again.
const MAX_RESPONSES: usize = 8192;

/// Holds a connection for a [`Shard`], and passes its events on to the application.
///
/// Whoever uses the connection outside of the shard's calls, or in
/// [`dispatch_events`](Self::dispatch_events), calls [`Connection::schedule`] afterwards.
pub trait ConnectionOwner {
    /// The connection. It may be behind a lock, which the shard holds only for one step.
    fn connection(&mut self) -> impl DerefMut<Target = Connection>;

    /// Takes all the connection's events. It is called before and after each turn at sending.
    ///
    /// Returns whether the application is about to write, as after a handshake or a new request. The turn is then
    /// put off for one round, so that the answer and the acknowledgement share a burst.
    fn dispatch_events(&mut self, now: Instant) -> bool;

    /// Gives the connection its datagrams.
    fn handle_batch(&mut self, now: Instant, batch: Batch<'_>) {
        self.connection().handle_batch(now, batch);
    }

    /// The connection's deadline, or an earlier one of the owner's. It is asked after each turn.
    fn poll_timeout(&mut self, _now: Instant) -> Option<Instant> {
        self.connection().poll_timeout()
    }

    /// That deadline, or an earlier answer, has come.
    fn handle_timeout(&mut self, now: Instant) {
        self.connection().handle_timeout(now);
    }
}

struct Entry<C> {
    owner: C,
    /// Its deadline in `Shard::timers`.
    timer: Option<Instant>,
    /// Whether it is counted in `Shard::active`.
    is_active: bool,
}

impl<C: ConnectionOwner> Entry<C> {
    /// Gives it a turn, unless it has one coming.
    fn schedule(&mut self, turns: &mut VecDeque<Turn>) {
        let mut connection = self.owner.connection();
        if !std::mem::replace(&mut connection.is_scheduled, true) {
            turns.push_back(Turn::new(connection.handle()));
        }
    }
}

/// All that one thread of an endpoint decides, without I/O: which connection gets a datagram, when
/// new clients are served, which timer is next and who sends next.
///
/// Its driver repeats one round:
///
/// 1. [`handle_batch`] for what has arrived, and [`handle_timeout`].
/// 2. [`advance_handshakes`] until it gives false. New clients can then be taken with
///    [`poll_incoming`], to be [inserted](Self::insert) or [rejected](Self::reject).
/// 3. [`poll_transmit`] until it gives `None`.
/// 4. Unless it [has work](Self::has_work), a wait for a datagram or for [`poll_timeout`].
///
/// `examples/without_tokio.rs` of `eddy-quic` is a whole driver.
///
/// [`handle_batch`]: Self::handle_batch
/// [`handle_timeout`]: Self::handle_timeout
/// [`advance_handshakes`]: Self::advance_handshakes
/// [`poll_incoming`]: Self::poll_incoming
/// [`poll_transmit`]: Self::poll_transmit
/// [`poll_timeout`]: Self::poll_timeout
pub struct Shard<C> {
    endpoint: Endpoint,
    connections: FxHashMap<ConnectionHandle, Entry<C>>,
    /// The connections that have work. Each is here or in the registry's work queue, once.
    turns: VecDeque<Turn>,
    /// During a round, how many of the first `turns` belong to it.
    round: Option<usize>,
    /// The connections that wait for room in a socket.
    blocked: FxHashSet<ConnectionHandle>,
    timers: Timers,
    new_clients: NewClients,
    /// Refusals, Retry, Version Negotiation and stateless resets.
    responses: VecDeque<(Route, Vec<u8>)>,
    /// The connections that were removed in the last round.
    drained: Vec<C>,
    /// How many connections may still owe their peer a datagram.
    active: usize,
    /// Whether a datagram has arrived since the last round.
    has_received: bool,
    /// Whether all connections have been closed, so that any new one is refused.
    is_closed: bool,
    release_at: Option<Instant>,
    shortest_rtt: Duration,
}

/// Driving it.
impl<C: ConnectionOwner> Shard<C> {
    /// A shard without connections. [`Endpoint::shards`] gives the endpoints for several.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            connections: FxHashMap::default(),
            turns: VecDeque::new(),
            round: None,
            blocked: FxHashSet::default(),
            timers: Timers::default(),
            new_clients: NewClients::default(),
            responses: VecDeque::new(),
            drained: Vec::new(),
            active: 0,
            has_received: false,
            is_closed: false,
            release_at: None,
            shortest_rtt: Duration::MAX,
        }
    }

    /// Takes datagrams from a socket. Those of other shards are forwarded to them.
    pub fn handle_batch(&mut self, now: Instant, mut batch: Batch<'_>) {
        self.has_received = true;
        self.release_at.get_or_insert_with(|| now + RELEASE_AFTER);
        let route = batch.route;
        while let Some(dispatch) = self.endpoint.triage(now, &mut batch) {
            self.dispatch(now, route, dispatch);
        }
    }

    /// Acts on the timers that have expired. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(handle) = self.timers.pop_expired(now) {
            if let Some(entry) = self.connections.get_mut(&handle) {
                entry.timer = None;
                entry.owner.handle_timeout(now);
                entry.schedule(&mut self.turns);
            }
        }
        if self.release_at.take_if(|at| *at <= now).is_some() {
            self.release_memory(now);
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    pub fn poll_timeout(&self) -> Option<Instant> {
        earliest(self.timers.next(), self.release_at)
    }

    /// Whether another round is due at once. If not, `waker` is woken when a connection is
    /// [scheduled](Connection::schedule), or another shard forwards a datagram.
    pub fn has_work(&self, waker: &Waker) -> bool {
        !self.turns.is_empty()
            || !self.responses.is_empty()
            || self.new_clients.has_work()
            || self.endpoint.registry.work.has_work(waker)
    }

    /// The least RTT of the connections that have had work since the last call. A driver can judge by
    /// it how long datagrams may wait. It is zero if a datagram was forwarded to another shard.
    pub fn take_shortest_rtt(&mut self) -> Duration {
        std::mem::replace(&mut self.shortest_rtt, Duration::MAX)
    }

    #[inline]
    fn dispatch(&mut self, now: Instant, route: Route, dispatch: Dispatch<'_>) {
        let dropped = match dispatch {
            Dispatch::Deliver(handle, datagrams) => self.deliver(now, handle, datagrams),
            Dispatch::Forward(shard, datagrams) => {
                self.shortest_rtt = Duration::ZERO;
                self.endpoint.registries[shard].work.forward(&datagrams)
            }
            Dispatch::Postpone(datagram) => self.new_clients.postpone(&datagram),
            Dispatch::Respond(datagram) => return self.respond(route, datagram),
            Dispatch::Incoming(client, first) => return self.offer(now, client, &first),
            Dispatch::Accept(_) => 0,
        };
        if dropped > 0 {
            self.endpoint.registry.counters().dropped.fetch_add(dropped as u64, Relaxed);
        }
    }

    /// Returns how many datagrams had to be dropped.
    #[inline]
    fn deliver(&mut self, now: Instant, handle: ConnectionHandle, datagrams: Batch<'_>) -> usize {
        let Some(entry) = self.connections.get_mut(&handle) else {
            return self.new_clients.keep(handle, &datagrams);
        };
        entry.owner.handle_batch(now, datagrams);
        entry.schedule(&mut self.turns);
        0
    }

    fn respond(&mut self, route: Route, datagram: Vec<u8>) {
        if self.responses.len() < MAX_RESPONSES {
            self.responses.push_back((route, datagram));
        }
    }

    fn release_memory(&mut self, now: Instant) {
        let keep = 2 * self.connections.len();
        if self.connections.capacity() > 2 * keep {
            self.connections.shrink_to(keep);
            self.turns.shrink_to(keep);
            self.drained.shrink_to_fit();
            self.endpoint.registry.work.shrink_to_fit();
        }
        self.responses.shrink_to_fit();
        let has_spare = self.endpoint.release_memory();
        let has_waiting = self.new_clients.expire(now);
        self.release_at = (has_spare || has_waiting).then(|| now + RELEASE_AFTER);
    }
}

/// Its connections.
impl<C: ConnectionOwner> Shard<C> {
    /// The endpoint, which [connects](Endpoint::connect), and has the settings and the statistics.
    pub fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    /// Takes a new connection of its endpoint, from [`Endpoint::connect`] or from
    /// [`Incoming::accept`](crate::Incoming::accept). The shard keeps it until it is drained.
    pub fn insert(&mut self, now: Instant, mut owner: C) -> ConnectionHandle {
        let handle = owner.connection().handle();
        if self.is_closed {
            owner.connection().refuse(now);
        }
        self.connections.insert(handle, Entry { owner, timer: None, is_active: true });
        self.active += 1;
        if !self.new_clients.on_accepted(handle) {
            self.turns.push_back(Turn::new(handle));
        }
        handle
    }

    /// The owner of a connection that is not drained yet.
    pub fn get(&self, handle: ConnectionHandle) -> Option<&C> {
        self.connections.get(&handle).map(|entry| &entry.owner)
    }

    /// Like [`get`](Self::get).
    pub fn get_mut(&mut self, handle: ConnectionHandle) -> Option<&mut C> {
        self.connections.get_mut(&handle).map(|entry| &mut entry.owner)
    }

    /// Runs `change` on every connection, and gives each a turn.
    pub fn update_all(&mut self, mut change: impl FnMut(&mut C)) {
        for entry in self.connections.values_mut() {
            change(&mut entry.owner);
            entry.schedule(&mut self.turns);
        }
    }

    /// Takes a connection that the last round has found drained. The next round drops the rest.
    pub fn poll_drained(&mut self) -> Option<C> {
        self.drained.pop()
    }

    /// Closes every connection at once, and takes no new ones.
    pub fn close(&mut self, now: Instant, code: VarInt, reason: &[u8]) {
        self.stop_accepting(now);
        self.is_closed = true;
        self.update_all(|owner| owner.connection().close(now, code, reason));
    }

    /// Like [`close`](Self::close), for a driver that can receive no more. The connections end with
    /// [`SocketFailed`](crate::ConnectionError::SocketFailed).
    pub fn handle_socket_failure(&mut self, now: Instant) {
        self.update_all(|owner| owner.connection().handle_socket_failure(now));
        self.close(now, VarInt::default(), b"");
    }

    /// Whether every connection has ended, and every peer has been sent what it is owed.
    pub fn is_idle(&self) -> bool {
        self.active == 0 && self.responses.is_empty() && self.round.is_none()
    }

    /// Whether it has no connection, and no client that waits for a decision.
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty() && self.undecided_routes().next().is_none()
    }
}

impl<C> fmt::Debug for Shard<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shard")
            .field("connections", &self.connections.len())
            .finish_non_exhaustive()
    }
}
