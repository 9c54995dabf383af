//! A bad network and a NAT between one client at a time and one server, on loopback.

mod link;
mod port;

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use eddy_quic::Side;
use nix::poll::{PollFd, PollFlags, ppoll};

use link::Conditions;
pub use link::{Fate, Link};
use port::{Datagram, Port};

/// How soon an idle relay notices that it has been dropped.
const TICK: Duration = Duration::from_millis(20);

/// Forwards datagrams in order over a [`Link`], until it is dropped.
pub struct Relay {
    /// Where the client connects.
    pub address: SocketAddr,
    shared: Arc<Mutex<Shared>>,
}

/// A datagram as it reached the relay.
#[derive(Clone, Debug)]
pub struct Seen {
    pub from: Side,
    pub len: usize,
    pub ecn_marked: bool,
    pub fate: Fate,
    /// All of it if it begins with a long header, and otherwise nothing.
    pub long: Vec<u8>,
}

struct Shared {
    server: SocketAddr,
    seen: Vec<Seen>,
}

impl Relay {
    pub fn start(server: SocketAddr, link: Link) -> Result<Self> {
        let (front, back) = (Port::bind(server.ip())?, Port::bind(server.ip())?);
        let address = front.socket.local_addr()?;
        let shared = Arc::new(Mutex::new(Shared { server, seen: Vec::new() }));
        let conditions = Conditions::new(link);
        let forwarder = Forwarder { front, back, client: None, conditions, queue: VecDeque::new() };
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || forwarder.run(&weak).expect("the relay failed"));
        Ok(Self { address, shared })
    }

    /// Sends the client's datagrams to another server from now on.
    pub fn redirect(&self, server: SocketAddr) {
        lock(&self.shared).server = server;
    }

    /// Every datagram so far.
    pub fn seen(&self) -> Vec<Seen> {
        lock(&self.shared).seen.clone()
    }

    /// How many datagrams have been dropped so far.
    pub fn dropped(&self) -> usize {
        lock(&self.shared).seen.iter().filter(|seen| seen.fate == Fate::Dropped).count()
    }
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().expect("the relay panicked")
}

struct Forwarder {
    /// Faces the client.
    front: Port,
    /// Faces the server, which takes it for the client.
    back: Port,
    client: Option<SocketAddr>,
    conditions: Conditions,
    /// When each datagram is due, and who sent it.
    queue: VecDeque<(Instant, Side, Datagram)>,
}

impl Forwarder {
    fn run(mut self, shared: &Weak<Mutex<Shared>>) -> Result<()> {
        loop {
            self.wait();
            let Some(shared) = shared.upgrade() else { return Ok(()) };
            let mut shared = lock(&shared);
            for datagram in self.front.receive()? {
                shared.seen.push(self.admit(Side::Client, datagram));
            }
            for datagram in self.back.receive()? {
                shared.seen.push(self.admit(Side::Server, datagram));
            }
            self.deliver(shared.server)?;
        }
    }

    fn wait(&self) {
        let until_due = self.queue.front().map(|(due, ..)| due.duration_since(Instant::now()));
        let mut ports = [&self.front, &self.back]
            .map(|port| PollFd::new(port.socket.as_fd(), PollFlags::POLLIN));
        // Waking early does no harm.
        _ = ppoll(&mut ports, Some(until_due.unwrap_or(TICK).into()), None);
    }

    fn admit(&mut self, from: Side, mut datagram: Datagram) -> Seen {
        let (now, data) = (Instant::now(), &mut datagram.data);
        let long = if data[0] & 0x80 == 0 { Vec::new() } else { data.clone() };
        let fate = self.conditions.apply(from, data, now);
        let seen = Seen { from, len: data.len(), ecn_marked: datagram.ecn.is_some(), fate, long };
        if fate != Fate::Dropped {
            self.queue.push_back((now + self.conditions.link.delay, from, datagram));
        }
        seen
    }

    fn deliver(&mut self, server: SocketAddr) -> Result<()> {
        let now = Instant::now();
        while let Some((_, from, datagram)) = self.queue.pop_front_if(|(due, ..)| *due <= now) {
            if from == Side::Client {
                self.translate(datagram.source)?;
                self.back.send(server, &datagram);
            } else if let Some(client) = self.client {
                self.front.send(client, &datagram);
            }
        }
        Ok(())
    }

    /// As in a NAT, an outgoing datagram makes the new mapping. The old one then leads nowhere.
    fn translate(&mut self, client: SocketAddr) -> Result<()> {
        let has_moved = self.client.replace(client).is_some_and(|last| last != client);
        if has_moved || self.conditions.take_rebinding() {
            self.back = Port::bind(match self.back.socket.local_addr()?.ip() {
                IpAddr::V4(ip) if self.conditions.link.rebind_address => {
                    Ipv4Addr::new(127, 0, 0, ip.octets()[3].saturating_add(1)).into()
                }
                ip => ip,
            })?;
        }
        Ok(())
    }
}
