//! Sockets, and the connections that begin on them.

mod sockets;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Instant;

use eddy_core::{
    ClientConfig, ConnectError, EndpointStats, MemoryBudget, Route, ServerConfig, VarInt,
};

use crate::connecting::Connecting;
use crate::driver::Driver;
use crate::incoming::Incoming;
use crate::shard_state::{ShardShared, ShardState};
use crate::socket::{Bindings, canonical};
use crate::workers::Workers;

/// One or more UDP addresses that carry any number of connections, as client and as server.
///
/// Clones are the same endpoint. It runs as a task on the runtime where it was made, or as one on
/// each of its [`Workers`], until its handles and its connections are gone.
///
/// ```
/// use eddy_quic::tls::{self, Identity, Trust};
/// use eddy_quic::{ClientConfig, Endpoint, ServerConfig};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let identity = Identity::self_signed(&["localhost"])?;
/// let config = ServerConfig::new(tls::server(&identity, &["demo"])?);
/// let server = Endpoint::server(config, "127.0.0.1:0".parse()?)?;
///
/// let trust = Trust::Certificates(identity.certificates().to_vec());
/// let client = Endpoint::client("127.0.0.1:0".parse()?)?;
/// client.set_default_client_config(ClientConfig::new(tls::client(trust, &["demo"])?));
/// let connecting = client.connect(server.local_addr()?, "localhost")?;
///
/// let accepted = server.accept().await.ok_or("the endpoint is closed")?.await?;
/// let connection = connecting.await?;
/// assert_eq!(accepted.remote_address(), client.local_addr()?);
///
/// drop(connection);
/// client.wait_idle().await;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Endpoint(Arc<Handle>);

#[derive(Debug)]
struct Handle {
    /// One for each shard.
    shards: Arc<[Arc<ShardShared>]>,
    /// Which shard `accept` asks first.
    turn: AtomicUsize,
    /// Gives the counts of all shards without a lock.
    memory: MemoryBudget,
}

impl Handle {
    fn each(&self, action: impl Fn(&mut ShardState, Instant)) {
        self.shards
            .iter()
            .for_each(|shard| shard.update_and_wake(|state| action(state, shard.now())));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.each(|shard, now| {
            shard.core.stop_accepting(now);
            shard.abandoned = true;
        });
    }
}

/// The part of an [`Endpoint`] that runs on one thread, with its own sockets and connections.
///
/// Tasks that are spawned on its [`runtime`](Self::runtime) share no lock with other cores.
#[derive(Clone, Debug)]
pub struct Shard {
    endpoint: Endpoint,
    index: usize,
}

impl Shard {
    fn shard(&self) -> &Arc<ShardShared> {
        &self.endpoint.0.shards[self.index]
    }

    /// Where it runs.
    ///
    /// # Panics
    ///
    /// If the endpoint was built for [another runtime](crate::EndpointBuilder::runtime), and
    /// outside of tokio.
    pub fn runtime(&self) -> &tokio::runtime::Handle {
        self.shard().tokio.as_ref().expect("the endpoint was built outside of a tokio runtime")
    }

    /// Like [`Endpoint::accept`], for the clients of this shard.
    pub async fn accept(&self) -> Option<Incoming> {
        next_client(self.shard()).await
    }
}

async fn next_client(shard: &Arc<ShardShared>) -> Option<Incoming> {
    shard.accept().await.map(|client| Incoming::new(shard.clone(), client))
}

impl Endpoint {
    pub(crate) fn new(shards: Arc<[Arc<ShardShared>]>) -> Self {
        let memory = shards[0].lock().core.endpoint().memory();
        Self(Arc::new(Handle { shards, turn: 0.into(), memory }))
    }

    pub(crate) fn start(&self, workers: Option<Workers>) {
        for shard in self.0.shards.iter() {
            let driver = Driver::new(shard.clone(), self.0.shards.clone(), workers.clone());
            shard.environment.runtime.spawn(Box::pin(driver));
        }
    }

    fn bindings(&self) -> &Bindings {
        &self.shard().environment.bindings
    }

    /// The first shard, which makes the outgoing connections.
    fn shard(&self) -> &ShardShared {
        &self.0.shards[0]
    }

    /// Sets what [`connect`](Self::connect) uses.
    pub fn set_default_client_config(&self, config: ClientConfig) {
        self.shard().lock().client_config = Some(config);
    }

    /// Changes how new connections are accepted. With `None` they are ignored.
    pub fn set_server_config(&self, config: Option<ServerConfig>) {
        self.0.each(|shard, _| {
            if !shard.core.is_stopped() {
                shard.core.endpoint().set_server_config(config.clone());
            }
        });
    }

