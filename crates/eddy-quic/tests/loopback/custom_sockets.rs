//! Endpoints without any socket of the system.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use eddy_quic::{AsyncUdpSocket, Batch, Burst, Connection, Endpoint, Route, Window, Workers};
use futures_util::FutureExt;
use tokio::sync::mpsc::{self, OwnedPermit, error::SendError};

use crate::{configs, transfer};

/// The route, the segment size and the data of a burst.
type Message = (Route, usize, Vec<u8>);
type Reserve =
    std::pin::Pin<Box<dyn Future<Output = Result<OwnedPermit<Message>, SendError<()>>> + Send>>;

/// One end of a channel with room for two bursts, so that it is often full.
struct Channel {
    address: SocketAddr,
    inbox: mpsc::Receiver<Message>,
    room: Reserve,
    /// The number of the burst that it loses, counting down.
    loses: usize,
}

fn channel(addresses: [&str; 2]) -> [Channel; 2] {
    let [(to_first, first), (to_second, second)] = [(); 2].map(|()| mpsc::channel(2));
    let end = |address: &str, inbox, outbox: mpsc::Sender<Message>| Channel {
        address: address.parse().unwrap(),
        inbox,
        room: Box::pin(outbox.reserve_owned()),
        loses: 0,
    };
    [end(addresses[0], first, to_second), end(addresses[1], second, to_first)]
}

impl AsyncUdpSocket for Channel {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
        deliver: &mut dyn FnMut(Batch<'_>),
    ) -> Poll<io::Result<()>> {
        let (sent, size, mut data) =
            ready!(self.inbox.poll_recv(cx)).ok_or(io::ErrorKind::BrokenPipe)?;
        deliver(Batch::new(
            Route { local: sent.remote, remote: sent.local },
            None,
            &mut data,
            size,
        ));
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, burst: Burst<'_>) -> Poll<io::Result<()>> {
        assert!(burst.data.len() <= 4 * burst.segment_size);
        let Ok(room) = ready!(self.room.as_mut().poll(cx)) else {
            self.room = Box::pin(std::future::pending());
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        };
        self.loses = self.loses.wrapping_sub(1);
        let outbox = match self.loses {
            0 => room.release(),
            _ => room.send((burst.route, burst.segment_size, burst.data.into())),
        };
        self.room = Box::pin(outbox.reserve_owned());
        Poll::Ready(Ok(()))
    }

    fn max_segments(&self) -> usize {
        4
    }
}

const ADDRESSES: [&str; 2] = ["192.0.2.1:1", "192.0.2.2:2"];

async fn connect(
    [near, far]: [Channel; 2],
    window: Option<Window>,
) -> ([Endpoint; 2], [Connection; 2]) {
    let (client, server) = configs(|it| it.stream_window = window.unwrap_or(it.stream_window));
    let address = far.address;
    let near = Endpoint::builder().custom_socket(near).build().unwrap();
    let far = Endpoint::builder().custom_socket(far).server_config(server).build().unwrap();
    let accepted = async { far.accept().await.unwrap().await };
    let connecting = near.connect_with(client, address, "localhost").unwrap();
    let connections = tokio::try_join!(connecting, accepted).unwrap().into();
    ([near, far], connections)
}

#[tokio::test(start_paused = true)]
async fn a_socket_that_is_often_full_loses_nothing_and_can_be_replaced() {
    let ([near, far], [client, server]) = connect(channel(ADDRESSES), None).await;
    transfer(&client, &server, 3_000_000).await;
    transfer(&server, &client, 3_000_000).await;
    assert_eq!(client.stats().paths[0].packets.lost + server.stats().paths[0].packets.lost, 0);

    let [moved, other] = channel(["192.0.2.3:3", ADDRESSES[1]]);
    far.rebind_custom(other).unwrap();
    near.rebind_custom(moved).unwrap();
    transfer(&client, &server, 100_000).await;
    assert_eq!(server.remote_address(), near.local_addr().unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_unordered_read_passes_a_lost_packet() {
    let [mut near, far] = channel(ADDRESSES);
    near.loses = 30;
    let (_endpoints, [client, server]) = connect([near, far], None).await;
    let content: Vec<u8> = (0..500_000u32).map(|it| (it % 251) as u8).collect();
    let mut send = client.open_uni().await.unwrap();
    let (mut received, mut offsets) = (vec![0; content.len()], Vec::new());
    let read = async {
        let mut recv = server.accept_uni().await.unwrap();
        while let Some(chunk) = recv.read_unordered(usize::MAX).await.unwrap() {
            received[chunk.offset as usize..][..chunk.bytes.len()].copy_from_slice(&chunk.bytes);
            offsets.push(chunk.offset);
        }
    };
    let mut chunks = [content.clone().into()];
    tokio::join!(read, send.finish_with(&mut chunks)).1.unwrap();
    assert!(received == content && !offsets.is_sorted());
}

#[tokio::test(start_paused = true)]
async fn a_larger_stream_window_holds_for_open_and_for_new_streams() {
    let (_endpoints, [client, server]) =
        connect(channel(ADDRESSES), Some(Window::fixed(1000))).await;
    let room = async |send: &mut eddy_quic::SendStream| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        send.write(&[0; 100_000]).now_or_never().map_or(0, Result::unwrap)
    };
    let [mut open, mut new] = [client.open_uni().await.unwrap(), client.open_uni().await.unwrap()];
    assert_eq!([room(&mut open).await, room(&mut open).await], [1000, 0]);
    server.set_stream_receive_window(Window::fixed(5000));
    assert_eq!([room(&mut open).await, room(&mut new).await], [4000, 1000]);
    let [_open, mut recv] =
        [server.accept_uni().await.unwrap(), server.accept_uni().await.unwrap()];
    recv.peek().await.unwrap();
    assert_eq!(room(&mut new).await, 4000);
}

#[tokio::test]
async fn a_custom_socket_serves_one_shard_of_one_endpoint() {
    let [first, second] = channel(ADDRESSES).map(|it| Endpoint::builder().custom_socket(it));
    assert!(first.clone().build().is_ok() && first.build().is_err());
    assert!(second.workers(Workers::new(2).unwrap()).build().is_err());
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_whose_only_socket_fails_is_closed() {
    let ([near, far], [_client, server]) = connect(channel(ADDRESSES), None).await;
    let start = tokio::time::Instant::now();
    // With its peer's end, the far one's socket is broken.
    let [lost, _] = channel(ADDRESSES);
    near.rebind_custom(lost).unwrap();
    assert!(far.accept().await.is_none());
    assert_eq!(server.closed().await, eddy_quic::ConnectionError::SocketFailed);
    assert!(start.elapsed() < Duration::from_secs(20));
}
