//! Binds UDP and TCP to the same ports.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use eddy_quic::tls::{self, Identity};
use eddy_quic::{Endpoint, EndpointBuilder, ServerConfig, Workers};

use super::limits::Limits;
use super::serve::Server;
use super::{http3, tcp};
use crate::ALPN;
use crate::budget::part;

/// How often to look for a port that is free on both transports.
const ATTEMPTS: usize = 32;
/// With less memory than this, one browser could not load a page.
const MIN_MEMORY: usize = 16 << 20;
/// Handshakes may take a quarter of the memory, or be this many.
const MIN_HANDSHAKES: usize = 256;

/// Sets up a [`Server`].
///
/// TCP takes from the [`ServerConfig`] its TLS settings, the limits on connections, the handshake's
/// time-out, the number of streams and the initial windows. The ALPN lists are set here.
///
/// Its `max_buffer_memory`, which is at least 16 MiB here, covers both transports: connections,
/// requests, and the buffers of `ServeFiles` and `Proxy`.
#[derive(Debug)]
#[must_use]
pub struct ServerBuilder {
    config: ServerConfig,
    addresses: Vec<SocketAddr>,
    listeners: Vec<TcpListener>,
    sockets: Vec<UdpSocket>,
    endpoint: EndpointBuilder,
    workers: Option<Workers>,
    quic: bool,
    tcp: bool,
}

impl Server {
    /// Listens on UDP and TCP at `address`, with default settings, on the current tokio runtime.
    /// It fails as [`ServerBuilder::build`] does.
    pub fn bind(address: SocketAddr, identity: &Identity) -> io::Result<Self> {
        let tls = tls::server(identity, ALPN).map_err(io::Error::other)?;
        Self::builder(ServerConfig::new(tls)).bind(address).build()
    }

    /// For several addresses, only one transport, and settings of TLS and QUIC.
    pub fn builder(config: ServerConfig) -> ServerBuilder {
        ServerBuilder::new(config)
    }
}

impl ServerBuilder {
    fn new(mut config: ServerConfig) -> Self {
        Arc::make_mut(&mut config.tls).alpn_protocols = ALPN.iter().map(|&p| p.into()).collect();
        config.max_buffer_memory = config.max_buffer_memory.max(MIN_MEMORY);
        let affordable = config.max_buffer_memory / 4 / http3::HANDSHAKE_STATE;
        config.max_handshakes = config.max_handshakes.min(affordable.max(MIN_HANDSHAKES));
        let affordable = part(config.max_buffer_memory, 14) / http3::CONNECTION_STATE;
        let share = config.connections_per_address().min(affordable);
        config.max_connections_per_address.get_or_insert(share);
        Self {
            config,
            addresses: Vec::new(),
            listeners: Vec::new(),
            sockets: Vec::new(),
            endpoint: Endpoint::builder().only_v6(false),
            workers: None,
            quic: true,
            tcp: true,
        }
    }

    /// Adds an address. `[::]` carries IPv4 too, unless an IPv4 address is bound beside it.
    /// Port 0 takes one that is free on both UDP and TCP.
    pub fn bind(mut self, address: SocketAddr) -> Self {
        self.addresses.push(address);
        self
    }

    /// Adds a TCP socket that listens already, such as one from a service manager.
    pub fn listener(mut self, listener: TcpListener) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Adds a UDP socket that is bound already. See [`EndpointBuilder::socket`].
    pub fn socket(mut self, socket: UdpSocket) -> Self {
        self.sockets.push(socket);
        self
    }

    /// Whether to serve HTTP/3. Default: true.
    pub fn quic(self, quic: bool) -> Self {
        Self { quic, ..self }
    }

    /// Whether to serve HTTP/2 and HTTP/1.1. Default: true.
    pub fn tcp(self, tcp: bool) -> Self {
        Self { tcp, ..self }
    }

    /// Builds the QUIC endpoint with these socket settings. Give them no address.
    pub fn endpoint(self, endpoint: EndpointBuilder) -> Self {
        Self { endpoint, ..self }
    }

    /// Spreads connections, on QUIC and on TCP, over `workers`. A request runs on the thread of its
    /// connection. Default: everything runs on the current runtime.
    pub fn workers(self, workers: Workers) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Binds the sockets, on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If there is no runtime, nothing to listen on or an address that cannot be bound, or if the
    /// TLS settings do not suit QUIC.
    ///
    /// # Panics
    ///
    /// If the runtime has its I/O or its timers turned off.
    pub fn build(mut self) -> io::Result<Server> {
        tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        self.quic &= !self.addresses.is_empty() || !self.sockets.is_empty();
        self.tcp &= !self.addresses.is_empty() || !self.listeners.is_empty();
        if !(self.quic || self.tcp) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "nothing to listen on"));
        }
        let has_choice = self.addresses.iter().any(|address| address.port() == 0);
        for _ in 1..ATTEMPTS {
            match self.attempt() {
                Err(error) if has_choice && error.kind() == ErrorKind::AddrInUse => {}
                result => return result,
            }
        }
        self.attempt()
    }

    fn attempt(&self) -> io::Result<Server> {
        let tcp = self
            .tcp
            .then(|| {
                tcp::Listeners::bind(
                    &self.addresses,
                    &self.listeners,
                    &self.config,
                    self.workers.clone(),
                )
            })
            .transpose()?;
        let addresses = tcp.as_ref().map_or(self.addresses.clone(), tcp::Listeners::local_addrs);
        let endpoint =
            self.endpoint.clone().server_config(Limits::default().fit(self.config.clone()));
        let addresses = addresses.into_iter().take(self.addresses.len());
        let mut endpoint = addresses.fold(endpoint, EndpointBuilder::bind);
        for socket in &self.sockets {
            endpoint = endpoint.socket(socket.try_clone()?);
        }
        let endpoint = self.workers.iter().cloned().fold(endpoint, EndpointBuilder::workers);
        let endpoint = self.quic.then(|| endpoint.build()).transpose()?;
        Ok(Server::bound(endpoint, tcp, self.config.clone()))
    }
}
