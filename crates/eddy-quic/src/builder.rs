//! Sets up an endpoint.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use eddy_core::{EndpointConfig, ServerConfig};

use crate::driver::shard::ShardShared;
use crate::endpoint::Endpoint;
use crate::socket::{SocketOptions, canonical};
use crate::workers::Workers;

/// Sets up an [`Endpoint`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointBuilder {
    sockets: Vec<Arc<UdpSocket>>,
    addresses: Vec<SocketAddr>,
    only_v6: bool,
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
            only_v6: false,
            server: None,
            config: EndpointConfig::default(),
            options: SocketOptions {
                gso: true,
                batched_receive: true,
                buffer_size: 4 << 20,
                kernel_steering: true,
            },
            workers: None,
        }
    }
}

impl EndpointBuilder {
    /// Adds a socket. `[::]` carries IPv4 too, unless an IPv4 address is bound beside it.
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

    /// Whether `[::]` leaves IPv4 to another endpoint or program on the same port. Default: false.
    pub fn only_v6(self, only_v6: bool) -> Self {
        Self { only_v6, ..self }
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
    /// or if there are neither workers nor a current tokio runtime.
    ///
    /// # Panics
    ///
    /// If that runtime has its I/O or its timers turned off.
    pub fn build(self) -> io::Result<Endpoint> {
        let runtimes = match &self.workers {
            Some(workers) => workers.runtimes().to_vec(),
            None => vec![tokio::runtime::Handle::try_current().map_err(io::Error::other)?],
        };
        if self.addresses.is_empty() && self.sockets.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "no address to bind"));
        }
        if let Some(server) = &self.server {
            server
                .tls
                .quic_initial_suite()
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        }
        let given = self.sockets.iter().flat_map(|socket| socket.local_addr());
        let dual_stack =
            !self.only_v6 && given.chain(self.addresses.clone()).all(|it| it.is_ipv6());
        let cores = eddy_core::Endpoint::shards(&self.config, self.server, runtimes.len());
        let shards = cores.into_iter().zip(runtimes);
        let shards =
            shards.map(|(core, runtime)| ShardShared::new(core, runtime, self.options)).collect();
        Endpoint::start(shards, &self.sockets, &self.addresses, dual_stack, self.workers)
    }
}
