//! The state of a shard that its handles and the driver share.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use eddy_core::{Batch, ClientConfig, ConnectionHandle, Incoming, Route, VarInt};
use tokio::sync::Notify;

use super::batch_queue::BatchQueue;
use crate::shared::{Bindings, ConnectionInner, Inbox, lock};
use crate::socket::{Binding, Socket, SocketOptions};

#[derive(Debug)]
pub(crate) struct ShardState {
    pub(crate) core: eddy_core::Endpoint,
    pub(crate) client_config: Option<ClientConfig>,
    /// The clients that the application has yet to take.
    pub(crate) incoming: VecDeque<Box<Incoming>>,
    /// The clients that it has not accepted, and that the driver has yet to answer and forget.
    pub(crate) rejected: Vec<Rejection>,
    /// Made by handles, and not yet adopted by the driver.
    pub(crate) new_connections: Vec<Arc<ConnectionInner>>,
    pub(crate) new_sockets: Vec<Socket>,
    /// The addresses of sockets that the driver has yet to close.
    pub(crate) unbound: Vec<SocketAddr>,
    /// The sockets that `rebind` has replaced.
    pub(crate) replaced: Vec<Binding>,
    /// How many connections, and rejected clients, are still owed a datagram.
    pub(crate) active: usize,
    /// A close that the driver has yet to pass on to the connections.
    pub(crate) close: Option<(VarInt, Vec<u8>)>,
    /// Whether no more clients come in.
    pub(crate) closed: bool,
    /// Whether every connection has been closed, so that a client who came earlier is refused too.
    pub(crate) shut_down: bool,
    /// Whether the application has dropped its last `Endpoint`.
    pub(crate) abandoned: bool,
    pub(crate) draining: bool,
    /// Whether the driver has nothing left to do for itself, ever.
    pub(crate) finished: bool,
}

impl ShardState {
    /// Takes no more connections. Those that nobody has accepted are refused.
    pub(crate) fn stop_accepting(&mut self) {
        self.closed = true;
        self.core.set_server_config(None);
        while let Some(client) = self.incoming.pop_front() {
            self.reject(&client, Some(client.refusal()));
        }
    }

    pub(crate) fn reject(&mut self, client: &Incoming, answer: Option<Vec<u8>>) {
        self.rejected.push(Rejection { client: client.handle(), route: client.route(), answer });
        self.active += usize::from(!self.finished);
    }

    /// Forgets the clients that have waited too long for the application to take them.
    pub(crate) fn drop_expired(&mut self, now: Instant) {
        while self.incoming.front().is_some_and(|client| client.is_expired(now)) {
            self.incoming.pop_front().inspect(|client| self.reject(client, None));
        }
    }

    /// Leaves a new connection for the driver.
    pub(crate) fn add_connection(&mut self, connection: Arc<ConnectionInner>) {
        self.new_connections.push(connection);
        self.active += 1;
    }
}

#[derive(Debug)]
pub(crate) struct Rejection {
    pub(crate) client: ConnectionHandle,
    pub(crate) route: Route,
    /// A refusal or a Retry, or nothing for a client that is ignored.
    pub(crate) answer: Option<Vec<u8>>,
}

#[derive(Debug)]
pub(crate) struct ShardShared {
    state: Mutex<ShardState>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) bindings: Arc<Bindings>,
    pub(crate) options: SocketOptions,
    pub(crate) runtime: tokio::runtime::Handle,
    /// Datagrams that other shards have received for this one.
    forwarded: Mutex<BatchQueue>,
    dropped: AtomicU64,
    /// Signalled when a connection comes in, when the last falls silent, and on closing.
    pub(crate) changed: Notify,
}

impl ShardShared {
    pub(crate) fn new(
        core: eddy_core::Endpoint,
        runtime: tokio::runtime::Handle,
        options: SocketOptions,
    ) -> Arc<Self> {
        let state = ShardState {
            core,
            client_config: None,
            incoming: VecDeque::new(),
            new_connections: Vec::new(),
            new_sockets: Vec::new(),
            unbound: Vec::new(),
            active: 0,
            close: None,
            closed: false,
            shut_down: false,
            rejected: Vec::new(),
            replaced: Vec::new(),
            abandoned: false,
            draining: false,
            finished: false,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            inbox: Arc::default(),
            bindings: Arc::default(),
            options,
            runtime,
            forwarded: Mutex::default(),
            dropped: 0.into(),
            changed: Notify::new(),
        })
    }

    /// Wraps a connection of this endpoint for its handles and the driver.
    pub(crate) fn share(&self, connection: eddy_core::Connection) -> Arc<ConnectionInner> {
        ConnectionInner::new(connection, self.inbox.clone(), self.bindings.clone())
    }

    /// A connection's lock may be taken under this one, never the other way round.
    pub(crate) fn lock(&self) -> MutexGuard<'_, ShardState> {
        lock(&self.state)
    }

    /// Changes the state on behalf of the application, and tells everyone.
    pub(crate) fn update_and_wake<T>(&self, action: impl FnOnce(&mut ShardState) -> T) -> T {
        let result = self.tell_driver(action);
        self.changed.notify_waiters();
        result
    }

    /// Changes the state and wakes only the driver, since no other handle waits for this change.
    pub(crate) fn tell_driver<T>(&self, action: impl FnOnce(&mut ShardState) -> T) -> T {
        let result = action(&mut self.lock());
        self.inbox.notify(None);
        result
    }

    /// Leaves a copy of `batch` for this shard's driver.
    pub(super) fn forward(&self, batch: &Batch<'_>) {
        let mut forwarded = lock(&self.forwarded);
        let (was_empty, dropped) = (forwarded.is_empty(), forwarded.push(batch));
        drop(forwarded);
        self.count_dropped(dropped);
        if was_empty {
            self.inbox.notify(None);
        }
    }

    pub(super) fn take_forwarded(&self) -> BatchQueue {
        std::mem::take(&mut lock(&self.forwarded))
    }

    pub(super) fn count_dropped(&self, datagrams: usize) {
        if datagrams > 0 {
            self.dropped.fetch_add(datagrams as u64, Ordering::Relaxed);
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    pub(crate) async fn accept(&self) -> Option<Box<Incoming>> {
        let next = |shard: &mut ShardState| match shard.incoming.pop_front() {
            None if !shard.closed && !shard.draining => None,
            next => Some(next),
        };
        self.wait(next).await
    }

    /// Makes an `attempt` now and after each change, until one gives something.
    pub(crate) async fn wait<T>(&self, mut attempt: impl FnMut(&mut ShardState) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            let result = attempt(&mut self.lock());
            match result {
                Some(result) => return result,
                None => changed.await,
            }
        }
    }
}
