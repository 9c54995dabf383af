//! UDP, and QUIC, through Eddy's proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use eddy_http::connect_udp::{self, DEFAULT_PATH, SendDatagramError, UdpProxy, UdpTunnel};
use eddy_http::{ClientConnection, Config, Connector, Resolver, Server, TunnelEnd, TunnelError};
use eddy_quic::Endpoint;
use eddy_quic::multipath::PathStatus;
use tokio::net::UdpSocket;

use crate::setup::{Site, content, echo, post, run};

fn serve(proxy: UdpProxy) -> Site {
    let (site, app) = (Site::new(), axum::Router::new().route_service(DEFAULT_PATH, proxy));
    tokio::spawn(Server::new(site.endpoint.clone()).connect_udp(true).serve(app));
    site
}

fn allowing(target: SocketAddr) -> UdpProxy {
    UdpProxy::default().allow("127.0.0.1/32".parse().unwrap(), target.port()..=target.port())
}

async fn connect(
    proxy: &Site,
    connector: &Connector,
    host: &str,
    port: u16,
) -> Result<UdpTunnel, TunnelError> {
    UdpTunnel::connect(connector, connect_udp::request(&proxy.url(""), host, port)?).await
}

async fn echoing_target() -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok((len, sender)) = socket.recv_from(&mut buffer).await {
            socket.send_to(&buffer[..len], sender).await.unwrap();
        }
    });
    address
}

/// Payloads keep their bounds, though some travel together.
async fn check_echo(tunnel: &UdpTunnel, lengths: &[usize]) {
    let payload = |(index, &len): (usize, &usize)| Bytes::from(vec![index as u8; len]);
    let mut sent: Vec<_> = lengths.iter().enumerate().map(payload).collect();
    for payload in &sent {
        tunnel.send(payload).await.unwrap();
    }
    while !sent.is_empty() {
        let echoed = tunnel.recv().await.unwrap();
        sent.remove(sent.iter().position(|payload| *payload == echoed).unwrap());
    }
}

#[test]
fn payloads_of_any_size_up_to_1200_bytes_pass_even_the_narrowest_path() {
    run(async {
        let target = echoing_target().await;
        let proxy = serve(allowing(target));
        let mut connector = proxy.connector();
        Arc::make_mut(&mut connector.quic.transport).max_udp_payload = 1200;
        let first = connect(&proxy, &connector, "127.0.0.1", target.port()).await.unwrap();
        let request = connect_udp::request(&proxy.url(""), "localhost", target.port()).unwrap();
        let second = UdpTunnel::open(first.connection(), request).await.unwrap();
        let lengths = [0, 0, 1, 700, 700, 700, 300, 700, 1200, 1200, 0, 900];
        tokio::join!(check_echo(&first, &lengths), check_echo(&second, &lengths[3..]));
        assert_eq!(first.send(&[0; 1201]).await, Err(SendDatagramError::TooLarge(1200)));

        // quic-go begins with 1280 bytes, and never sends less than it began with.
        first.send(&[0xc0; 1280]).await.unwrap();
        assert_eq!(first.recv().await.unwrap().len(), 1280);
        check_echo(&first, &[1280]).await;
        assert_eq!(first.send(&[0; 1281]).await, Err(SendDatagramError::TooLarge(1280)));
    });
}

#[test]
fn a_client_without_datagrams_gets_capsules() {
    run(async {
        let target = echoing_target().await;
        let proxy = serve(allowing(target));
        let request = connect_udp::request(&proxy.url(""), "127.0.0.1", target.port()).unwrap();
        let tunnel = UdpTunnel::open(&proxy.client().await, request).await.unwrap();
        check_echo(&tunnel, &[0, 5, 60_000]).await;
        assert_eq!(tunnel.connection().quic().stats().datagram_bytes_received, 0);
    });
}

