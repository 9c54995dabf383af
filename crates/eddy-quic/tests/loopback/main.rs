//! The async API over real sockets on loopback.

mod admission;
mod allocations;
mod certificates;
mod connections;
mod custom_sockets;
mod key_exchange;
#[cfg(target_os = "linux")]
mod network_errors;
mod own_sockets;
mod paths;
#[cfg(feature = "plugins")]
mod plugins;
mod settings;
mod sockets;
mod streams;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;

use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::*;

const LOOPBACK: &str = "127.0.0.1:0";

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn content(len: usize) -> Bytes {
    (0..len).map(|i| (i.wrapping_mul(0x9e37_79b9) >> 13) as u8).collect()
}

fn configs(change: impl Fn(&mut TransportConfig)) -> (ClientConfig, ServerConfig) {
    let identity = Identity::self_signed(&["localhost"]).unwrap();
    let trust = Trust::Certificates(identity.certificates().to_vec());
    let mut client = ClientConfig::new(tls::client(trust, &["test"]).unwrap());
    let mut server = ServerConfig::new(tls::server(&identity, &["test"]).unwrap());
    change(Arc::make_mut(&mut client.transport));
    change(Arc::make_mut(&mut server.transport));
    (client, server)
}

/// Two endpoints, and the configuration with which the first connects to the second.
struct Ends {
    client: Endpoint,
    server: Endpoint,
    config: ClientConfig,
}

impl Ends {
    fn new((config, server): (ClientConfig, ServerConfig)) -> Self {
        let server = Endpoint::server(server, address(LOOPBACK)).unwrap();
        Self { client: Endpoint::client(address(LOOPBACK)).unwrap(), server, config }
    }

    fn dial(&self, to: SocketAddr) -> Connecting {
        self.client.connect_with(self.config.clone(), to, "localhost").unwrap()
    }

    async fn connect_to(&self, to: SocketAddr) -> (Connection, Connection) {
        let accepted = async { self.server.accept().await.unwrap().await };
        tokio::try_join!(self.dial(to), accepted).unwrap()
    }

    async fn connect(&self) -> (Connection, Connection) {
        self.connect_to(self.server.local_addr().unwrap()).await
    }
}

async fn connect(change: impl Fn(&mut TransportConfig)) -> (Connection, Connection) {
    Ends::new(configs(change)).connect().await
}

/// Sends `len` bytes on a new stream and checks that they arrive.
async fn transfer(from: &Connection, to: &Connection, len: usize) {
    let sending = async {
        let mut send = from.open_uni().await.unwrap();
        send.write_chunk(content(len)).await.unwrap();
        send.finish().unwrap();
    };
    let receiving = async { to.accept_uni().await.unwrap().read_to_end(len).await.unwrap() };
    assert!(tokio::join!(sending, receiving).1 == content(len), "wrong bytes");
}

/// Transfers until each path has brought more than `len` bytes. One transfer may not do: a path's
/// share follows its window and its RTT, and on loopback those depend on when the thread ran.
async fn use_every_path(from: &Connection, to: &Connection, len: u64) {
    for _ in 0..100 {
        transfer(from, to, 1_000_000).await;
        if to.paths().iter().all(|path| path.bytes_received > len) {
            return;
        }
    }
    panic!("a path is unused: {:?}", to.paths());
}

/// Polls `future` once and drops it, as a timeout would.
async fn cancel<T>(future: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        value = future => Some(value),
        () = tokio::task::yield_now() => None,
    }
}
