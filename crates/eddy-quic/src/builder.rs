//! Sets up an endpoint.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};

use eddy_core::{EndpointConfig, ServerConfig};
use tokio::runtime::Handle;

use crate::endpoint::Endpoint;
use crate::runtime::{Runtime, TokioRuntime};
use crate::shard_state::ShardShared;
use crate::shared::{Environment, lock};
use crate::socket::{AsyncUdpSocket, Socket, SocketOptions, canonical};
use crate::steering::{self, Ipv4};
use crate::workers::Workers;

/// A shard's runtime, and the tokio runtime for its application.
type Runtimes = (Arc<dyn Runtime>, Option<Handle>);

/// Sets up an [`Endpoint`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointBuilder {
    sockets: Vec<Arc<UdpSocket>>,
    addresses: Vec<SocketAddr>,
    /// Each is taken by the first clone of the builder that is built.
    custom_sockets: Vec<Arc<Mutex<Option<Socket>>>>,
    only_v6: Option<bool>,
    runtime: Option<Arc<dyn Runtime>>,
    server: Option<ServerConfig>,
    config: EndpointConfig,
    options: SocketOptions,
    workers: Option<Workers>,
}

impl Endpoint {
    /// An endpoint that only connects. It fails as [`EndpointBuilder::build`] does.
    pub fn client(address: SocketAddr) -> io::Result<Self> {
        Self::builder().bind(address).build()
    }

    /// An endpoint that accepts connections, and can also connect. It fails as
    /// [`EndpointBuilder::build`] does.
    pub fn server(config: ServerConfig, address: SocketAddr) -> io::Result<Self> {
        Self::builder().bind(address).server_config(config).build()
    }

    /// For several sockets or cores, and for socket settings.
    pub fn builder() -> EndpointBuilder {
        EndpointBuilder {
            sockets: Vec::new(),
            addresses: Vec::new(),
            custom_sockets: Vec::new(),
            only_v6: None,
            runtime: None,
            server: None,
            config: EndpointConfig::default(),
            options: SocketOptions {
                gso: true,
                batched_receive: true,
                coalesce_wakeups: true,
                buffer_size: 4 << 20,
                kernel_steering: true,
            },
            workers: None,
        }
    }
}

impl EndpointBuilder {
    /// Adds a socket. `[::]` carries IPv4 too, unless an IPv4 address is bound beside it, or
    /// another socket has the port for IPv4.
    pub fn bind(mut self, address: SocketAddr) -> Self {
        self.addresses.push(canonical(address));
        self
    }

    /// Adds a socket that is bound already, ahead of those from [`bind`](Self::bind). It is made
    /// non-blocking, and gets the options for ECN, GRO and its buffers. With several
    /// [`workers`](Self::workers), the first receives from it for all.
    pub fn socket(mut self, socket: UdpSocket) -> Self {
        self.sockets.push(Arc::new(socket));
        self
    }

    /// Adds a socket that the application implements, ahead of all others. It excludes several
    /// [`workers`](Self::workers).
    pub fn custom_socket(mut self, socket: impl AsyncUdpSocket) -> Self {
        self.custom_sockets.push(Arc::new(Mutex::new(Some(Socket::custom(Box::new(socket))))));
        self
    }

    /// With true, `[::]` leaves IPv4 to a socket that is bound to the port later. With false, it
    /// fails to bind if a socket has the port for IPv4. Default: it takes IPv4 if that is free.
    pub fn only_v6(self, only_v6: bool) -> Self {
        Self { only_v6: Some(only_v6), ..self }
    }

    /// Runs the endpoint on `runtime`, which excludes [`workers`](Self::workers). Default: the
    /// tokio runtime that builds it.
    pub fn runtime(self, runtime: impl Runtime) -> Self {
        Self { runtime: Some(Arc::new(runtime)), ..self }
    }

    /// Accepts connections with these settings.
    pub fn server_config(self, config: ServerConfig) -> Self {
        Self { server: Some(config), ..self }
    }

    /// Sets the secrets for stateless resets and tokens, and the format of connection IDs.
    pub fn config(self, config: EndpointConfig) -> Self {
        Self { config, ..self }
    }

    /// Whether to send a burst in one call where the system can. Default: true.
    pub fn gso(mut self, enabled: bool) -> Self {
        self.options.gso = enabled;
        self
    }

    /// Whether, on Linux, one call receives several messages, each a datagram or a GRO batch.
    /// Without it, sockets are read as on other systems. Default: true.
    pub fn batched_receive(mut self, enabled: bool) -> Self {
        self.options.batched_receive = enabled;
        self
    }

