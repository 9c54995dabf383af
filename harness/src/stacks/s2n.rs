//! s2n-quic, with rustls, for the benchmark on loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use s2n_quic::client::Connect;
use s2n_quic::connection::{self, Handle, StreamAcceptor};
use s2n_quic::provider::io::tokio::{Builder, Provider};
use s2n_quic::provider::limits::Limits;
use s2n_quic::provider::tls::rustls as tls;
use s2n_quic::stream::{ReceiveStream, SendStream};
use s2n_quic::{Client, Server};
use tokio::sync::Mutex;

use super::asynchronous::AsyncStack;
use super::exchange::Version;
use crate::credentials::SERVER_NAME;
use crate::data::Sink;
use crate::setup::{CONNECTION_WINDOW, DATAGRAM, STREAM_WINDOW, Setup};

/// s2n-quic counts the headers of IPv4 and UDP in its MTU.
const MTU: u16 = DATAGRAM as u16 + 28;

fn io(setup: &Setup) -> Result<Provider> {
    let io = Builder::default().with_rx_socket(setup.udp_socket()?)?;
    Ok(io.with_max_mtu(MTU)?.with_initial_mtu(MTU)?.with_base_mtu(MTU)?.build()?)
}

fn limits() -> Result<Limits> {
    Ok(Limits::new()
        .with_data_window(CONNECTION_WINDOW.into())?
        .with_bidirectional_local_data_window(STREAM_WINDOW.into())?
        .with_bidirectional_remote_data_window(STREAM_WINDOW.into())?
        .with_max_send_buffer_size(STREAM_WINDOW)?)
}

pub(super) enum Endpoint {
    Server(Mutex<Server>),
    Client(Mutex<Client>),
}

#[derive(Clone)]
pub(super) struct Connection(Handle, Arc<Mutex<StreamAcceptor>>);

impl From<s2n_quic::Connection> for Connection {
    fn from(connection: s2n_quic::Connection) -> Self {
        let (handle, acceptor) = connection.split();
        Self(handle, Arc::new(acceptor.into()))
    }
}

#[derive(Clone, Copy)]
pub(super) struct S2n;

impl AsyncStack for S2n {
    type Endpoint = Endpoint;
    type Connection = Connection;
    type Sender = SendStream;
    type Receiver = ReceiveStream;

    fn server(self, setup: &Setup) -> Result<(Endpoint, SocketAddr)> {
        let builder = Server::builder().with_tls(tls::Server::from(setup.rustls_server()?))?;
        let server = builder.with_io(io(setup)?)?.with_limits(limits()?)?.start()?;
        let address = server.local_addr()?;
        Ok((Endpoint::Server(server.into()), address))
    }

    fn client(self, setup: &Setup) -> Result<Endpoint> {
        let builder = Client::builder().with_tls(tls::Client::from(setup.rustls_client()?))?;
        Ok(Endpoint::Client(builder.with_io(io(setup)?)?.with_limits(limits()?)?.start()?.into()))
    }

    async fn accept(endpoint: &Endpoint) -> Result<Connection> {
        let Endpoint::Server(server) = endpoint else { anyhow::bail!("not a server") };
        Ok(server.lock().await.accept().await.context("the endpoint is closed")?.into())
    }

    async fn connect(endpoint: &Endpoint, server: SocketAddr) -> Result<Connection> {
        let Endpoint::Client(client) = endpoint else { anyhow::bail!("not a client") };
        let connect = Connect::new(server).with_server_name(SERVER_NAME);
        Ok(client.lock().await.connect(connect).await?.into())
    }

    /// s2n-quic closes a connection only when its handles are dropped.
    async fn close(_: &Endpoint) {}

    fn version(_: &Connection) -> Result<Version> {
        Ok(Version::V1)
    }

    async fn open_stream(connection: &Connection) -> Result<(SendStream, ReceiveStream)> {
        let (receiver, sender) = connection.0.clone().open_bidirectional_stream().await?.split();
        Ok((sender, receiver))
    }

    async fn accept_stream(connection: &Connection) -> Result<Option<(SendStream, ReceiveStream)>> {
        match connection.1.lock().await.accept_bidirectional_stream().await {
            Err(connection::Error::IdleTimerExpired { .. }) => Ok(None),
            stream => Ok(stream?.map(|it| it.split()).map(|(receiver, sender)| (sender, receiver))),
        }
    }

    async fn send(mut stream: SendStream, mut chunks: Vec<Bytes>) -> Result<()> {
        stream.send_vectored(&mut chunks).await?;
        Ok(stream.finish()?)
    }

    async fn receive<S: Sink>(mut stream: ReceiveStream) -> Result<S> {
        let mut sink = S::default();
        let (mut chunks, mut is_open) = ([const { Bytes::new() }; 64], true);
        while is_open {
            let count;
            (count, is_open) = stream.receive_vectored(&mut chunks).await?;
            chunks[..count].iter_mut().for_each(|chunk| sink.put(&std::mem::take(chunk)));
        }
        sink.end();
        Ok(sink)
    }
}
