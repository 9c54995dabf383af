//! A UDP port in front of a server, which lets through what the test says.

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::net::UdpSocket;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Passes {
    Nothing,
    /// The handshake, and then this many bytes from the server.
    Bytes(usize),
}

#[derive(Clone)]
pub(crate) struct Firewall(Arc<Mutex<(Passes, usize)>>);

impl Firewall {
    pub(crate) async fn start(
        at: SocketAddr,
        server: SocketAddr,
        passes: Passes,
    ) -> io::Result<Self> {
        let (front, this) = (UdpSocket::bind(at).await?, Self(Arc::new(Mutex::new((passes, 0)))));
        tokio::spawn(this.clone().forward(front.into(), server));
        Ok(this)
    }

    /// How many sockets clients have sent from: one for each attempt to connect.
    pub(crate) fn attempts(&self) -> usize {
        self.0.lock().unwrap().1
    }

    fn admits(&self, datagram: &[u8], cost: usize) -> bool {
        let Passes::Bytes(left) = &mut self.0.lock().unwrap().0 else { return false };
        let is_handshake = datagram[0] & 0x80 != 0;
        *left = left.saturating_sub(if is_handshake { 0 } else { cost });
        is_handshake || *left > 0
    }

    async fn forward(self, front: Arc<UdpSocket>, server: SocketAddr) {
        let (mut backs, mut buffer) = (HashMap::new(), [0; 2048]);
        while let Ok((length, client)) = front.recv_from(&mut buffer).await {
            if let Entry::Vacant(entry) = backs.entry(client) {
                let back = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
                tokio::spawn(self.clone().answer(back.clone(), front.clone(), client));
                entry.insert(back);
            }
            self.0.lock().unwrap().1 = backs.len();
            if self.admits(&buffer[..length], 0) {
                _ = backs[&client].send_to(&buffer[..length], server).await;
            }
        }
    }

    async fn answer(self, back: Arc<UdpSocket>, front: Arc<UdpSocket>, client: SocketAddr) {
        let mut buffer = [0; 2048];
        while let Ok(length) = back.recv(&mut buffer).await {
            if self.admits(&buffer[..length], length) {
                _ = front.send_to(&buffer[..length], client).await;
            }
        }
    }
}
