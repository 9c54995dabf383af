//! The application decides about a client before its handshake.

use std::time::Duration;

use crate::*;

fn is_refusal(error: &ConnectionError) -> bool {
    matches!(error, ConnectionError::PeerTransport { code: ErrorCode::CONNECTION_REFUSED, .. })
}

impl Ends {
    async fn knock(&self) -> (Connecting, Incoming) {
        (self.dial(self.server.local_addr().unwrap()), self.server.accept().await.unwrap())
    }
}

#[tokio::test]
async fn no_client_that_is_refused_or_dropped_connects() {
    let ends = Ends::new(configs(|_| {}));
    for round in 0..50 {
        let (connecting, incoming) = ends.knock().await;
        if round % 2 == 0 {
            incoming.refuse()
        } else {
            drop(incoming)
        }
        assert!(is_refusal(&connecting.await.unwrap_err()));
    }
    let stats = ends.server.stats();
    assert_eq!((stats.refusals, stats.connections, stats.handshakes), (50, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_accepts_nobody_answers_nobody_and_forgets_them_in_paused_time() {
    let hour = Duration::from_secs(3600);
    let ends = Ends::new(configs(|it| (it.handshake_timeout, it.idle_timeout) = (hour, None)));
    let connecting = ends.dial(ends.server.local_addr().unwrap());
    tokio::time::sleep(hour / 2).await;
    assert_eq!(ends.server.stats().handshakes, 1);
    assert_eq!(connecting.await.unwrap_err(), ConnectionError::HandshakeTimedOut);
    tokio::time::sleep(hour * 2).await;
    assert!(ends.server.stats().handshakes == 0 && cancel(ends.server.accept()).await.is_none());
}

#[tokio::test]
async fn a_retry_validates_the_address_once() {
    let ends = Ends::new(configs(|_| {}));
    let (connecting, first) = ends.knock().await;
    assert!(!first.remote_address_validated() && first.may_retry());
    let original = first.orig_dst_cid();
    first.retry().unwrap();
    let second = ends.server.accept().await.unwrap();
    assert!(second.remote_address_validated() && !second.may_retry());
    assert_eq!(second.orig_dst_cid(), original);
    assert_eq!(second.local_ip(), Some(ends.server.local_addr().unwrap().ip()));
    let second = second.retry().unwrap_err().into_incoming();
    let (client, server) = tokio::try_join!(connecting, second.accept()).unwrap();
    assert!(client.stats().retried);
    transfer(&client, &server, 10_000).await;
}

#[tokio::test]
async fn an_ignored_client_comes_in_again() {
    let ends = Ends::new(configs(|_| {}));
    let (connecting, first) = ends.knock().await;
    first.ignore();
    let second = ends.server.accept().await.unwrap();
    let (client, server) = tokio::try_join!(connecting, second.accept()).unwrap();
    transfer(&client, &server, 10_000).await;
}

#[tokio::test]
async fn a_client_is_accepted_with_another_configuration() {
    let (mut ends, (client, mut other)) = (Ends::new(configs(|_| {})), configs(|_| {}));
    ends.config = client;
    other.versions = vec![Version::V1];
    let (connecting, incoming) = ends.knock().await;
    let (client, _server) =
        tokio::try_join!(connecting, incoming.accept_with(other.clone())).unwrap();
    assert_eq!(client.version(), Version::V1);

    other.versions = vec![Version::V2];
    let (connecting, incoming) = ends.knock().await;
    assert!(incoming.accept_with(other).await.is_err());
    assert!(is_refusal(&connecting.await.unwrap_err()));
}

#[tokio::test]
async fn a_waiting_client_outlasts_the_endpoints_handle_but_not_its_close() {
    let ends = Ends::new(configs(|_| {}));
    let (connecting, incoming) = ends.knock().await;
    drop(ends);
    tokio::task::yield_now().await;
    tokio::try_join!(connecting, incoming.accept()).unwrap();

    let ends = Ends::new(configs(|_| {}));
    let (connecting, incoming) = ends.knock().await;
    ends.server.close(0u32.into(), b"");
    ends.server.wait_idle().await;
    assert_eq!(incoming.await.unwrap_err(), ConnectionError::LocallyClosed);
    assert!(is_refusal(&connecting.await.unwrap_err()));
}

#[tokio::test]
async fn a_refusal_is_sent_before_the_server_is_idle() {
    let (config, server) = configs(|_| {});
    let (bound, client) = (
        std::net::UdpSocket::bind(LOOPBACK).unwrap(),
        Endpoint::client(address(LOOPBACK)).unwrap(),
    );
    let connecting = client.connect_with(config, bound.local_addr().unwrap(), "localhost").unwrap();
    let program = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let server =
                    Endpoint::builder().socket(bound).server_config(server).build().unwrap();
                server.accept().await.unwrap().refuse();
                server.wait_idle().await;
            },
        );
    };
    let (_, refused) = tokio::join!(tokio::task::spawn_blocking(program), connecting);
    assert!(is_refusal(&refused.unwrap_err()));
}

#[tokio::test]
async fn a_waiting_client_outlasts_a_rebind() {
    let ends = Ends::new(configs(|_| {}));
    let (connecting, incoming) = ends.knock().await;
    ends.server.rebind(std::net::UdpSocket::bind(LOOPBACK).unwrap()).unwrap();
    tokio::time::sleep(Duration::from_millis(10)).await;
    tokio::try_join!(connecting, incoming.accept()).unwrap();
}
