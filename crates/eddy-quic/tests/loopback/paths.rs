//! Several paths.

use eddy_quic::multipath::{CloseReason, PathError, PathEvent, PathId, PathStatus, Policy};

use super::*;

#[tokio::test]
async fn a_path_is_opened_used_changed_and_closed() {
    let ends = Ends::new(configs(|it| it.multipath.scheduler = Arc::new(Policy::RoundRobin)));
    let (client, server) = ends.connect().await;
    let local = ends.client.bind(address(LOOPBACK)).unwrap();
    let id = client.open_path(local, client.remote_address(), PathStatus::Available).await.unwrap();
    let heard = async |event| while server.path_event().await.unwrap() != event {};
    heard(PathEvent::Opened(id)).await;
    use_every_path(&server, &client, 100_000).await;

    client.set_path_status(id, PathStatus::Backup).unwrap();
    heard(PathEvent::PeerStatus(id, PathStatus::Backup)).await;
    client.close_path(PathId::FIRST).unwrap();
    heard(PathEvent::Closed(PathId::FIRST, CloseReason::Peer(0x3e))).await;
    transfer(&server, &client, 300_000).await;
    assert_eq!(server.remote_address(), local);
    assert_eq!(client.close_path(id), Err(PathError::LastPath));
}

#[tokio::test]
async fn a_path_that_cannot_be_opened_says_why() {
    let ends = Ends::new(configs(|_| {}));
    let (client, server) = ends.connect().await;
    let (local, remote) = (ends.client.local_addr().unwrap(), client.remote_address());
    let deaf = std::net::UdpSocket::bind(LOOPBACK).unwrap();
    let open = |local, remote| client.open_path(local, remote, PathStatus::Available);
    assert_eq!(open(remote, remote).await, Err(PathError::InvalidAddress));
    let unanswered = open(local, deaf.local_addr().unwrap()).await;
    assert_eq!(unanswered, Err(PathError::Failed(CloseReason::Unreachable)));
    transfer(&server, &client, 30_000).await;

    let ends = Ends::new(configs(|it| it.multipath.max_paths = 1));
    let (client, _server) = ends.connect().await;
    let (local, remote) = (ends.client.local_addr().unwrap(), client.remote_address());
    let refused = client.open_path(local, remote, PathStatus::Available).await;
    assert_eq!((client.is_multipath(), refused), (false, Err(PathError::Unsupported)));
}

#[tokio::test]
async fn a_kept_path_replaces_one_whose_socket_is_closed() {
    let ends = Ends::new(configs(|_| {}));
    let (client, server) = ends.connect().await;
    let (first, remote) = (ends.client.local_addr().unwrap(), client.remote_address());
    assert!(!ends.client.unbind(first), "the only socket stays");
    let second = ends.client.bind(address(LOOPBACK)).unwrap();
    client.keep_path(second, remote, PathStatus::Available).unwrap();
    client.release_path(first, remote);
    let closed = PathEvent::Closed(PathId::FIRST, CloseReason::Peer(0x3e));
    while server.path_event().await.unwrap() != closed {}

    assert!(ends.client.unbind(first) && !ends.client.unbind(first));
    transfer(&server, &client, 100_000).await;
    assert_eq!((server.remote_address(), ends.client.local_addrs()), (second, vec![second]));
    std::net::UdpSocket::bind(first).expect("its port is free");
    let refused = client.keep_path(first, remote, PathStatus::Available);
    assert_eq!(refused, Err(PathError::InvalidAddress));
}
