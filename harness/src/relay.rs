//! A lossy link between one client and one server on loopback.

use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::setup::udp_socket;

/// Forwards datagrams in order and drops a seeded share, until it is dropped itself.
pub struct Relay {
    /// Where the client connects.
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    dropped: AtomicU64,
}

impl Relay {
    /// `loss` is the share to drop, in each direction.
    pub fn start(server: SocketAddr, loss: f64) -> Result<Self> {
        let socket = udp_socket()?;
        socket.set_read_timeout(Some(Duration::from_millis(20)))?;
        let address = socket.local_addr()?;
        let shared = Arc::<Shared>::default();
        let relay = Self { address, shared: shared.clone() };
        thread::spawn(move || {
            let mut rng = fastrand::Rng::with_seed(1);
            let mut buffer = vec![0; 1 << 16];
            let mut client = None;
            while !shared.stop.load(Relaxed) {
                let (len, from) = match socket.recv_from(&mut buffer) {
                    Err(error) if matches!(error.kind(), WouldBlock | TimedOut) => continue,
                    received => received.expect("the relay cannot receive"),
                };
                let to = if from == server {
                    client
                } else {
                    client = Some(from);
                    Some(server)
                };
                if rng.f64() < loss {
                    shared.dropped.fetch_add(1, Relaxed);
                } else if let Some(to) = to {
                    socket.send_to(&buffer[..len], to).expect("the relay cannot send");
                }
            }
        });
        Ok(relay)
    }

    /// How many datagrams have been dropped so far.
    pub fn dropped(&self) -> u64 {
        self.shared.dropped.load(Relaxed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
    }
}