    /// Connects with the default client configuration. The server's certificate must be for
    /// `server_name`.
    ///
    /// # Errors
    ///
    /// If there is no default configuration, and as for [`connect_with`](Self::connect_with).
    pub fn connect(
        &self,
        address: SocketAddr,
        server_name: &str,
    ) -> Result<Connecting, ConnectError> {
        let config = self.shard().lock().client_config.clone();
        self.connect_with(config.ok_or(ConnectError::NoDefaultClientConfig)?, address, server_name)
    }

    /// Connects from the first socket that can reach `address`.
    ///
    /// # Errors
    ///
    /// If the endpoint is closed, no socket can reach `address`, or the name or the settings are
    /// unusable. A failed handshake shows when the result is awaited.
    pub fn connect_with(
        &self,
        config: ClientConfig,
        address: SocketAddr,
        server_name: &str,
    ) -> Result<Connecting, ConnectError> {
        let remote = canonical(address);
        let local = self.bindings().first_reaching(remote);
        // Without one, no local address will do.
        self.connect_from(config, local.unwrap_or(remote), address, server_name)
    }

    /// Connects from the socket on `local`.
    ///
    /// # Errors
    ///
    /// If that socket cannot reach `address`, and as for [`connect_with`](Self::connect_with).
    pub fn connect_from(
        &self,
        config: ClientConfig,
        local: SocketAddr,
        address: SocketAddr,
        server_name: &str,
    ) -> Result<Connecting, ConnectError> {
        let route = Route { local: canonical(local), remote: canonical(address) };
        let mut shard = self.shard().lock();
        if shard.core.is_stopped() {
            return Err(ConnectError::EndpointClosed);
        } else if !self.bindings().serve(route) {
            return Err(ConnectError::InvalidRemoteAddress(address));
        }
        let core = shard.core.endpoint().connect(self.shard().now(), config, route, server_name)?;
        drop(shard);
        Ok(Connecting::new(self.shard().insert(core)))
    }

    /// The next client that asks for a connection, on any shard. Its handshake waits until it is
    /// accepted. `None` once the endpoint is closed, or is [draining](Self::drain) and has none left.
    pub async fn accept(&self) -> Option<Incoming> {
        let mut waits: Vec<_> =
            self.0.shards.iter().map(|shard| Box::pin(next_client(shard))).collect();
        waits.rotate_left(self.0.turn.fetch_add(1, Ordering::Relaxed) % self.0.shards.len());
        poll_fn(|cx| {
            let mut next = None;
            waits.retain_mut(|wait| {
                next.is_some() || wait.as_mut().poll(cx).map(|found| next = found).is_pending()
            });
            let is_done = next.is_some() || waits.is_empty();
            if is_done { Poll::Ready(next) } else { Poll::Pending }
        })
        .await
    }

    /// One for each worker, or else just one. A server accepts from each on its own runtime.
    pub fn shards(&self) -> Vec<Shard> {
        (0..self.0.shards.len()).map(|index| Shard { endpoint: self.clone(), index }).collect()
    }

    /// Refuses every new client from now on, before its handshake. Connections go on, and those
    /// that wait to be accepted still can be.
    pub fn drain(&self) {
        self.0.each(|shard, _| {
            shard.draining = true;
            shard.core.endpoint().drain();
        });
    }

    /// The load on all shards together.
    #[doc(alias("open_connections"))]
    pub fn stats(&self) -> EndpointStats {
        self.0.memory.endpoint_stats()
    }

    /// The memory limit, against which an application can count what it holds for clients.
    pub fn memory(&self) -> MemoryBudget {
        self.0.memory.clone()
    }

    /// The first socket's address. It does not fail, since an endpoint has at least one.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.local_addrs().first().copied().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Every socket's address, in the order in which they were bound.
    pub fn local_addrs(&self) -> Vec<SocketAddr> {
        self.bindings().lock().iter().map(|binding| binding.address).collect()
    }

    /// Closes every connection at once, and takes no new ones.
    pub fn close(&self, code: VarInt, reason: &[u8]) {
        self.0.each(|shard, now| shard.core.close(now, code, reason));
    }

    /// Waits until every connection has ended and its peer has had the chance to learn that.
    /// A program calls this before it exits, after closing or dropping its connections.
    pub async fn wait_idle(&self) {
        for shard in self.0.shards.iter() {
            shard.wait(|shard| (shard.finished || shard.core.is_idle()).then_some(())).await;
        }
    }
}
