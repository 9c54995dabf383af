//! Makes HTTP/3 connections.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use eddy_quic::{ClientConfig, Connecting, Connection, ConnectionError, Endpoint};

use super::addresses;
use super::connection::ClientConnection;
use super::error::ConnectError;
use super::origin::without_brackets;
use crate::Config;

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
}

impl Connector {
    /// A connector with the default HTTP/3 limits.
    pub fn new(quic: ClientConfig) -> Self {
        Self { quic, http: Config::default(), gso: true }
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
        addresses::race(via, port, |address| {
            let (this, name) = (self.clone(), without_brackets(host).to_owned());
            async move {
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
        let (endpoint, connecting) = self.start(address, without_brackets(host))?;
        self.finish(endpoint, connecting.with_early_data().await)
    }

    fn start(
        &self,
        address: SocketAddr,
        name: &str,
    ) -> Result<(Endpoint, Connecting), ConnectError> {
        let any: IpAddr = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let endpoint = Endpoint::builder().bind(SocketAddr::new(any, 0)).gso(self.gso).build();
        let endpoint = endpoint.map_err(ConnectError::Socket)?;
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
