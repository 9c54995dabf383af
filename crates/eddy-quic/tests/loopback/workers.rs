//! A server on several threads.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::time::Duration;

use eddy_quic::multipath::{PathStatus, Policy};
use tokio::net::UdpSocket;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::*;

/// Slow enough for a machine that is busy with other tests.
fn patient(transport: &mut TransportConfig) {
    transport.handshake_timeout = Duration::from_secs(60);
}

fn four_workers(config: ServerConfig) -> EndpointBuilder {
    Endpoint::builder().server_config(config).workers(Workers::new(4).unwrap())
}

/// Echoes each client's first stream on its shard's thread. Reports that thread, and whether the
/// client's address has changed meanwhile.
fn serve_echo(server: &Endpoint) -> mpsc::UnboundedReceiver<(std::thread::ThreadId, bool)> {
    let (report, reports) = mpsc::unbounded_channel();
    let echo = async |incoming: Incoming, report: mpsc::UnboundedSender<_>| {
        let first_address = incoming.remote_address();
        let connection = incoming.await.unwrap();
        let (mut send, mut recv) = connection.accept_bi().await.unwrap();
        while let Some(chunk) = recv.read_chunk(usize::MAX).await.unwrap() {
            send.write_chunk(chunk).await.unwrap();
        }
        _ = report
            .send((std::thread::current().id(), connection.remote_address() != first_address));
        send.finish().unwrap();
        connection.closed().await;
    };
    for shard in server.shards() {
        let report = report.clone();
        shard.runtime().clone().spawn(async move {
            while let Some(incoming) = shard.accept().await {
                tokio::spawn(echo(incoming, report.clone()));
            }
        });
    }
    reports
}

/// Relays one client, and from another port after the `order`.
async fn nat(inside: UdpSocket, server: SocketAddr, mut order: oneshot::Receiver<()>) {
    let bind = async || UdpSocket::bind(LOOPBACK).await.unwrap();
    let (mut outside, mut has_moved) = (bind().await, false);
    let (mut up, mut down, mut client) = ([0; 1500], [0; 1500], server);
    loop {
        tokio::select! {
            biased;
            _ = &mut order, if !has_moved => (outside, has_moved) = (bind().await, true),
            Ok((len, from)) = inside.recv_from(&mut up) => {
                client = from;
                _ = outside.send_to(&up[..len], server).await;
            }
            Ok(len) = outside.recv(&mut down) => {
                _ = inside.send_to(&down[..len], client).await;
            }
        }
    }
}

async fn rebind_midway(client: Endpoint, config: ClientConfig, server: SocketAddr) {
    const HALF: usize = 10_000;
    let (inside, (rebind, order)) = (UdpSocket::bind(LOOPBACK).await.unwrap(), oneshot::channel());
    let connecting = client.connect_with(config, inside.local_addr().unwrap(), "localhost");
    let nat = tokio::spawn(nat(inside, server, order));
    let connection = connecting.unwrap().await.unwrap();
    let ((mut send, mut recv), data) = (connection.open_bi().await.unwrap(), content(2 * HALF));
    send.write_chunk(data.slice(..HALF)).await.unwrap();
    assert!(recv.read_contiguous(HALF).await.unwrap() == data[..HALF]);
    rebind.send(()).unwrap();
    send.write_chunk(data.slice(HALF..)).await.unwrap();
    send.finish().unwrap();
    assert!(recv.read_to_end(HALF).await.unwrap() == data[HALF..]);
    nat.abort();
}

/// Returns how many datagrams were forwarded.
async fn rebind_many(count: usize, change: impl Fn(EndpointBuilder) -> EndpointBuilder) -> u64 {
    let (config, server) = configs(patient);
    let server = change(four_workers(server)).bind(address(LOOPBACK)).build().unwrap();
    let (mut reports, to) = (serve_echo(&server), server.local_addr().unwrap());
    let client = Endpoint::client(address(LOOPBACK)).unwrap();
    let clients = (0..count).map(|_| rebind_midway(client.clone(), config.clone(), to));
    clients.collect::<JoinSet<_>>().join_all().await;
    let reports: Vec<_> = std::iter::from_fn(|| reports.try_recv().ok()).collect();
    assert_eq!(reports.iter().filter(|(_, has_moved)| *has_moved).count(), count);
    assert_eq!(reports.iter().map(|(thread, _)| thread).collect::<HashSet<_>>().len(), 4);
    server.close(VarInt::default(), b"");
    server.stats().forwarded_datagrams
}

#[tokio::test]
async fn two_hundred_connections_that_rebind_all_finish() {
    let forwarded = rebind_many(200, |server| server).await;
    assert_eq!(forwarded == 0, cfg!(target_os = "linux"), "{forwarded} were forwarded");
}

