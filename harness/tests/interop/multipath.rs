//! Multipath QUIC with noq: two paths in both roles, and one of them closed midway.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use eddy_quic::Side::{self, Client, Server};
use eddy_quic::multipath::{PathEvent, PathState, PathStatus, Policy};
use harness::credentials::{Credentials, SERVER_NAME};
use harness::data::{Hasher, seeded};
use harness::setup::{LOOPBACK, Purpose, Setup, TIME_LIMIT, udp_socket};
use noq::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use tokio::time::{sleep, timeout};

const SIZE: usize = 6_000_000;
const SECOND_ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::new(127, 0, 0, 2), 0);

/// The two ends of a connection with two open paths.
struct Pair {
    eddy: eddy_quic::Connection,
    noq: noq::Connection,
}

fn eddy_endpoint(setup: &Setup) -> Result<eddy_quic::Endpoint> {
    // Loopback paths are alike, and this puts data on both.
    let mut transport = eddy_quic::TransportConfig::default();
    transport.multipath.scheduler = Arc::new(Policy::RoundRobin);
    let mut server = eddy_quic::ServerConfig::new(setup.rustls_server()?);
    let mut client = eddy_quic::ClientConfig::new(setup.rustls_client()?);
    server.transport = Arc::new(transport);
    client.transport = server.transport.clone();
    let builder = eddy_quic::Endpoint::builder().bind(LOOPBACK).bind(SECOND_ADDRESS.into());
    let endpoint = builder.server_config(server).build()?;
    endpoint.set_default_client_config(client);
    Ok(endpoint)
}

fn noq_endpoint(setup: &Setup) -> Result<noq::Endpoint> {
    let mut transport = noq::TransportConfig::default();
    transport.max_concurrent_multipath_paths(3);
    let transport = Arc::new(transport);
    let tls = QuicServerConfig::try_from(setup.rustls_server()?)?;
    let mut server = noq::ServerConfig::with_crypto(Arc::new(tls));
    server.transport_config(transport.clone());
    let tls = QuicClientConfig::try_from(setup.rustls_client()?)?;
    let mut client = noq::ClientConfig::new(Arc::new(tls));
    client.transport_config(transport);
    let (config, runtime) = (noq::EndpointConfig::default(), Arc::new(noq::TokioRuntime));
    let endpoint = noq::Endpoint::new(config, Some(server), udp_socket()?, runtime)?;
    endpoint.set_default_client_config(client);
    Ok(endpoint)
}

impl Pair {
    async fn connect(eddy_is: Side) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let credentials = Credentials::generate(folder.path())?;
        let setup = Setup { credentials, purpose: Purpose::Streams };
        let (ours, theirs) = (eddy_endpoint(&setup)?, noq_endpoint(&setup)?);
        let (first, second) = (ours.local_addrs()[0], ours.local_addrs()[1]);
        let pair = if eddy_is == Client {
            let connecting = ours.connect(theirs.local_addr()?, SERVER_NAME)?;
            let noq = theirs.accept().await.context("closed")?.await?;
            let eddy = connecting.await?;
            eddy.open_path(second, theirs.local_addr()?, PathStatus::Available).await?;
            Self { eddy, noq }
        } else {
            let connecting = theirs.connect(first, SERVER_NAME)?;
            let eddy = ours.accept().await.context("closed")?.await?;
            let pair = Self { eddy, noq: connecting.await? };
            pair.noq_opens(second).await?;
            pair
        };
        while !matches!(pair.eddy.path_event().await?, PathEvent::Opened(_)) {}
        Ok(pair)
    }

    async fn noq_opens(&self, remote: SocketAddr) -> Result<()> {
        loop {
            let route = noq::FourTuple::from_remote(remote);
            match self.noq.open_path(route, noq::PathStatus::Available).await {
                Err(noq::PathError::RemoteCidsExhausted) => sleep(Duration::from_millis(5)).await,
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    fn noq_path(&self, index: u32) -> Result<noq::Path> {
        self.noq.path(index.into()).context("noq has no such path")
    }

    /// noq echoes a stream. `midway` is called when half of it has come back.
    async fn echo(&self, midway: impl FnOnce() -> Result<()>) -> Result<()> {
        let data = seeded(1, SIZE);
        let (mut send, mut recv) = self.eddy.open_bi().await?;
        let write = async {
            send.write_chunk(data.clone()).await?;
            anyhow::Ok(send.finish()?)
        };
        let reflect = async {
            let (mut send, mut recv) = self.noq.accept_bi().await?;
            while let Some(chunk) = recv.read_chunk(usize::MAX).await? {
                send.write_all(&chunk).await?;
            }
            Ok(send.finish()?)
        };
        let read = async {
            let first: Bytes = recv.read_contiguous(SIZE / 2).await?;
            midway()?;
            Ok([&first[..], &recv.read_to_end(SIZE).await?].concat())
        };
        let ((), (), echoed) = tokio::try_join!(write, reflect, read)?;
        assert_eq!(Hasher::of(&echoed), Hasher::of(&data));
        Ok(())
    }
}

/// noq sends on its first available path, so it is told to change over.
async fn both_paths_carry_data(eddy_is: Side) -> Result<()> {
    let pair = Pair::connect(eddy_is).await?;
    let first = pair.eddy.paths()[0].id;
    pair.echo(|| Ok(())).await?;
    pair.noq_path(0)?.set_status(noq::PathStatus::Backup)?;
    while pair.eddy.path_event().await? != PathEvent::PeerStatus(first, PathStatus::Backup) {}
    pair.echo(|| Ok(_ = pair.eddy.update_keys())).await?;
    for path in pair.eddy.paths() {
        assert!(path.bytes_sent.min(path.bytes_received) > SIZE as u64 / 10, "{path:?}");
    }
    assert!(pair.eddy.stats().key_updates > 0);
    Ok(())
}

async fn a_path_is_closed_midway(eddy_is: Side) -> Result<()> {
    for (eddy_closes, index) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
        let pair = Pair::connect(eddy_is).await?;
        let close = || match eddy_closes {
            true => Ok(pair.eddy.close_path(pair.eddy.paths()[index].id)?),
            false => Ok(pair.noq_path(index as u32)?.close()?),
        };
        pair.echo(close).await?;
        // Both ends forget the path, and allow another ID in its place.
        while pair.noq.stats().frame_rx.max_path_id == 0 {
            sleep(Duration::from_millis(10)).await;
        }
        pair.echo(|| Ok(())).await?;
        assert!(matches!(pair.eddy.paths()[index].state, PathState::Closed(_)));
        assert!(pair.noq.stats().frame_rx.path_abandon > 0);
    }
    Ok(())
}

#[tokio::test]
async fn eddy_to_noq() -> Result<()> {
    timeout(TIME_LIMIT, both_paths_carry_data(Client)).await?
}

#[tokio::test]
async fn noq_to_eddy() -> Result<()> {
    timeout(TIME_LIMIT, both_paths_carry_data(Server)).await?
}

#[tokio::test]
async fn eddy_to_noq_closing_a_path() -> Result<()> {
    timeout(TIME_LIMIT, a_path_is_closed_midway(Client)).await?
}

#[tokio::test]
async fn noq_to_eddy_closing_a_path() -> Result<()> {
    timeout(TIME_LIMIT, a_path_is_closed_midway(Server)).await?
}
