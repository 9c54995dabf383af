use std::time::Duration;

use crate::*;

#[tokio::test]
async fn closing_gracefully_or_by_dropping_delivers_the_last_bytes() {
    for explicitly in [true, false] {
        let (client, server) = connect(|_| {}).await;
        let mut send = client.open_uni().await.unwrap();
        send.write_chunk(content(900_000)).await.unwrap();
        send.finish().unwrap();
        client.send_datagram("last".into()).await.unwrap();
        if explicitly {
            client.close_gracefully(0u32.into(), b"").await.unwrap();
        }
        drop((send, client));
        assert!(matches!(server.closed().await, ConnectionError::PeerApplication { .. }));
        assert_eq!(server.read_datagram().await.unwrap(), "last");
        assert!(
            server.accept_uni().await.unwrap().read_to_end(usize::MAX).await.unwrap()
                == content(900_000)
        );
    }
}

#[tokio::test]
async fn closing_an_endpoint_wakes_everyone_with_the_reason() {
    let ends = Ends::new(configs(|_| {}));
    let (client, server) = ends.connect().await;
    let (mut send, mut recv) = client.open_bi().await.unwrap();
    let closing = async { ends.server.close(3u32.into(), b"bye") };
    let (read, written, accepted, datagram, ()) = tokio::join!(
        recv.read_chunk(1),
        send.write_chunk(content(9 << 20)),
        client.accept_uni(),
        client.read_datagram(),
        closing
    );
    let error = ConnectionError::PeerApplication { code: 3u32.into(), reason: "bye".into() };
    assert_eq!((read, written), (Err(error.clone().into()), Err(error.clone().into())));
    assert_eq!((accepted.unwrap_err(), datagram.unwrap_err()), (error.clone(), error));
    assert_eq!(server.close_reason(), Some(ConnectionError::LocallyClosed));
    assert!(ends.server.accept().await.is_none());
    ends.server.wait_idle().await;
    ends.client.wait_idle().await;
}

#[test]
fn a_connection_ends_with_its_runtime() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (client, _server) = runtime().block_on(connect(|_| {}));
    assert_eq!(runtime().block_on(client.closed()), ConnectionError::LocallyClosed);
    assert!(Endpoint::client(address(LOOPBACK)).is_err(), "there is no runtime here");
}

#[tokio::test]
async fn an_unanswered_client_learns_why() {
    let ends = Ends::new(configs(|t| t.handshake_timeout = Duration::from_secs(1)));
    let silent = std::net::UdpSocket::bind(LOOPBACK).unwrap();
    assert_eq!(
        ends.dial(silent.local_addr().unwrap()).await.unwrap_err(),
        ConnectionError::HandshakeTimedOut
    );
}

#[tokio::test]
async fn early_data_is_marked_and_answered() {
    for version in [Version::V1, Version::Reverso] {
        let (mut client, mut server) = configs(|_| {});
        client.versions = vec![version];
        Arc::make_mut(&mut client.tls).enable_early_data = true;
        Arc::make_mut(&mut server.tls).max_early_data_size = u32::MAX;
        let ends = Ends::new((client, server));
        for is_early in [false, true] {
            let asking = async {
                let client =
                    ends.dial(ends.server.local_addr().unwrap()).with_early_data().await.unwrap();
                let (mut send, mut recv) = client.open_bi().await.unwrap();
                send.finish().unwrap();
                assert_eq!(recv.read_to_end(1).await.unwrap(), [u8::from(is_early)]);
                assert_eq!(client.stats().zero_rtt == ZeroRtt::Accepted, is_early);
                client
            };
            let answering = async {
                let server =
                    ends.server.accept().await.unwrap().accept().with_early_data().await.unwrap();
                let (mut send, recv) = server.accept_bi().await.unwrap();
                send.write_all(&[u8::from(recv.is_early_data())]).await.unwrap();
                send.finish().unwrap();
                server
            };
            let (client, server) = tokio::join!(asking, answering);
            transfer(&server, &client, 50_000).await;
        }
    }
}

#[tokio::test]
async fn datagrams_key_updates_and_migration_work() {
    for version in [Version::V1, Version::V2, Version::Reverso] {
        let (mut client, server) = configs(|_| {});
        client.versions = vec![version];
        let ends = Ends::new((client, server));
        let (client, server) = ends.connect().await;
        client.send_datagram("ping".into()).await.unwrap();
        assert_eq!(server.read_datagram().await.unwrap(), "ping");
        assert!(matches!(
            client.send_datagram(content(2000)).await,
            Err(SendDatagramError::TooLarge(_))
        ));
        transfer(&server, &client, 1).await;

        let elsewhere = ends.client.bind(address(LOOPBACK)).unwrap();
        client.migrate(elsewhere).unwrap();
        assert!(client.update_keys());
        transfer(&client, &server, 300_000).await;
        assert_eq!(
            (server.remote_address(), server.version(), server.stats().key_updates),
            (elsewhere, version, 1)
        );
    }
}

#[tokio::test]
async fn a_connection_is_told_from_others_and_knows_its_address() {
    let (client, server) = connect(|_| {}).await;
    assert_eq!(client.stable_id(), client.clone().stable_id());
    assert_ne!(client.stable_id(), server.stable_id());
    assert_eq!(server.local_ip(), Some(client.remote_address().ip()));
}
