//! Sockets, and the connections that begin on them.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use eddy_core::{
    ClientConfig, ConnectError, EndpointStats, MemoryBudget, Route, ServerConfig, VarInt,
};

use crate::clock;
use crate::connecting::Connecting;
use crate::driver::shard::{ShardShared, ShardState};
use crate::driver::{Driver, Peers};
use crate::incoming::Incoming;
use crate::socket::{Binding, Socket, canonical};
use crate::steering::{self, ReusePortSocket};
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
}

impl Handle {
    fn each(&self, action: impl Fn(&mut ShardState)) {
        self.shards.iter().for_each(|shard| shard.update_and_wake(&action));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.each(|shard| {
            shard.stop_accepting();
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
    pub fn runtime(&self) -> &tokio::runtime::Handle {
        &self.shard().runtime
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
    pub(crate) fn start(
        shards: Arc<[Arc<ShardShared>]>,
        sockets: &[Arc<UdpSocket>],
        addresses: &[SocketAddr],
        dual_stack: bool,
        workers: Option<Workers>,
    ) -> io::Result<Self> {
        let endpoint = Self(Arc::new(Handle { shards: shards.clone(), turn: 0.into() }));
        for socket in sockets {
            endpoint.register(steering::share(socket.try_clone()?.into(), shards.len())?, None)?;
        }
        for &address in addresses {
            endpoint.add_sockets(address, dual_stack, None)?;
        }
        let peers = Arc::new(Peers::default());
        for shard in shards.iter() {
            let _context = shard.runtime.enter();
            let driver = Driver::new(shard.clone(), shards.clone(), peers.clone(), workers.clone());
            shard.runtime.spawn(driver.run());
        }
        Ok(endpoint)
    }

    /// The first shard's, which makes the outgoing connections.
    fn shard(&self) -> &ShardShared {
        &self.0.shards[0]
    }

    /// Adds a socket, for [another path](crate::Connection::open_path) or to
    /// [migrate](crate::Connection::migrate) to, and returns its address.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound.
    pub fn bind(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        self.add_sockets(address, true, None)
    }

    /// Like [`bind`](Self::bind), but on Linux the socket uses only the named `interface`.
    /// Otherwise the routing table chooses one by the destination, whatever the source is.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound, or Linux refuses the interface.
    pub fn bind_to_interface(
        &self,
        address: SocketAddr,
        interface: &str,
    ) -> io::Result<SocketAddr> {
        self.add_sockets(address, true, Some(interface))
    }

    /// Closes the socket on `address`, for example because its interface has gone. Paths that use
    /// it fall silent. Returns false if there is no such socket, or if it is the only one.
    pub fn unbind(&self, address: SocketAddr) -> bool {
        let (address, mut is_found) = (canonical(address), false);
        for shard in self.0.shards.iter() {
            let mut bindings = shard.bindings.lock();
            let index = bindings.iter().position(|binding| binding.address == address);
            let Some(index) = index.filter(|_| bindings.len() > 1) else { continue };
            bindings.remove(index);
            drop(bindings);
            shard.update_and_wake(|state| {
                state.new_sockets.retain(|socket| socket.binding.address != address);
                state.unbound.push(address);
            });
            is_found = true;
        }
        is_found
    }

    /// Replaces all sockets with this one, and [migrates](crate::Connection::migrate) the client
    /// connections to it. An old socket is closed a few seconds after its last connection has moved
    /// or ended, so one that cannot migrate goes on. It takes no new clients meanwhile.
    ///
    /// # Errors
    ///
    /// If the socket is not bound or cannot be configured, or if the endpoint has several workers.
    pub fn rebind(&self, socket: UdpSocket) -> io::Result<()> {
        if self.0.shards.len() > 1 {
            let reason = "an endpoint with several workers cannot rebind";
            return Err(io::Error::new(io::ErrorKind::Unsupported, reason));
        }
        let new = self.register(steering::share(socket.into(), 1)?, None)?;
        let mut old = std::mem::replace(&mut *self.shard().bindings.lock(), vec![new]);
        old.retain(|binding| binding.address != new.address);
        self.shard().tell_driver(|shard| shard.replaced.append(&mut old));
        Ok(())
    }

    /// Gives each shard a socket on `address`.
    fn add_sockets(
        &self,
        address: SocketAddr,
        dual_stack: bool,
        interface: Option<&str>,
    ) -> io::Result<SocketAddr> {
        let (address, shards, options) = (canonical(address), &self.0.shards, self.shard().options);
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot bind {address}: {error}"))
        };
        let id_len = options.kernel_steering.then(|| self.shard().lock().core.id_len());
        let members = steering::bind(address, dual_stack, shards.len(), id_len).map_err(explain)?;
        Ok(self.register(members, interface).map_err(explain)?.address)
    }

    /// Hands one socket to each shard.
    fn register(
        &self,
        members: Vec<ReusePortSocket>,
        interface: Option<&str>,
    ) -> io::Result<Binding> {
        let (shards, mut sockets) = (&self.0.shards, Vec::new());
        for (shard, member) in shards.iter().zip(members) {
            let _context = shard.runtime.enter();
            let mut socket = Socket::new(member, shard.options)?;
            interface.map_or(Ok(()), |name| socket.keep_to_interface(name))?;
            sockets.push(socket);
        }
        let binding = sockets[0].binding;
        for (shard, socket) in shards.iter().zip(sockets) {
            shard.update_and_wake(|state| state.new_sockets.push(socket));
            shard.bindings.lock().push(binding);
        }
        Ok(binding)
    }

    /// Sets what [`connect`](Self::connect) uses.
    pub fn set_default_client_config(&self, config: ClientConfig) {
        self.shard().lock().client_config = Some(config);
    }

    /// Changes how new connections are accepted. With `None` they are ignored.
    pub fn set_server_config(&self, config: Option<ServerConfig>) {
        self.0.each(|shard| {
            if !shard.closed {
                shard.core.set_server_config(config.clone());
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
        let local = self.shard().bindings.first_reaching(remote);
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
        self.shard().update_and_wake(|shard| {
            if shard.closed {
                return Err(ConnectError::EndpointClosed);
            } else if !self.shard().bindings.serve(route) {
                return Err(ConnectError::InvalidRemoteAddress(address));
            }
            let core = shard.core.connect(clock::now(), config, route, server_name)?;
            let shared = self.shard().share(core);
            shard.add_connection(shared.clone());
            Ok(Connecting::new(shared))
        })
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
        self.0.each(|shard| {
            shard.draining = true;
            shard.core.drain();
        });
    }

    /// The load on all shards together.
    #[doc(alias("open_connections"))]
    pub fn stats(&self) -> EndpointStats {
        let mut stats = self.shard().lock().core.stats();
        stats.dropped_datagrams = self.0.shards.iter().map(|shard| shard.dropped()).sum();
        stats
    }

    /// The memory limit, against which an application can count what it holds for clients.
    pub fn memory(&self) -> MemoryBudget {
        self.shard().lock().core.memory()
    }

    /// The first socket's address. It does not fail, since an endpoint has at least one.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.local_addrs().first().copied().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Every socket's address, in the order in which they were bound.
    pub fn local_addrs(&self) -> Vec<SocketAddr> {
        self.shard().bindings.lock().iter().map(|binding| binding.address).collect()
    }

    /// Closes every connection at once, and takes no new ones.
    pub fn close(&self, code: VarInt, reason: &[u8]) {
        self.0.each(|shard| {
            shard.stop_accepting();
            (shard.close, shard.shut_down) = (Some((code, reason.to_vec())), true);
        });
    }

    /// Waits until every connection has ended and its peer has had the chance to learn that.
    /// A program calls this before it exits, after closing or dropping its connections.
    pub async fn wait_idle(&self) {
        for shard in self.0.shards.iter() {
            shard.wait(|shard| (shard.active == 0).then_some(())).await;
        }
    }
}
