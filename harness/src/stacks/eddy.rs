//! Eddy: its settings and its asynchronous API.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use eddy_core::congestion::Algorithm;
use eddy_quic::{
    ClientConfig, Connection, ConnectionError, Endpoint, EndpointBuilder, RecvStream, SendStream,
    ServerConfig, TransportConfig, Window,
};

use super::asynchronous::AsyncStack;
use super::exchange::Version;
use crate::credentials::SERVER_NAME;
use crate::data::Sink;
use crate::setup::{CONNECTION_WINDOW, DATAGRAM, LOOPBACK, Purpose, STREAM_WINDOW, Setup};

/// Which versions an Eddy client offers. The server accepts all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    /// A v1 first flight that offers VReverso.
    Default,
    OnlyV1,
    /// A VReverso first flight.
    ReversoFirst,
}

pub fn server_config(setup: &Setup) -> Result<ServerConfig> {
    let mut config = ServerConfig::new(setup.rustls_server()?);
    config.transport = transport(setup);
    Ok(config)
}

pub fn client_config(setup: &Setup, offer: Offer) -> Result<ClientConfig> {
    let mut config = ClientConfig::new(setup.rustls_client()?);
    config.transport = transport(setup);
    match offer {
        Offer::Default => {}
        Offer::OnlyV1 => config.versions = vec![eddy_quic::Version::V1],
        Offer::ReversoFirst => config.first_version = eddy_quic::Version::Reverso,
    }
    Ok(config)
}

pub fn version(version: eddy_quic::Version) -> Result<Version> {
    match version {
        eddy_quic::Version::V1 => Ok(Version::V1),
        eddy_quic::Version::Reverso => Ok(Version::Reverso),
        other => bail!("{other} was negotiated"),
    }
}

fn transport(setup: &Setup) -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config.idle_timeout = Some(setup.idle_timeout());
    config.max_bidi_streams = setup.max_streams();
    if setup.is_benchmark() {
        config.max_udp_payload = DATAGRAM as u16;
        config.mtu_discovery = false;
        config.stream_window = Window::fixed(STREAM_WINDOW.into());
        config.connection_window = Window::fixed(CONNECTION_WINDOW.into());
    }
    if setup.is_in_memory() {
        config.pacing = false;
        // As the peers have. The default controller relies on pacing.
        config.congestion = Arc::new(Algorithm::Cubic);
        // One ACK for each batch, as the peers have.
        config.ack_frequency = false;
    }
    if let Purpose::Ablation { speculate, .. } = setup.purpose {
        config.speculate = speculate;
    }
    Arc::new(config)
}

fn endpoint(setup: &Setup) -> EndpointBuilder {
    let batched = !matches!(setup.purpose, Purpose::Ablation { batched: false, .. });
    Endpoint::builder().bind(LOOPBACK).gso(batched).batched_receive(batched)
}

#[derive(Clone, Copy)]
pub(super) struct Eddy(pub Offer);

impl AsyncStack for Eddy {
    type Endpoint = Endpoint;
    type Connection = Connection;
    type Sender = SendStream;
    type Receiver = RecvStream;

    fn server(self, setup: &Setup) -> Result<(Endpoint, SocketAddr)> {
        let endpoint = endpoint(setup).server_config(server_config(setup)?).build()?;
        let address = endpoint.local_addr()?;
        Ok((endpoint, address))
    }

    fn client(self, setup: &Setup) -> Result<Endpoint> {
        let endpoint = endpoint(setup).build()?;
        endpoint.set_default_client_config(client_config(setup, self.0)?);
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

    fn version(connection: &Connection) -> Result<Version> {
        version(connection.version())
    }

    async fn open_stream(connection: &Connection) -> Result<(SendStream, RecvStream)> {
        Ok(connection.open_bi().await?)
    }

    async fn accept_stream(connection: &Connection) -> Result<Option<(SendStream, RecvStream)>> {
        match connection.accept_bi().await {
            Err(ConnectionError::PeerApplication { .. } | ConnectionError::TimedOut) => Ok(None),
            stream => Ok(Some(stream?)),
        }
    }

    async fn send(mut stream: SendStream, mut chunks: Vec<Bytes>) -> Result<()> {
        stream.write_all_chunks(&mut chunks).await?;
        Ok(stream.finish()?)
    }

    async fn receive<S: Sink>(mut stream: RecvStream) -> Result<S> {
        let mut sink = S::default();
        while let Some(chunk) = stream.read_chunk(usize::MAX).await? {
            sink.put(&chunk);
        }
        sink.end();
        Ok(sink)
    }
}
