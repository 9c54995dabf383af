//! WebTransport, from Eddy and from the `wtransport` crate, with the settings of the QUIC underneath.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::connect;
use bytes::Bytes;
use eddy_http::webtransport::{Session, Upgrade};
use eddy_http::{ClientConnection, Config, Server};
use eddy_quic::{Endpoint, RecvStream, SendStream};
use tokio::sync::{Mutex, mpsc};
use wtransport::endpoint::endpoint_side;

use super::asynchronous::AsyncStack;
use super::eddy::{Eddy, Offer};
use super::exchange::Version;
use super::quinn;
use crate::data::Sink;
use crate::setup::Setup;

/// The calls for datagrams, beside those for streams.
pub(super) trait DatagramStack: AsyncStack {
    /// Waits for room in the queue.
    async fn send_datagram(connection: &Self::Connection, payload: &Bytes) -> Result<()>;
    async fn read_datagram(connection: &Self::Connection) -> Result<Bytes>;
}

#[derive(Clone, Copy)]
pub(super) struct EddyWebTransport;

/// An endpoint, and on a server the sessions that its router has accepted.
pub(super) struct EddyEndpoint(Endpoint, Option<Mutex<mpsc::UnboundedReceiver<Session>>>);

impl AsyncStack for EddyWebTransport {
    type Endpoint = EddyEndpoint;
    type Connection = Session;
    type Sender = SendStream;
    type Receiver = RecvStream;

    fn server(self, setup: &Setup) -> Result<(EddyEndpoint, SocketAddr)> {
        let ((endpoint, address), (sender, sessions)) =
            (Eddy(Offer::Default).server(setup)?, mpsc::unbounded_channel());
        let accept =
            async move |upgrade: Upgrade| upgrade.on_upgrade(async move |it| sender.send(it));
        let server = Server::new(endpoint.clone()).webtransport(true);
        tokio::spawn(server.serve(Router::new().route("/", connect(accept))));
        Ok((EddyEndpoint(endpoint, Some(Mutex::new(sessions))), address))
    }

    fn client(self, setup: &Setup) -> Result<EddyEndpoint> {
        Ok(EddyEndpoint(Eddy(Offer::Default).client(setup)?, None))
    }

    async fn accept(endpoint: &EddyEndpoint) -> Result<Session> {
        endpoint
            .1
            .as_ref()
            .context("no server")?
            .lock()
            .await
            .recv()
            .await
            .context("the server has ended")
    }

    async fn connect(endpoint: &EddyEndpoint, server: SocketAddr) -> Result<Session> {
        let mut config = Config::default();
        config.webtransport = true;
        let connection = ClientConnection::new(Eddy::connect(&endpoint.0, server).await?, &config);
        Ok(Session::open(&connection, http::Request::get(format!("https://{server}/")).body(())?)
            .await?)
    }

    async fn close(endpoint: &EddyEndpoint) {
        Eddy::close(&endpoint.0).await;
    }

    fn version(session: &Session) -> Result<Version> {
        Eddy::version(session.quic())
    }

    async fn open_stream(session: &Session) -> Result<(SendStream, RecvStream)> {
        Ok(session.open_bi().await?)
    }

    async fn accept_stream(session: &Session) -> Result<Option<(SendStream, RecvStream)>> {
        Ok(session.accept_bi().await.ok())
    }

    async fn send(stream: SendStream, chunks: Vec<Bytes>) -> Result<()> {
        Eddy::send(stream, chunks).await
    }

    async fn receive<S: Sink>(stream: RecvStream) -> Result<S> {
        Eddy::receive(stream).await
    }
}

impl DatagramStack for EddyWebTransport {
    async fn send_datagram(session: &Session, payload: &Bytes) -> Result<()> {
        Ok(session.send_datagram(payload.clone()).await?)
    }

