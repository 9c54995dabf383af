//! The `h3` crate on Eddy, and Eddy on smol and in memory.

use std::convert::Infallible;
use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes};
use eddy_http::{ALPN, ClientConnection, Server};
use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{
    ClientConfig, Connection, ConnectionError, Endpoint, EndpointBuilder, ServerConfig,
};
use harness::adapters::smol::Smol;
use harness::adapters::{h3 as adapter, memory};
use harness::setup::LOOPBACK;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use smol::future::try_zip;

const URL: &str = "https://localhost/";
/// The last exceeds the first windows.
const SIZES: [usize; 3] = [0, 1000, 5_000_000];

fn content(len: usize) -> Bytes {
    (0..len).map(|i| (i % 251) as u8).collect()
}

fn configs() -> Result<(ClientConfig, ServerConfig)> {
    let identity = Identity::self_signed(&["localhost"])?;
    let trust = Trust::Certificates(identity.certificates().to_vec());
    Ok((
        ClientConfig::new(tls::client(trust, ALPN)?),
        ServerConfig::new(tls::server(&identity, ALPN)?),
    ))
}

async fn connect([near, far]: [EndpointBuilder; 2]) -> Result<(Connection, Connection)> {
    let (client, server) = configs()?;
    let (near, far) = (near.build()?, far.server_config(server).build()?);
    let connecting = near.connect_with(client, far.local_addr()?, "localhost")?;
    let accepted = async { Ok(far.accept().await.context("no client")?.await?) };
    try_zip(async { Ok(connecting.await?) }, accepted).await
}

fn on_loopback() -> [EndpointBuilder; 2] {
    [(); 2].map(|()| Endpoint::builder().bind(LOOPBACK))
}

fn in_memory() -> [EndpointBuilder; 2] {
    let [first, second] = [1, 2].map(|host| SocketAddr::from(([192, 0, 2, host], 443)));
    memory::pair(first, second).map(|socket| Endpoint::builder().custom_socket(socket))
}

/// Echoes each request's content until the client closes.
async fn h3_server(quic: Connection) -> Result<()> {
    let mut server =
        h3::server::Connection::<_, Bytes>::new(adapter::Connection::new(quic)).await?;
    loop {
        let request = match server.accept().await {
            Err(error) if error.is_h3_no_error() => return Ok(()),
            request => request?.context("the client sent GOAWAY")?,
        };
        let (mut stream, mut received) = (request.resolve_request().await?.1, Vec::new());
        while let Some(data) = stream.recv_data().await? {
            received.put(data);
        }
        stream.send_response(Response::new(())).await?;
        stream.send_data(received.into()).await?;
        stream.finish().await?;
    }
}

/// Checks that the server echoes content of each size.
async fn h3_client(quic: Connection) -> Result<()> {
    let (mut driver, mut sender) = h3::client::new(adapter::Connection::new(quic.clone())).await?;
    let requests = async {
        for size in SIZES {
            let (mut send, mut recv) =
                sender.send_request(Request::post(URL).body(())?).await?.split();
            let upload = async {
                send.send_data(content(size)).await?;
                send.finish().await
            };
            let download = async {
                let (status, mut echo) = (recv.recv_response().await?.status(), Vec::new());
                while let Some(data) = recv.recv_data().await? {
                    echo.put(data);
                }
                Ok(status == 200 && echo == content(size))
            };
            assert!(try_zip(upload, download).await?.1, "a wrong echo of {size} bytes");
        }
        Ok(())
    };
    let outcome = smol::future::or(requests, async { Err(driver.wait_idle().await.into()) }).await;
    quic.close(0x100u32.into(), b"");
    outcome
}

async fn h3_at_both_ends(endpoints: [EndpointBuilder; 2]) -> Result<()> {
    let (client, server) = connect(endpoints).await?;
    try_zip(h3_client(client), h3_server(server)).await.map(drop)
}

#[tokio::test]
async fn h3_runs_on_eddy() -> Result<()> {
    h3_at_both_ends(on_loopback()).await?;
    h3_at_both_ends(in_memory()).await
}

#[test]
fn h3_runs_on_eddy_on_smol() -> Result<()> {
    for endpoints in [on_loopback(), in_memory()] {
        smol::block_on(h3_at_both_ends(endpoints.map(|builder| builder.runtime(Smol))))?;
    }
    Ok(())
}

#[tokio::test]
async fn the_client_of_h3_talks_to_eddy_http() -> Result<()> {
    let ((client, server), [near, far]) = (configs()?, on_loopback());
    let (near, far) = (near.build()?, far.server_config(server).build()?);
    let connecting = near.connect_with(client, far.local_addr()?, "localhost")?;
    let echo = async |request: axum::extract::Request| Ok::<_, Infallible>(request.into_body());
    tokio::spawn(Server::new(far).serve(axum::Router::new().fallback(echo)));
    h3_client(connecting.await?).await
}

#[tokio::test]
async fn eddy_http_talks_to_the_server_of_h3() -> Result<()> {
    let (client, server) = connect(on_loopback()).await?;
    let requests = async {
        let client = ClientConnection::new(client, &Default::default());
        for size in SIZES {
            let echo = client.send(Request::post(URL).body(Full::new(content(size)))?).await?;
            assert!(echo.into_body().collect().await?.to_bytes() == content(size));
        }
        Ok(())
    };
    try_zip(requests, h3_server(server)).await.map(drop)
}

#[test]
fn on_smol_timers_run_and_icmp_is_read() -> Result<()> {
    let (silent, closed) = (UdpSocket::bind(LOOPBACK)?, UdpSocket::bind(LOOPBACK)?);
    // Its port stays taken, but the kernel answers everybody else with Port Unreachable.
    closed.connect(closed.local_addr()?)?;
    let (mut config, _) = configs()?;
    std::sync::Arc::make_mut(&mut config.transport).handshake_timeout =
        std::time::Duration::from_secs(1);
    let endpoint = Endpoint::builder().bind(LOOPBACK).runtime(Smol).build()?;
    let error = |to: &UdpSocket| {
        anyhow::Ok(
            smol::block_on(endpoint.connect_with(config.clone(), to.local_addr()?, "localhost")?)
                .err(),
        )
    };
    assert_eq!(error(&silent)?, Some(ConnectionError::HandshakeTimedOut));
    assert!(matches!(error(&closed)?, Some(ConnectionError::Unreachable(_))));
    Ok(())
}
