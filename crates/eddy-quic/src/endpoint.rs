//! Sockets, and the connections that begin on them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use eddy_core::{ClientConfig, ConnectError, EndpointConfig, Route, ServerConfig, VarInt};

use crate::connecting::{Connecting, Incoming};
use crate::driver::Driver;
use crate::driver::hub::Hub;
use crate::socket::{Socket, SocketOptions, canonical};

/// One or more UDP sockets that carry any number of connections, as client and as server.
///
/// Clones are the same endpoint. It runs as a task on the runtime where it was made, until its
/// handles and its connections are gone.
#[derive(Clone, Debug)]
pub struct Endpoint(Arc<Handle>);

#[derive(Debug)]
struct Handle(Arc<Hub>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.act(|hub| {
            hub.stop_accepting();
            hub.abandoned = true;
        });
    }
}

/// Sets up an [`Endpoint`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointBuilder {
    addresses: Vec<SocketAddr>,
    server: Option<ServerConfig>,
    config: EndpointConfig,
    options: SocketOptions,
}

impl EndpointBuilder {
    /// Adds a socket. `[::]` carries IPv4 too, unless an IPv4 address is bound beside it.
    pub fn bind(mut self, address: SocketAddr) -> Self {
        self.addresses.push(canonical(address));
        self
    }

    /// Accepts connections with these settings.
    pub fn server_config(self, config: ServerConfig) -> Self {
        Self { server: Some(config), ..self }
    }

    /// Sets the secret for stateless resets and tokens.
    pub fn config(self, config: EndpointConfig) -> Self {
        Self { config, ..self }
    }

    /// Whether to send a burst in one call where the system can. Default: true.
    pub fn gso(mut self, enabled: bool) -> Self {
        self.options.gso = enabled;
        self
    }

    /// Whether one call receives several messages where the system can, each a datagram or a GRO
    /// batch. Turning it off serves only to measure what it gains. Default: true.
    pub fn batched_receive(mut self, enabled: bool) -> Self {
        self.options.batched_receive = enabled;
        self
    }

    /// The size to ask for each socket's send and receive buffers. Default: 4 MiB.
    pub fn socket_buffer(mut self, bytes: usize) -> Self {
        self.options.buffer_size = bytes.min(i32::MAX as usize);
        self
    }

    /// Binds the sockets and starts the endpoint on the current tokio runtime.
    pub fn build(self) -> io::Result<Endpoint> {
        let runtime = tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        if self.addresses.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "no address to bind"));
        }
        if let Some(server) = &self.server {
            server
                .tls
                .quic_initial_suite()
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        }
        let dual_stack = self.addresses.iter().all(SocketAddr::is_ipv6);
        let sockets = self.addresses.iter().map(|&address| bind(address, dual_stack, self.options));
        let sockets = sockets.collect::<io::Result<_>>()?;
        let hub =
            Hub::new(eddy_core::Endpoint::new(&self.config, self.server), sockets, self.options);
        runtime.spawn(Driver::new(hub.clone()).run());
        Ok(Endpoint(Arc::new(Handle(hub))))
    }
}

fn bind(address: SocketAddr, dual_stack: bool, options: SocketOptions) -> io::Result<Socket> {
    Socket::bind(address, dual_stack, options)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot bind {address}: {error}")))
}

impl Endpoint {
    /// An endpoint that only connects.
    pub fn client(address: SocketAddr) -> io::Result<Self> {
        Self::builder().bind(address).build()
    }

    /// An endpoint that accepts connections, and can also connect.
    pub fn server(config: ServerConfig, address: SocketAddr) -> io::Result<Self> {
        Self::builder().bind(address).server_config(config).build()
    }

    /// For several sockets, and for socket settings.
    pub fn builder() -> EndpointBuilder {
        let options = SocketOptions { gso: true, batched_receive: true, buffer_size: 4 << 20 };
        EndpointBuilder {
            addresses: Vec::new(),
            server: None,
            config: EndpointConfig::default(),
            options,
        }
    }

