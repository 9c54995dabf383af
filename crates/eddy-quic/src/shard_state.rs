//! The state of a shard that its handles and the driver share.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Instant;

use eddy_core::{ClientConfig, Incoming};
use tokio::sync::Notify;

use crate::driver::{Driven, Peers};
use crate::shared::{ConnectionInner, Environment, lock};
use crate::socket::{Binding, Socket, SocketOptions};

/// What a handle asks of the driver, which owns the sockets.
#[derive(Debug)]
pub(crate) enum SocketChange {
    Add(Box<Socket>),
    Close(SocketAddr),
    /// `rebind` has replaced this socket.
    Retire(Binding),
}

#[derive(Debug)]
pub(crate) struct ShardState {
    pub(crate) core: eddy_core::Shard<Driven>,
    pub(crate) client_config: Option<ClientConfig>,
    pub(crate) socket_changes: Vec<SocketChange>,
    pub(crate) driver: Option<Waker>,
    /// Whether the application has dropped its last `Endpoint`.
    pub(crate) abandoned: bool,
    pub(crate) draining: bool,
    /// Whether the driver has nothing left to do for this shard, ever.
    pub(crate) finished: bool,
}

#[derive(Debug)]
pub(crate) struct ShardShared {
    state: Mutex<ShardState>,
    pub(crate) environment: Arc<Environment>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) options: SocketOptions,
    pub(crate) tokio: Option<tokio::runtime::Handle>,
    /// Signalled when a client comes in, when the last connection falls silent, and on closing.
    pub(crate) changed: Notify,
}

impl ShardShared {
    pub(crate) fn new(
        endpoint: eddy_core::Endpoint,
        environment: Environment,
        peers: Arc<Peers>,
        options: SocketOptions,
        tokio: Option<tokio::runtime::Handle>,
    ) -> Arc<Self> {
        let state = Mutex::new(ShardState {
            core: eddy_core::Shard::new(endpoint),
            client_config: None,
            socket_changes: Vec::new(),
            driver: None,
            abandoned: false,
            draining: false,
            finished: false,
        });
        let (environment, changed) = (Arc::new(environment), Notify::new());
        Arc::new(Self { state, environment, peers, options, tokio, changed })
    }

    pub(crate) fn now(&self) -> Instant {
        self.environment.runtime.now()
    }

    /// A connection's lock may be taken under this one, never the other way round.
    pub(crate) fn lock(&self) -> MutexGuard<'_, ShardState> {
        lock(&self.state)
    }

    /// Gives the shard a new connection of its endpoint, and wraps that for its handles.
    pub(crate) fn insert(&self, connection: eddy_core::Connection) -> Arc<ConnectionInner> {
        let inner = ConnectionInner::new(connection, self.environment.clone());
        self.wake_driver(|shard| match shard.finished {
            true => inner.lock().core.refuse(self.now()),
            false => {
                _ = shard.core.insert(self.now(), Driven::new(inner.clone(), self.peers.clone()))
            }
        });
        inner
    }

    /// Changes the state on behalf of the application, and wakes all that wait for a change.
    pub(crate) fn update_and_wake<T>(&self, action: impl FnOnce(&mut ShardState) -> T) -> T {
        let result = self.wake_driver(action);
        self.changed.notify_waiters();
        result
    }

    /// Changes the state and wakes only the driver, since no other handle waits for this change.
    pub(crate) fn wake_driver<T>(&self, action: impl FnOnce(&mut ShardState) -> T) -> T {
        let mut state = self.lock();
        let (result, driver) = (action(&mut state), state.driver.take());
        drop(state);
        driver.into_iter().for_each(Waker::wake);
        result
    }

    pub(crate) async fn accept(&self) -> Option<Box<Incoming>> {
        let next = |shard: &mut ShardState| match shard.core.poll_incoming() {
            None if !shard.core.is_stopped() && !shard.draining => None,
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
