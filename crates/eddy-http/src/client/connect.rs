//! Makes HTTP/3 connections.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use eddy_quic::{ClientConfig, Connecting, Connection, ConnectionError, Endpoint};

use super::addresses;
use super::connection::ClientConnection;
use super::error::ConnectError;
use super::multipath::{self, PathOptions, unspecified};
use super::origin::server_name;
use super::resolver::Resolver;
use crate::{ALPN, Config};

/// Without one, QUIC would end a connection whose server takes long over a response.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A client that only receives would not notice by itself that a link has failed.
const MULTIPATH_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Makes HTTP/3 connections, each on a UDP socket of its own. It is also how a
/// [`Client`](crate::Client) is given its TLS and QUIC settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Connector {
    /// The QUIC and TLS settings, which must offer [`ALPN`](crate::ALPN).
    pub quic: ClientConfig,
    /// The HTTP/3 limits.
    pub http: Config,
    /// Whether to use segmentation offload where the system has it. The default is true.
    pub gso: bool,
    /// More paths for each connection. With any, a transport that has no keep-alive gets one of a
    /// second, and no request goes out in 0-RTT. Default: none.
    pub paths: PathOptions,
    /// How names are looked up, those of proxies too.
    pub resolver: Resolver,
    /// The address that connections leave from, on QUIC and on TCP. It excludes `paths`, which name
    /// their own. Default: the system chooses.
    pub local_ip: Option<IpAddr>,
}

impl Connector {
    /// A connector with the default HTTP/3 limits.
    pub fn new(quic: ClientConfig) -> Self {
        Self {
            quic,
            http: Config::default(),
            gso: true,
            paths: PathOptions::default(),
            resolver: Resolver::default(),
            local_ip: None,
        }
    }

    /// Sets the ALPN list, and a keep-alive unless there is one.
    pub(crate) fn prepare_for_long_requests(&mut self) {
        Arc::make_mut(&mut self.quic.tls).alpn_protocols =
            ALPN.iter().map(|&it| it.into()).collect();
        if !self.paths.is_enabled() {
            Arc::make_mut(&mut self.quic.transport).keep_alive.get_or_insert(KEEP_ALIVE);
        }
    }

    /// Connects to the first address of `host` that answers. `host` is written as in a URL.
    ///
    /// # Errors
    ///
    /// If the name has no address, or none connects. The error is the most telling attempt's.
    pub async fn connect(&self, host: &str, port: u16) -> Result<ClientConnection, ConnectError> {
        self.connect_via(host, host, port).await
    }

    /// Connects to `via`, which must have a certificate for `host` (RFC 7838 §2.1).
    pub(super) async fn connect_via(
        &self,
        host: &str,
        via: &str,
        port: u16,
    ) -> Result<ClientConnection, ConnectError> {
        addresses::race((&self.resolver, self.local_ip), via, port, |address| {
            let (this, name) = (self.clone(), server_name(host).to_owned());
            async move {
                if this.paths.is_enabled() {
                    return this.connect_with_paths(address, &name).await;
                }
                let (endpoint, connecting) = this.start(address, &name)?;
                this.finish(endpoint, connecting.await)
            }
        })
        .await
    }

    /// Connects to an address at which `host` has answered before.
    ///
    /// If the TLS settings have `enable_early_data` and the server's ticket allows it, this returns
    /// at once and requests go out in 0-RTT. A failed handshake then shows in their results.
    pub async fn resume(
        &self,
        host: &str,
        address: SocketAddr,
    ) -> Result<ClientConnection, ConnectError> {
        // Early data would commit its request to a link that may be dead.
        if self.paths.is_enabled() {
            return self.connect_with_paths(address, server_name(host)).await;
        }
        let (endpoint, connecting) = self.start(address, server_name(host))?;
        self.finish(endpoint, connecting.with_early_data().await)
    }

    async fn connect_with_paths(
        &self,
        address: SocketAddr,
        name: &str,
    ) -> Result<ClientConnection, ConnectError> {
        let mut config = self.quic.clone();
        Arc::make_mut(&mut config.transport).keep_alive.get_or_insert(MULTIPATH_KEEP_ALIVE);
        let (endpoint, quic, reports) =
            multipath::connect(|| self.endpoint(address), (&config, &self.paths), address, name)
                .await?;
        let mut connection = self.finish(endpoint, Ok(quic))?;
        connection.path_reports = Some(reports);
        Ok(connection)
    }

    fn endpoint(&self, remote: SocketAddr) -> Result<Endpoint, ConnectError> {
        if self.local_ip.is_some() && self.paths.is_enabled() {
            let reason = "a local address and more paths exclude each other";
            return Err(ConnectError::Socket(io::Error::new(io::ErrorKind::InvalidInput, reason)));
        }
        let local = SocketAddr::new(self.local_ip.unwrap_or(unspecified(remote)), 0);
        Endpoint::builder().bind(local).gso(self.gso).build().map_err(ConnectError::Socket)
    }

    fn start(
        &self,
        address: SocketAddr,
        name: &str,
    ) -> Result<(Endpoint, Connecting), ConnectError> {
        let endpoint = self.endpoint(address)?;
        let connecting = endpoint.connect_with(self.quic.clone(), address, name);
        Ok((endpoint, connecting.map_err(ConnectError::Start)?))
    }

    fn finish(
        &self,
        endpoint: Endpoint,
        quic: Result<Connection, ConnectionError>,
    ) -> Result<ClientConnection, ConnectError> {
        let quic = quic.map_err(ConnectError::Handshake)?;
        let mut connection = ClientConnection::new(quic, &self.http);
        connection.endpoint = Some(endpoint);
        Ok(connection)
    }
}
