//! The connections to one origin.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::Instant;

use super::blackhole::BlackholeSignal;
use super::connection::ClientConnection;
use super::error::ConnectError;
use super::origin::Origin;
use super::tcp::TcpConnection;
use crate::sync::lock;

/// An HTTP/3 connection in the pool.
#[derive(Clone, Debug)]
pub(super) struct Quic {
    pub(super) connection: ClientConnection,
    /// The origin itself, or its alternative service.
    pub(super) target: Origin,
    pub(super) blackhole: BlackholeSignal,
}

/// A connection that a request may use.
#[derive(Debug)]
pub(super) enum Channel {
    Quic(Quic),
    Tcp(TcpConnection),
}

/// A background task that ends when this is dropped.
#[derive(Debug)]
pub(super) struct Task(AbortHandle);

impl From<JoinHandle<()>> for Task {
    fn from(handle: JoinHandle<()>) -> Self {
        Self(handle.abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Debug)]
pub(super) struct OriginPool {
    pub(super) origin: Origin,
    /// Held while connecting, so that requests which come at once share the connection. It has
    /// the last failure and its time, so that they share that too.
    pub(super) dialing: tokio::sync::Mutex<Option<(Instant, Arc<ConnectError>)>>,
    /// One for each HTTP/1.1 request that may be under way.
    turns: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// With the task that watches it for a black hole.
    quic: Option<(Quic, Option<Task>)>,
    /// An HTTP/2 connection, or idle HTTP/1.1 connections.
    tcp: Vec<TcpConnection>,
    /// A QUIC handshake that no request waits for, with its target.
    probe: Option<(Origin, Task)>,
    users: usize,
    /// How many responses have begun.
    answered: u64,
    last_used: Instant,
}

impl OriginPool {
    pub(super) fn new(origin: Origin, turns: usize) -> Self {
        let state = State {
            quic: None,
            tcp: Vec::new(),
            probe: None,
            users: 0,
            answered: 0,
            last_used: Instant::now(),
        };
        let turns = Arc::new(Semaphore::new(turns.max(1)));
        Self { origin, dialing: Default::default(), turns, state: state.into() }
    }

    /// An open connection, HTTP/3 first. One for HTTP/1.1 is given only to who has a `turn`.
    pub(super) fn take(&self, has_turn: bool) -> Option<Channel> {
        let mut state = lock(&self.state);
        if let Some((quic, _)) = state.quic.as_ref().filter(|(quic, _)| quic.connection.is_open()) {
            return Some(Channel::Quic(quic.clone()));
        }
        state.tcp.retain(TcpConnection::is_open);
        let shared = state.tcp.iter().find_map(TcpConnection::share);
        shared.or_else(|| has_turn.then(|| state.tcp.pop())?).map(Channel::Tcp)
    }

    pub(super) async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        self.turns.clone().acquire_owned().await.ok()
    }

    pub(super) fn put_quic(&self, quic: Quic, watcher: Option<Task>) {
        lock(&self.state).quic = Some((quic, watcher));
    }

    pub(super) fn put_tcp(&self, tcp: TcpConnection) {
        lock(&self.state).tcp.push(tcp);
    }

    /// Gives no more requests to the connection to `target`.
    pub(super) fn retire_quic(&self, target: &Origin) {
        lock(&self.state).quic.take_if(|(quic, _)| quic.target == *target);
    }

    pub(super) fn retire_tcp(&self, tcp: &TcpConnection) {
        lock(&self.state).tcp.retain(|other| !other.is(tcp));
    }

    /// Forgets a connection that has ended, and gives its address if it was to `target`.
    pub(super) fn take_last_address(&self, target: &Origin) -> Option<SocketAddr> {
        let (last, _) = lock(&self.state).quic.take_if(|(quic, _)| !quic.connection.is_open())?;
        (last.target == *target).then(|| last.connection.quic().remote_address())
    }

    /// Has `start` begin a handshake with `target`, unless one is under way.
    pub(super) fn probe(&self, target: Origin, start: impl FnOnce() -> Task) {
        let mut state = lock(&self.state);
        if !state.probe.as_ref().is_some_and(|(to, task)| *to == target && !task.0.is_finished()) {
            state.probe = Some((target, start()));
        }
    }

    pub(super) fn count_answer(&self) {
        lock(&self.state).answered += 1;
    }

    pub(super) fn answered(&self) -> u64 {
        lock(&self.state).answered
    }

    /// Since when no request has used this pool.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let state = lock(&self.state);
        (state.users == 0).then_some(state.last_used)
    }

    /// Drops all connections, and gives the one that has to be closed.
    pub(super) fn clear(&self) -> Option<ClientConnection> {
        let mut state = lock(&self.state);
        (state.tcp, state.probe) = Default::default();
        state.quic.take().map(|(quic, _)| quic.connection)
    }
}

/// Keeps an origin pool alive while a request or its response's body lives.
#[derive(Debug)]
pub(super) struct PoolUse(Arc<OriginPool>);

impl PoolUse {
    pub(super) fn new(slot: Arc<OriginPool>) -> Self {
        lock(&slot.state).users += 1;
        Self(slot)
    }
}

impl std::ops::Deref for PoolUse {
    type Target = Arc<OriginPool>;

    fn deref(&self) -> &Arc<OriginPool> {
        &self.0
    }
}

impl Drop for PoolUse {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.users -= 1;
        state.last_used = Instant::now();
    }
}
