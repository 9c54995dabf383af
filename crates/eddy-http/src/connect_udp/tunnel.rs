//! The client's end of a tunnel.

use bytes::Bytes;
use eddy_h3::ConnectProtocol;
use eddy_h3::connect_udp::Target;
use eddy_h3::session::TunnelEnd;
use http::Request;

use super::CAPSULE_PROTOCOL;
use super::payloads::Payloads;
use crate::tunnel::{SendDatagramError, Tunnel};
use crate::{ClientConnection, Connector, TunnelError};

/// The request that asks a proxy for a tunnel to `host` and `port`. Add any credentials to it.
///
/// `proxy` is the proxy's URI template, or for the default one just its origin, such as
/// `https://proxy.example:4443`. The proxy resolves `host`.
///
/// # Errors
///
/// If the template, the host or the port is invalid.
pub fn request(proxy: &str, host: &str, port: u16) -> Result<Request<()>, TunnelError> {
    let mut request = Request::new(());
    let uri = Target::new(host, port).and_then(|target| target.expand(proxy));
    *request.uri_mut() = uri.map_err(TunnelError::Unsendable)?;
    Ok(request)
}

/// Like a UDP socket that is connected to one target, through a proxy. Dropping it closes the tunnel.
///
/// It always carries payloads of 1200 bytes, and larger ones as far as they fit in a packet to the
/// proxy. That is enough for QUIC, for which it is a [socket](eddy_quic::AsyncUdpSocket):
///
/// ```no_run
/// # use eddy_http::connect_udp::UdpTunnel;
/// # use eddy_http::quic::{ClientConfig, Endpoint};
/// # async fn run(tunnel: UdpTunnel, config: ClientConfig) -> Result<(), eddy_http::BoxError> {
/// let endpoint = Endpoint::builder().custom_socket(tunnel).build()?;
/// let connection = endpoint.connect_with(config, UdpTunnel::TARGET, "example.org")?.await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct UdpTunnel {
    pub(super) payloads: Payloads,
    /// For the socket: the batch being delivered, and how much of a blocked burst has been sent.
    pub(super) batch: Vec<u8>,
    pub(super) sent_of_burst: usize,
    connection: ClientConnection,
}

impl UdpTunnel {
    /// Opens the tunnel that a [`request`] asks for, on a connection of its own. That gets the
    /// connector's [paths](Connector::paths) and, unless it has one, a keep-alive.
    ///
    /// # Errors
    ///
    /// If the proxy cannot be reached, does not offer tunnels, or refuses.
    pub async fn connect(connector: &Connector, request: Request<()>) -> Result<Self, TunnelError> {
        let mut connector = connector.clone();
        connector.http.datagrams = true;
        Self::open(&connector.connect_for_tunnel(request.uri()).await?, request).await
    }

    /// Opens one more tunnel on a connection, such as [another tunnel's](Self::connection). Unless
    /// its [`Config`](crate::Config) has `datagrams`, payloads travel reliably on the request's stream.
    pub async fn open(
        connection: &ClientConnection,
        request: Request<()>,
    ) -> Result<Self, TunnelError> {
        let (mut head, ()) = request.into_parts();
        head.headers.extend([CAPSULE_PROTOCOL]);
        let opened = connection.open_tunnel(&mut head, ConnectProtocol::CONNECT_UDP, |_, _| Ok(()));
        let (payloads, connection) = (Payloads::new(opened.await?.0), connection.clone());
        Ok(Self { payloads, batch: Vec::new(), sent_of_burst: 0, connection })
    }

    fn tunnel(&self) -> &Tunnel {
        &self.payloads.tunnel
    }

    /// Sends a payload to the target, once there is room in the queue. Cancel-safe.
    ///
    /// # Errors
    ///
    /// If it is too large, or if the tunnel has ended.
    pub async fn send(&self, payload: &[u8]) -> Result<(), SendDatagramError> {
        let (tunnel, id) = (self.tunnel(), self.tunnel().id());
        let sent = tunnel.next(&tunnel.signals.datagram_space, |it, quic| {
            SendDatagramError::unless_blocked(it.send_udp(quic, id, payload), it, id)
        });
        sent.await?
    }

    /// The target's next payload. If they are not read in time, the oldest are dropped. Cancel-safe.
    ///
    /// # Errors
    ///
    /// Once the tunnel has ended. Eddy's proxy aborts it with `H3_CONNECT_ERROR` when it learns that the
    /// target's port is closed.
    pub async fn recv(&self) -> Result<Bytes, TunnelEnd> {
        let (tunnel, handle) = (self.tunnel(), &self.tunnel().stream.handle);
        tunnel
            .next(&tunnel.signals.datagram, |it, quic| it.recv_udp(quic, handle.now(), tunnel.id()))
            .await
    }

    /// Waits until the tunnel has ended, and says why. The future does not borrow the tunnel, and so
    /// can outlast its move to an endpoint.
    pub fn closed(&self) -> impl Future<Output = TunnelEnd> + Send + use<> {
        self.tunnel().closed()
    }

    /// The connection to the proxy, for more tunnels, and for its paths and statistics.
    pub fn connection(&self) -> &ClientConnection {
        &self.connection
    }
}