#[test]
fn targets_are_judged_by_their_addresses_and_none_is_allowed_by_default() {
    run(async {
        let address = echoing_target().await;
        let (target, port) = (address.ip(), address.port());
        let resolver = Resolver::new(move |name, port| async move {
            Ok(Vec::from_iter((name == "public.example").then_some((target, port).into())))
        });
        let internet = UdpProxy::default().allow("0.0.0.0/0".parse().unwrap(), port..=port);
        let near = allowing(address);
        let prohibited = "403 Forbidden and \"eddy; error=destination_ip_prohibited\"";
        for (proxy, host, port, refusal) in [
            (UdpProxy::default(), "127.0.0.1", port, prohibited),
            (internet.clone(), "public.example", port, prohibited),
            (internet.clone(), "::ffff:127.0.0.1", port, prohibited),
            (near.clone(), "127.0.0.2", port, prohibited),
            (near.clone(), "127.0.0.1", port ^ 1, prohibited),
            (near.clone(), "none.example", port, "502 Bad Gateway and \"eddy; error=dns_error\""),
        ] {
            let proxy = serve(proxy.resolver(resolver.clone()));
            let error = connect(&proxy, &proxy.connector(), host, port).await.unwrap_err();
            assert_eq!(
                error.to_string(),
                format!("the server refused with status {refusal}"),
                "{host}"
            );
        }
        let proxy = serve(near.resolver(resolver));
        check_echo(
            &connect(&proxy, &proxy.connector(), "public.example", port).await.unwrap(),
            &[9],
        )
        .await;
    });
}

#[test]
fn a_server_takes_only_the_protocols_that_it_has_enabled() {
    run(async {
        let plain = Site::serving(echo());
        let error = connect(&plain, &plain.connector(), "127.0.0.1", 9).await.unwrap_err();
        assert_eq!(error.to_string(), "the server does not take extended CONNECT");

        let site = Site::new();
        tokio::spawn(Server::new(site.endpoint.clone()).webtransport(true).serve(echo()));
        let error = connect(&site, &site.connector(), "127.0.0.1", 9).await.unwrap_err();
        assert_eq!(error.to_string(), "the server refused with status 501 Not Implemented");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_closed_port_ends_the_tunnel_and_a_stranger_is_not_heard() {
    run(async {
        let target = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = target.local_addr().unwrap();
        let proxy = serve(allowing(address));
        let tunnel =
            connect(&proxy, &proxy.connector(), "127.0.0.1", address.port()).await.unwrap();
        tunnel.send(b"ping").await.unwrap();
        let (_, relay) = target.recv_from(&mut [0; 4]).await.unwrap();
        let stranger = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        stranger.send_to(b"stranger", relay).await.unwrap();
        target.send_to(b"pong", relay).await.unwrap();
        assert_eq!(tunnel.recv().await.unwrap(), "pong");

        // A socket that is connected elsewhere keeps the port, and answers as a closed one does.
        target.connect(stranger.local_addr().unwrap()).await.unwrap();
        tunnel.send(b"ping").await.unwrap();
        let end = tunnel.recv().await.unwrap_err();
        assert!(
            matches!(end, TunnelEnd::Failed(_)) && end.to_string().contains("CONNECT_ERROR"),
            "{end}"
        );
    });
}

#[test]
fn http3_runs_inside_a_tunnel_whose_connection_has_two_paths() {
    run(async {
        let origin = Site::serving(echo());
        let proxy = serve(allowing(origin.address));
        let mut connector = proxy.connector();
        connector.local_ip = Some(proxy.address.ip());
        let tunnel = connect(&proxy, &connector, "127.0.0.1", origin.address.port()).await.unwrap();
        let outer = tunnel.connection().clone();
        let local = outer.endpoint().unwrap().bind("127.0.0.1:0".parse().unwrap()).unwrap();
        outer.quic().open_path(local, proxy.address, PathStatus::Available).await.unwrap();

        let endpoint = Endpoint::builder().custom_socket(tunnel).build().unwrap();
        let inner = endpoint.connect_with(origin.config.clone(), UdpTunnel::TARGET, "localhost");
        let inner = ClientConnection::new(inner.unwrap().await.unwrap(), &Config::default());
        let body = "0123456789abcdef".repeat(200_000);
        assert!(content(inner.send(post(body.clone())).await).await.unwrap() == body);

        // The inner connection does not notice the loss of the path that it began on.
        outer.quic().close_path(outer.quic().stats().paths[0].id).unwrap();
        assert!(content(inner.send(post(body.clone())).await).await.unwrap() == body);
        assert!(outer.quic().stats().paths[1].bytes_received > body.len() as u64);
        assert!(inner.quic().stats().paths[0].mtu > 1200);

        outer.close().await;
        assert_eq!(inner.quic().closed().await, eddy_quic::ConnectionError::SocketFailed);
    });
}