    async fn read_datagram(session: &Session) -> Result<Bytes> {
        Ok(session.read_datagram().await?)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Wtransport {
    /// Whether the server asks for fewer ACKs.
    pub ack_frequency: bool,
}

pub(super) enum WtransportEndpoint {
    Server(wtransport::Endpoint<endpoint_side::Server>),
    Client(wtransport::Endpoint<endpoint_side::Client>),
}

pub fn wtransport_server(
    setup: &Setup,
    ack_frequency: bool,
) -> Result<wtransport::Endpoint<endpoint_side::Server>> {
    let mut quic = quinn::server_config(setup)?;
    if ack_frequency {
        quic.transport_config(quinn::with_ack_frequency(setup)?);
    }
    let config = wtransport::ServerConfig::builder().with_bind_socket(setup.udp_socket()?);
    Ok(wtransport::Endpoint::server(config.build_with_quic_config(quic))?)
}

pub fn wtransport_client(setup: &Setup) -> Result<wtransport::Endpoint<endpoint_side::Client>> {
    let config = wtransport::ClientConfig::builder().with_bind_socket(setup.udp_socket()?);
    Ok(wtransport::Endpoint::client(config.build_with_quic_config(quinn::client_config(setup)?))?)
}

/// Its own calls copy all data. These use quinn's streams underneath, which is its fastest way.
impl AsyncStack for Wtransport {
    type Endpoint = WtransportEndpoint;
    type Connection = Arc<wtransport::Connection>;
    type Sender = wtransport::SendStream;
    type Receiver = wtransport::RecvStream;

    fn server(self, setup: &Setup) -> Result<(WtransportEndpoint, SocketAddr)> {
        let endpoint = wtransport_server(setup, self.ack_frequency)?;
        let address = endpoint.local_addr()?;
        Ok((WtransportEndpoint::Server(endpoint), address))
    }

    fn client(self, setup: &Setup) -> Result<WtransportEndpoint> {
        wtransport_client(setup).map(WtransportEndpoint::Client)
    }

    async fn accept(endpoint: &WtransportEndpoint) -> Result<Self::Connection> {
        let WtransportEndpoint::Server(endpoint) = endpoint else { anyhow::bail!("no server") };
        Ok(Arc::new(endpoint.accept().await.await?.accept().await?))
    }

    async fn connect(
        endpoint: &WtransportEndpoint,
        server: SocketAddr,
    ) -> Result<Self::Connection> {
        let WtransportEndpoint::Client(endpoint) = endpoint else { anyhow::bail!("no client") };
        Ok(Arc::new(endpoint.connect(format!("https://{server}/")).await?))
    }

    async fn close(endpoint: &WtransportEndpoint) {
        if let WtransportEndpoint::Client(endpoint) = endpoint {
            endpoint.close(0u32.into(), b"");
            endpoint.wait_idle().await;
        }
    }

    fn version(_: &Self::Connection) -> Result<Version> {
        Ok(Version::V1)
    }

    async fn open_stream(connection: &Self::Connection) -> Result<(Self::Sender, Self::Receiver)> {
        Ok(connection.open_bi().await?.await?)
    }

    async fn accept_stream(
        connection: &Self::Connection,
    ) -> Result<Option<(Self::Sender, Self::Receiver)>> {
        Ok(connection.accept_bi().await.ok())
    }

    async fn send(mut stream: Self::Sender, mut chunks: Vec<Bytes>) -> Result<()> {
        stream.quic_stream_mut().write_all_chunks(&mut chunks).await?;
        Ok(stream.quic_stream_mut().finish()?)
    }

    async fn receive<S: Sink>(mut stream: Self::Receiver) -> Result<S> {
        quinn::receive(stream.quic_stream_mut()).await
    }
}

impl DatagramStack for Wtransport {
    /// Its own call never waits, and drops older datagrams instead. So quinn's takes the one that
    /// finds the queue full.
    async fn send_datagram(connection: &Self::Connection, payload: &Bytes) -> Result<()> {
        let quic = connection.quic_connection();
        if quic.datagram_send_buffer_space() > payload.len() {
            return Ok(connection.send_datagram(payload)?);
        }
        let quarter_id = u8::try_from(connection.session_id().into_u64() / 4)?;
        Ok(quic.send_datagram_wait([&[quarter_id], &payload[..]].concat().into()).await?)
    }

    async fn read_datagram(connection: &Self::Connection) -> Result<Bytes> {
        Ok(connection.receive_datagram().await?.payload())
    }
}
