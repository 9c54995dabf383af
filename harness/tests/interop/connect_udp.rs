//! CONNECT-UDP against the `h3` crate on quinn in both roles, and the example between curl and nginx.
//!
//! `h3` has extended CONNECT and the settings. The tests add the two integers before each payload.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use bytes::Bytes;
use eddy_http::connect_udp::{self, DEFAULT_PATH, UdpProxy, UdpTunnel};
use eddy_http::{Connector, Server, TunnelEnd};
use h3::ext::Protocol;
use harness::credentials::SERVER_NAME;
use harness::data::Hasher;
use harness::programs::{self, Process, free_port, peer};
use harness::setup::{LOOPBACK, Purpose, Setup, TIME_LIMIT};
use harness::stacks::{Offer, eddy, quinn};
use http::{Request, Response};
use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::fixture::{Fixture, Work};

fn run(test: impl AsyncFnOnce(&Setup) -> Result<()>) -> Result<()> {
    let fixture = Fixture::new(Work::Lossy)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { timeout(TIME_LIMIT, test(&fixture.setup(Purpose::Http3))).await? })
}

#[test]
fn h3_reaches_a_target_through_eddys_proxy() -> Result<()> {
    run(async |setup| {
        let target = UdpSocket::bind(LOOPBACK).await?;
        let port = target.local_addr()?.port();
        let proxy = UdpProxy::default().allow("127.0.0.1/32".parse()?, port..=port);
        let server = Server::builder(eddy::server_config(setup)?).bind(LOOPBACK).build()?;
        let address = server.local_addr()?;
        tokio::spawn(
            server.connect_udp(true).serve(axum::Router::new().route_service(DEFAULT_PATH, proxy)),
        );

        let quic = quinn::endpoint(None)?
            .connect_with(quinn::client_config(setup)?, address, SERVER_NAME)?
            .await?;
        let mut builder = h3::client::builder();
        let builder = builder.enable_datagram(true).enable_extended_connect(true);
        let (_driver, mut client) =
            builder.build::<_, _, Bytes>(h3_quinn::Connection::new(quic.clone())).await?;
        let request =
            Request::connect(format!("https://{address}/.well-known/masque/udp/127.0.0.1/{port}/"));
        let mut stream =
            client.send_request(request.extension(Protocol::CONNECT_UDP).body(())?).await?;
        let response = stream.recv_response().await?;
        assert_eq!(
            (response.status().as_u16(), response.headers()["capsule-protocol"].to_str()?),
            (200, "?1")
        );

        let mut buffer = [0; 16];
        quic.send_datagram(Bytes::from("\0\0datagram"))?;
        let (len, relay) = target.recv_from(&mut buffer).await?;
        assert_eq!(&buffer[..len], b"datagram");
        stream.send_data(Bytes::from("\0\x08\0capsule")).await?;
        let len = target.recv(&mut buffer).await?;
        assert_eq!(&buffer[..len], b"capsule");
        target.send_to(b"answer", relay).await?;
        assert_eq!(quic.read_datagram().await?, "\0\0answer");
        stream.finish().await?;
        assert!(stream.recv_data().await?.is_none());
        Ok(())
    })
}

#[test]
fn eddy_opens_a_tunnel_at_a_proxy_on_h3() -> Result<()> {
    run(async |setup| {
        let endpoint = quinn::endpoint(Some(quinn::server_config(setup)?))?;
        let request = connect_udp::request(
            &format!("https://{}", endpoint.local_addr()?),
            "2001:db8::1",
            53,
        )?;
        let connector = Connector::new(eddy::client_config(setup, Offer::Default)?);
        let tunnel = tokio::spawn(async move { UdpTunnel::connect(&connector, request).await });

        let quic = endpoint.accept().await.context("no client")?.await?;
        let mut builder = h3::server::builder();
        let builder = builder.enable_datagram(true).enable_extended_connect(true);
        let mut server = builder.build::<_, Bytes>(h3_quinn::Connection::new(quic.clone())).await?;
        let (request, mut stream) =
            server.accept().await?.context("no request")?.resolve_request().await?;
        assert_eq!(request.extensions().get(), Some(&Protocol::CONNECT_UDP));
        assert_eq!(request.uri().path(), "/.well-known/masque/udp/2001%3Adb8%3A%3A1/53/");
        stream.send_response(Response::new(())).await?;

        let tunnel = tunnel.await??;
        tunnel.send(b"query").await?;
        assert_eq!(quic.read_datagram().await?, "\0\0query");
        quic.send_datagram(Bytes::from("\0\0answer"))?;
        assert_eq!(tunnel.recv().await?, "answer");
        stream.finish().await?;
        assert!(matches!(tunnel.recv().await, Err(TunnelEnd::PeerClosed { .. })));
        Ok(())
    })
}

#[test]
fn the_example_carries_curls_http3_to_nginx() -> Result<()> {
    let (fixture, port) = (Fixture::new(Work::Bulk)?, free_port()?.to_string());
    let server = format!("listen 127.0.0.1:{port} quic; root {:?};", fixture.site()?);
    let _nginx = programs::nginx(&fixture.path(""), &fixture.credentials, &server)?;
    let example = |arguments: &[&str]| {
        Process::start(Command::new(env!("CARGO_BIN_EXE_udp_tunnel")).args(arguments))
    };

    let mut proxy = example(&["proxy", "127.0.0.1:0", "127.0.0.1/32", &port])?;
    let banner = proxy.line(|line| line.starts_with("https://"))?;
    let (url, fingerprint) =
        banner.split_once(" has the fingerprint ").context("no fingerprint")?;
    let mut forwarder = example(&["forward", "127.0.0.1:0", url, "127.0.0.1", &port, fingerprint])?;
    let local: SocketAddr = forwarder
        .line(|line| line.starts_with("Forwarding"))?
        .replace("Forwarding ", "")
        .parse()?;

    let mut curl = Command::new(peer("curl")?);
    curl.args([
        "--disable",
        "--noproxy",
        "*",
        "--http3-only",
        "-fsS",
        &format!("https://{local}/file-0"),
    ]);
    curl.arg("--cacert").arg(&fixture.credentials.cert).arg("-o").arg(fixture.path("out"));
    Process::start(&mut curl)?.wait(TIME_LIMIT)?;
    assert_eq!(Hasher::of(&fs::read(fixture.path("out"))?), Hasher::of(&fixture.files[0].1));
    Ok(())
}
