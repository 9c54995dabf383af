//! Sockets that the application has bound, and `rebind`.

use std::net::UdpSocket;
use std::time::Duration;

use crate::*;

fn socket() -> UdpSocket {
    UdpSocket::bind(LOOPBACK).unwrap()
}

async fn wait_until_free(address: SocketAddr) {
    while UdpSocket::bind(address).is_err() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_bound_socket_serves_one_worker_or_several() {
    for workers in [None, Some(Workers::new(2).unwrap())] {
        let ((config, server), bound) = (configs(|_| {}), socket());
        let address = bound.local_addr().unwrap();
        let builder = Endpoint::builder().socket(bound).server_config(server);
        let server = workers.into_iter().fold(builder, EndpointBuilder::workers).build().unwrap();
        let client = Endpoint::builder().socket(socket()).build().unwrap();
        let ends = Ends { client, server, config };
        for _ in 0..8 {
            let (client, server) = ends.connect_to(address).await;
            transfer(&client, &server, 50_000).await;
        }
    }
}

#[tokio::test]
async fn rebinding_moves_the_connections_and_closes_the_old_sockets() {
    let ends = Ends::new(configs(|_| {}));
    let (client, server) = ends.connect().await;
    let mut old = Vec::new();
    for _ in 0..30 {
        old.push(ends.client.local_addr().unwrap());
        ends.client.rebind(socket()).unwrap();
        while [server.remote_address()] != *ends.client.local_addrs() {
            transfer(&client, &server, 10_000).await;
        }
    }
    assert_eq!(ends.connect().await.1.remote_address(), ends.client.local_addr().unwrap());
    for address in old {
        wait_until_free(address).await;
    }
    transfer(&server, &client, 10_000).await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_may_not_migrate_keeps_its_socket() {
    let (client, mut server) = configs(|it| it.keep_alive = Some(Duration::from_secs(1)));
    server.migration = false;
    let ends = Ends::new((client, server));
    let ((client, server), old) = (ends.connect().await, ends.client.local_addr().unwrap());
    ends.client.rebind(socket()).unwrap();
    tokio::time::sleep(Duration::from_secs(20)).await;
    transfer(&client, &server, 10_000).await;
    assert_eq!(server.remote_address(), old);
    drop(client);
    wait_until_free(old).await;
}

#[tokio::test]
async fn a_client_migrates_only_to_a_socket_of_its_endpoint() {
    let (client, server) = connect(|_| {}).await;
    transfer(&server, &client, 1).await;
    assert_eq!(client.migrate(socket().local_addr().unwrap()), Err(MigrateError::InvalidAddress));
}

#[tokio::test]
async fn two_endpoints_share_a_port_by_address_family() {
    let v4 = Endpoint::client(address("0.0.0.0:0")).unwrap();
    let same_port = address(&format!("[::]:{}", v4.local_addr().unwrap().port()));
    if UdpSocket::bind("[::]:0").is_ok() {
        assert!(Endpoint::builder().bind(same_port).only_v6(false).build().is_err());
        let _v6 = Endpoint::client(same_port).unwrap();
        assert!(Endpoint::client(same_port).is_err());
        let v6_first = Endpoint::builder().bind(address("[::]:0")).only_v6(true).build().unwrap();
        Endpoint::client(([0; 4], v6_first.local_addr().unwrap().port()).into()).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_socket_that_is_brought_back_stays() {
    let (ends, sockets) = (Ends::new(configs(|_| {})), [socket(), socket()]);
    let pair = ends.connect().await;
    for index in [0, 1, 0] {
        ends.client.rebind(sockets[index].try_clone().unwrap()).unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    drop(pair);
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(ends.connect().await.1.remote_address(), sockets[0].local_addr().unwrap());
}