    /// Whether, with tokio on Linux, a socket is read once a millisecond during a bulk transfer of
    /// up to 1.3 Gbit/s, unless an active connection has a round trip below 10 ms.
    /// That saves most wake-ups, and delays a datagram by up to about a millisecond. Default: true.
    pub fn coalesce_wakeups(mut self, enabled: bool) -> Self {
        self.options.coalesce_wakeups = enabled;
        self
    }

    /// The size to ask for each socket's send and receive buffers. Linux allows more than
    /// `net.core.rmem_max` and `wmem_max` only with `CAP_NET_ADMIN`. Default: 4 MiB.
    pub fn socket_buffer(mut self, bytes: usize) -> Self {
        self.options.buffer_size = bytes.min(i32::MAX as usize);
        self
    }

    /// Runs one [`Shard`](crate::Shard) on each of the `workers`. Default: one shard, on the
    /// runtime that builds the endpoint.
    pub fn workers(self, workers: Workers) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Whether, on Linux, the kernel gives each datagram to its worker. Otherwise the first worker
    /// receives for all, and forwards copies. Default: true.
    pub fn kernel_steering(mut self, enabled: bool) -> Self {
        self.options.kernel_steering = enabled;
        self
    }

    /// Binds the sockets and starts the endpoint.
    ///
    /// # Errors
    ///
    /// If there is no address or one cannot be bound, if the server's TLS settings do not suit QUIC,
    /// if settings exclude each other, or if there is no runtime.
    ///
    /// # Panics
    ///
    /// If a tokio runtime has its I/O or its timers turned off.
    pub fn build(self) -> io::Result<Endpoint> {
        let runtimes = self.runtimes()?;
        if self.addresses.is_empty() && self.sockets.is_empty() && self.custom_sockets.is_empty() {
            return Err(invalid("no address to bind"));
        }
        if let Some(server) = &self.server {
            server.tls.quic_initial_suite().map_err(invalid)?;
        }
        let (count, peers) = (runtimes.len(), Arc::default());
        let cores = eddy_core::Endpoint::shards(&self.config, self.server.clone(), count);
        let shards = cores.into_iter().zip(runtimes).map(|(core, (runtime, tokio))| {
            let environment = Environment { runtime, bindings: Default::default() };
            ShardShared::new(core, environment, Arc::clone(&peers), self.options, tokio)
        });
        let endpoint = Endpoint::new(shards.collect());
        self.add_sockets(&endpoint, count)?;
        endpoint.start(self.workers);
        Ok(endpoint)
    }

    fn runtimes(&self) -> io::Result<Vec<Runtimes>> {
        let tokio = |handle: Handle| (Arc::new(TokioRuntime(handle.clone())) as _, Some(handle));
        match (&self.runtime, &self.workers) {
            (Some(_), Some(_)) => Err(invalid("workers run tokio, and not another runtime")),
            (Some(runtime), None) => Ok(vec![(runtime.clone(), Handle::try_current().ok())]),
            (None, Some(workers)) => Ok(workers.runtimes().iter().cloned().map(tokio).collect()),
            (None, None) => Ok(vec![tokio(Handle::try_current().map_err(io::Error::other)?)]),
        }
    }

    fn add_sockets(&self, endpoint: &Endpoint, shards: usize) -> io::Result<()> {
        for socket in &self.custom_sockets {
            if shards > 1 {
                return Err(invalid("several workers cannot share a custom socket"));
            }
            let socket = lock(socket).take();
            endpoint.add(vec![
                socket.ok_or_else(|| invalid("another endpoint has the custom socket"))?,
            ]);
        }
        for socket in &self.sockets {
            endpoint.add(
                endpoint.register(steering::share(socket.try_clone()?.into(), shards)?, None)?,
            );
        }
        let given = self.sockets.iter().flat_map(|socket| socket.local_addr());
        let has_ipv4 = given.chain(self.addresses.iter().copied()).any(|it| it.is_ipv4());
        let ipv4 = match self.only_v6 {
            _ if has_ipv4 => Ipv4::Excluded,
            Some(true) => Ipv4::Excluded,
            Some(false) => Ipv4::Required,
            None => Ipv4::IfFree,
        };
        self.addresses
            .iter()
            .try_for_each(|&address| endpoint.bind_all(address, ipv4, None).map(drop))
    }
}

fn invalid(reason: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason)
}
