//! A NAT on a bad link, for one client.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use fastrand::Rng;
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use tokio::task::JoinSet;

/// Dropping it cuts the link.
pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    forget: Arc<Notify>,
    _task: JoinSet<io::Result<()>>,
}

impl Relay {
    pub(crate) async fn start(server: SocketAddr, rng: Rng) -> io::Result<Self> {
        let (inside, forget) = (bind().await?, Arc::new(Notify::new()));
        let (address, mut task) = (inside.local_addr()?, JoinSet::new());
        task.spawn(outwards(inside, server, forget.clone(), rng));
        Ok(Self { address, forget, _task: task })
    }

    /// Gives each of the client's addresses a new port on the outside.
    pub(crate) fn rebind(&self) {
        self.forget.notify_one();
    }
}

async fn bind() -> io::Result<Arc<UdpSocket>> {
    UdpSocket::bind("127.0.0.1:0").await.map(Arc::new)
}

async fn outwards(
    inside: Arc<UdpSocket>,
    server: SocketAddr,
    forget: Arc<Notify>,
    mut rng: Rng,
) -> io::Result<()> {
    let (mut mappings, mut returns, mut buffer) = (HashMap::new(), JoinSet::new(), [0; 2048]);
    loop {
        let (length, client) = tokio::select! {
            received = inside.recv_from(&mut buffer) => received?,
            () = forget.notified() => {
                (mappings, returns) = (HashMap::new(), JoinSet::new());
                continue;
            }
        };
        let link = match mappings.entry(client) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let outside = bind().await?;
                let back = BadLink::new(inside.clone(), client, rng.fork());
                returns.spawn(inwards(outside.clone(), back));
                entry.insert(BadLink::new(outside, server, rng.fork()))
            }
        };
        link.carry(&mut buffer[..length]).await?;
    }
}

async fn inwards(outside: Arc<UdpSocket>, mut link: BadLink) -> io::Result<()> {
    let mut buffer = [0; 2048];
    loop {
        let length = outside.recv(&mut buffer).await?;
        link.carry(&mut buffer[..length]).await?;
    }
}

/// One direction. It loses 2 % of the datagrams, and damages, repeats and reorders 1 % each.
struct BadLink {
    socket: Arc<UdpSocket>,
    to: SocketAddr,
    rng: Rng,
    held: Option<Vec<u8>>,
}

impl BadLink {
    fn new(socket: Arc<UdpSocket>, to: SocketAddr, rng: Rng) -> Self {
        Self { socket, to, rng, held: None }
    }

    async fn carry(&mut self, datagram: &mut [u8]) -> io::Result<()> {
        match self.rng.u8(..100) {
            0 | 1 => return Ok(()),
            2 => {
                self.held = Some(datagram.to_vec());
                return Ok(());
            }
            3 => self.send(datagram).await?,
            4 => self.damage(datagram),
            _ => {}
        }
        self.send(datagram).await?;
        if let Some(held) = self.held.take() {
            self.send(&held).await?;
        }
        Ok(())
    }

    /// Flips a bit, mostly in the header, where VReverso says which memory to decrypt into.
    fn damage(&mut self, datagram: &mut [u8]) {
        // Nothing authenticates a long header's version, so damage there may end a handshake.
        if datagram.first().is_some_and(|first| first & 0x80 == 0) {
            let reach = if self.rng.bool() { datagram.len().min(24) } else { datagram.len() };
            datagram[self.rng.usize(..reach)] ^= 1 << self.rng.u8(..7);
        }
    }

    async fn send(&self, datagram: &[u8]) -> io::Result<()> {
        self.socket.send_to(datagram, self.to).await.map(drop)
    }
}
