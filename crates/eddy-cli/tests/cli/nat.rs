//! A NAT in front of the client.

use std::net::SocketAddr;

use tokio::net::UdpSocket;
use tokio::sync::mpsc;

/// Relays one client to `server`. Each message to the sender forgets the mapping.
pub(crate) async fn start(server: SocketAddr) -> (SocketAddr, mpsc::Sender<()>) {
    let bind = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let (inside, mut outside) = (bind().await, bind().await);
    let (address, (rebind, mut orders)) = (inside.local_addr().unwrap(), mpsc::channel(1));
    tokio::spawn(async move {
        let (mut up, mut down, mut client) = ([0; 2048], [0; 2048], address);
        loop {
            tokio::select! {
                biased;
                Some(()) = orders.recv() => outside = bind().await,
                Ok((length, from)) = inside.recv_from(&mut up) => {
                    client = from;
                    _ = outside.send_to(&up[..length], server).await;
                }
                Ok(length) = outside.recv(&mut down) => {
                    _ = inside.send_to(&down[..length], client).await;
                }
            }
        }
    });
    (address, rebind)
}