    fn hub(&self) -> &Hub {
        &self.0.0
    }

    /// Adds a socket, for [another path](crate::Connection::open_path) or to
    /// [migrate](crate::Connection::migrate) to, and returns its address.
    pub fn bind(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        self.add_socket(address, None)
    }

    /// Like [`bind`](Self::bind), but on Linux the socket uses only the named `interface`.
    /// Otherwise the routing table chooses one by the destination, whatever the source is.
    pub fn bind_to_interface(
        &self,
        address: SocketAddr,
        interface: &str,
    ) -> io::Result<SocketAddr> {
        self.add_socket(address, Some(interface))
    }

    fn add_socket(&self, address: SocketAddr, interface: Option<&str>) -> io::Result<SocketAddr> {
        tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        let socket = bind(canonical(address), true, self.hub().options)?;
        interface.map_or(Ok(()), |name| socket.keep_to_interface(name))?;
        let binding = socket.binding;
        self.hub().act(|hub| hub.new_sockets.push(socket));
        self.hub().bindings.lock().push(binding);
        Ok(binding.address)
    }

    /// Sets what [`connect`](Self::connect) uses.
    pub fn set_default_client_config(&self, config: ClientConfig) {
        self.hub().lock().client_config = Some(config);
    }

    /// Changes how new connections are accepted. With `None` they are ignored.
    pub fn set_server_config(&self, config: Option<ServerConfig>) {
        let mut hub = self.hub().lock();
        if !hub.closed {
            hub.core.set_server_config(config);
        }
    }

    /// Connects with the default client configuration. The server's certificate must be for
    /// `server_name`.
    pub fn connect(
        &self,
        address: SocketAddr,
        server_name: &str,
    ) -> Result<Connecting, ConnectError> {
        let config = self.hub().lock().client_config.clone();
        self.connect_with(config.ok_or(ConnectError::NoDefaultClientConfig)?, address, server_name)
    }

    /// Connects from the first socket that can reach `address`.
    pub fn connect_with(
        &self,
        config: ClientConfig,
        address: SocketAddr,
        server_name: &str,
    ) -> Result<Connecting, ConnectError> {
        let remote = canonical(address);
        self.hub().act(|hub| {
            if hub.closed {
                return Err(ConnectError::EndpointClosed);
            }
            let binding = self.hub().bindings.lock().iter().copied().find(|it| it.reaches(remote));
            let local = binding.ok_or(ConnectError::InvalidRemoteAddress(address))?.address;
            let core =
                hub.core.connect(Instant::now(), config, Route { local, remote }, server_name)?;
            let shared = self.hub().share(core);
            hub.new_connections.push(shared.clone());
            hub.talking += 1;
            Ok(Connecting::new(shared))
        })
    }

    /// The next client that has begun a handshake. `None` once the endpoint is closed.
    pub async fn accept(&self) -> Option<Incoming> {
        let next = self.hub().wait(|hub| match hub.incoming.pop_front() {
            None if !hub.closed => None,
            next => Some(next),
        });
        next.await.map(Incoming::new)
    }

    /// The first socket's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.local_addrs().first().copied().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Every socket's address, in the order in which they were bound.
    pub fn local_addrs(&self) -> Vec<SocketAddr> {
        self.hub().bindings.lock().iter().map(|binding| binding.address).collect()
    }

    /// Closes every connection at once, and takes no new ones.
    pub fn close(&self, code: VarInt, reason: &[u8]) {
        self.hub().act(|hub| {
            hub.stop_accepting();
            hub.close = Some((code, reason.to_vec()));
        });
    }

    /// Waits until every connection has ended and its peer has had the chance to learn that.
    /// A program calls this before it exits, after closing or dropping its connections.
    pub async fn wait_idle(&self) {
        self.hub().wait(|hub| (hub.talking == 0).then_some(())).await;
    }
}