#[tokio::test]
async fn they_finish_when_one_worker_receives_for_all() {
    assert!(rebind_many(60, |server| server.kernel_steering(false)).await > 0);
}

#[tokio::test]
async fn they_finish_with_long_encrypted_ids() {
    let mut config = EndpointConfig::default();
    config.quic_lb = Some(QuicLb::new(1, &[7; 9], 10).unwrap().encrypted(&[9; 16]));
    let forwarded = rebind_many(60, |server| server.config(config.clone())).await;
    assert_eq!(forwarded == 0, cfg!(target_os = "linux"), "{forwarded} were forwarded");
}

#[tokio::test]
async fn a_multipath_transfer_stays_on_its_worker() {
    for kernel_steering in [true, false] {
        let (config, server) = configs(|it| it.multipath.scheduler = Arc::new(Policy::RoundRobin));
        let server = four_workers(server).kernel_steering(kernel_steering).bind(address(LOOPBACK));
        let client = Endpoint::client(address(LOOPBACK)).unwrap();
        let ends = Ends { client, server: server.build().unwrap(), config };
        let (client, server) = ends.connect().await;
        for _ in 0..3 {
            let local = ends.client.bind(address(LOOPBACK)).unwrap();
            client.open_path(local, client.remote_address(), PathStatus::Available).await.unwrap();
        }
        use_every_path(&client, &server, 100_000).await;
        assert_eq!(server.paths().len(), 4);
    }
}

#[tokio::test]
async fn a_token_and_a_ticket_hold_on_every_worker() {
    let (config, mut server) = configs(|_| {});
    server.retry_above = 0;
    let server = four_workers(server).bind(address(LOOPBACK)).build().unwrap();
    let ends = Ends { client: Endpoint::client(address(LOOPBACK)).unwrap(), server, config };
    for visit in 0..12 {
        let (client, server) = ends.connect().await;
        // The token and the ticket are sent before this.
        transfer(&server, &client, 10_000).await;
        assert_eq!((client.stats().retried, client.stats().resumed), (visit == 0, visit > 0));
    }
}

#[tokio::test]
async fn a_second_server_cannot_join_the_port_until_the_first_is_gone() {
    let (config, server) = configs(|_| {});
    let first = four_workers(server.clone()).bind(address(LOOPBACK)).build().unwrap();
    let second = four_workers(server).bind(first.local_addr().unwrap());
    assert_eq!(second.clone().build().unwrap_err().kind(), ErrorKind::AddrInUse);

    // A connection outlives its endpoint's handles, while the other shards have nothing to do.
    let ends = Ends { client: Endpoint::client(address(LOOPBACK)).unwrap(), server: first, config };
    let (client, server) = ends.connect().await;
    drop(ends);
    transfer(&client, &server, 300_000).await;
    drop((client, server));
    let freed = async {
        while second.clone().build().is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), freed).await.unwrap();
}

#[tokio::test]
async fn a_draining_endpoint_refuses_newcomers_and_keeps_its_connections() {
    let ends = Ends::new(configs(|_| {}));
    let (client, server) = ends.connect().await;
    ends.server.drain();
    let error = ends.dial(client.remote_address()).await.unwrap_err();
    let refused = ErrorCode::CONNECTION_REFUSED;
    assert!(matches!(error, ConnectionError::PeerTransport { code, .. } if code == refused));
    assert!(ends.server.accept().await.is_none() && ends.server.stats().refusals > 0);
    transfer(&server, &client, 10_000).await;
}

/// On one thread, so that every first flight is in the server's socket before the request.
#[tokio::test]
async fn an_established_connection_is_served_while_a_burst_of_clients_waits() {
    const BURST: usize = 60;
    let ends = Ends::new(configs(patient));
    let (client, server) = ends.connect().await;
    let tap = UdpSocket::bind(LOOPBACK).await.unwrap();
    let dials: Vec<_> = (0..BURST).map(|_| ends.dial(tap.local_addr().unwrap())).collect();
    let (mut flights, mut buffer) = (Vec::new(), [0; 1500]);
    while flights.len() < 2 * BURST {
        let len = tap.recv(&mut buffer).await.unwrap();
        flights.push(buffer[..len].to_vec());
    }
    drop(dials);
    let tap = tap.into_std().unwrap();
    flights.iter().for_each(|flight| _ = tap.send_to(flight, client.remote_address()).unwrap());
    transfer(&client, &server, 100).await;
    let _waiting = ends.server.accept().await.unwrap();
    transfer(&server, &client, 100).await;
    assert!((1..=BURST).contains(&ends.server.stats().handshakes));
}
