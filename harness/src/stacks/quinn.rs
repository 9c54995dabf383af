//! quinn: its settings and its asynchronous API.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use quinn::congestion::{BbrConfig, CubicConfig};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    AckFrequencyConfig, ClientConfig, Connection, ConnectionError, Endpoint, EndpointConfig,
    RecvStream, SendStream, ServerConfig, TokioRuntime, TransportConfig,
};

use super::asynchronous::AsyncStack;
use super::exchange::Version;
use crate::credentials::SERVER_NAME;
use crate::data::Sink;
use crate::setup::{
    CONNECTION_WINDOW, DATAGRAM, NETWORK_WINDOW, Purpose, STREAM_WINDOW, Setup, udp_socket,
};

pub(super) const ACK_THRESHOLD: u32 = 64;

pub fn server_config(setup: &Setup) -> Result<ServerConfig> {
    let tls = QuicServerConfig::try_from(setup.rustls_server()?)?;
    let mut config = ServerConfig::with_crypto(Arc::new(tls));
    config.transport_config(transport(setup)?);
    Ok(config)
}

pub fn client_config(setup: &Setup) -> Result<ClientConfig> {
    let tls = QuicClientConfig::try_from(setup.rustls_client()?)?;
    let mut config = ClientConfig::new(Arc::new(tls));
    config.transport_config(transport(setup)?);
    Ok(config)
}

fn transport(setup: &Setup) -> Result<Arc<TransportConfig>> {
    let mut config = TransportConfig::default();
    config.max_idle_timeout(Some(setup.idle_timeout().try_into()?));
    if setup.is_benchmark() {
        config.initial_mtu(DATAGRAM as u16).min_mtu(DATAGRAM as u16).mtu_discovery_config(None);
        config.stream_receive_window(STREAM_WINDOW.into()).receive_window(CONNECTION_WINDOW.into());
    }
    if setup.purpose == Purpose::Pipe {
        // quinn does not pace a window of more than 32 bits.
        let mut cubic = CubicConfig::default();
        cubic.initial_window(1 << 33);
        config.congestion_controller_factory(Arc::new(cubic));
    }
    if setup.is_network() {
        config.stream_receive_window(NETWORK_WINDOW.into()).send_window(NETWORK_WINDOW.into());
        config.congestion_controller_factory(Arc::new(BbrConfig::default()));
    }
    Ok(Arc::new(config))
}

/// Asks the peer for an ACK only after so many packets. quinn leaves the extension off by default.
pub fn with_ack_frequency(setup: &Setup) -> Result<Arc<TransportConfig>> {
    let mut frequency = AckFrequencyConfig::default();
    frequency.ack_eliciting_threshold(ACK_THRESHOLD.into());
    let mut config = Arc::into_inner(transport(setup)?).context("it is shared")?;
    config.ack_frequency_config(Some(frequency));
    Ok(Arc::new(config))
}

pub fn endpoint(server: Option<ServerConfig>) -> Result<Endpoint> {
    endpoint_on(udp_socket()?, server)
}

fn endpoint_on(socket: UdpSocket, server: Option<ServerConfig>) -> Result<Endpoint> {
    let mut config = EndpointConfig::default();
    config.supported_versions(vec![1]);
    Ok(Endpoint::new(config, server, socket, Arc::new(TokioRuntime))?)
}

#[derive(Clone, Copy)]
pub(super) struct Quinn {
    /// Whether the server asks for fewer ACKs.
    pub ack_frequency: bool,
}

impl AsyncStack for Quinn {
    type Endpoint = Endpoint;
    type Connection = Connection;
    type Sender = SendStream;
    type Receiver = RecvStream;

    fn server(self, setup: &Setup) -> Result<(Endpoint, SocketAddr)> {
        let mut config = server_config(setup)?;
        if self.ack_frequency {
            config.transport_config(with_ack_frequency(setup)?);
        }
        let endpoint = endpoint_on(setup.udp_socket()?, Some(config))?;
        let address = endpoint.local_addr()?;
        Ok((endpoint, address))
    }

    fn client(self, setup: &Setup) -> Result<Endpoint> {
        let mut endpoint = endpoint_on(setup.udp_socket()?, None)?;
        endpoint.set_default_client_config(client_config(setup)?);
        Ok(endpoint)
    }

    async fn accept(endpoint: &Endpoint) -> Result<Connection> {
        Ok(endpoint.accept().await.context("the endpoint is closed")?.await?)
    }

    async fn connect(endpoint: &Endpoint, server: SocketAddr) -> Result<Connection> {
        Ok(endpoint.connect(server, SERVER_NAME)?.await?)
    }

    async fn close(endpoint: &Endpoint) {
        endpoint.close(0u32.into(), b"");
        endpoint.wait_idle().await;
    }

    /// The endpoint supports nothing else.
    fn version(_: &Connection) -> Result<Version> {
        Ok(Version::V1)
    }

    async fn open_stream(connection: &Connection) -> Result<(SendStream, RecvStream)> {
        Ok(connection.open_bi().await?)
    }

    async fn accept_stream(connection: &Connection) -> Result<Option<(SendStream, RecvStream)>> {
        match connection.accept_bi().await {
            Err(ConnectionError::ApplicationClosed(_) | ConnectionError::TimedOut) => Ok(None),
            stream => Ok(Some(stream?)),
        }
    }

    async fn send(mut stream: SendStream, mut chunks: Vec<Bytes>) -> Result<()> {
        stream.write_all_chunks(&mut chunks).await?;
        Ok(stream.finish()?)
    }

    async fn receive<S: Sink>(mut stream: RecvStream) -> Result<S> {
        receive(&mut stream).await
    }
}

pub(super) async fn receive<S: Sink>(stream: &mut RecvStream) -> Result<S> {
    let mut sink = S::default();
    let mut chunks = [const { Bytes::new() }; 64];
    while let Some(count) = stream.read_chunks(&mut chunks).await? {
        chunks[..count].iter().for_each(|chunk| sink.put(chunk));
    }
    sink.end();
    Ok(sink)
}
