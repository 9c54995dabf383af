//! Runs one case through a relay, and checks what every case has in common.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use eddy_quic::Side;
use harness::credentials::Credentials;
use harness::data::{Hasher, seeded};
use harness::relay::{Fate, Link, Relay, Seen};
use harness::setup::LOOPBACK;
use tempfile::TempDir;

use super::{Pairing, Peer, endpoint, ngtcp2, quinn};
use crate::qlog::Trace;

pub const KB: usize = 1 << 10;
pub const MB: usize = 1 << 20;
/// What the peers assume before they have measured, so that a lost first flight costs little.
pub const INITIAL_RTT: Duration = Duration::from_millis(50);
/// The peers' windows, which every larger transfer has to see raised.
pub const STREAM_WINDOW: u32 = 256 << 10;
pub const CONNECTION_WINDOW: u32 = 512 << 10;

pub struct Scenario {
    /// The value of `TESTCASE`, which the peers follow too.
    pub testcase: &'static str,
    /// Each file's name and size.
    pub files: Vec<(String, usize)>,
    pub link: Link,
    pub ip: IpAddr,
    pub certificate_padding: usize,
    pub version: &'static str,
    folder: TempDir,
}

/// What a case leaves to examine.
pub struct Outcome {
    pub connections: Vec<Trace>,
    pub datagrams: Vec<Seen>,
    /// What the programs printed.
    pub output: String,
}

impl Scenario {
    /// Files of these sizes, over the runner's usual delay.
    pub fn new(testcase: &'static str, sizes: &[usize]) -> Result<Self> {
        Ok(Self {
            testcase,
            files: (0..).zip(sizes).map(|(index, &size)| (format!("file-{index}"), size)).collect(),
            link: Link { delay: Duration::from_millis(15), ..Link::default() },
            ip: LOOPBACK.ip(),
            certificate_padding: 0,
            version: "00000001",
            folder: tempfile::tempdir()?,
        })
    }

    /// Has the link drop or corrupt a share of the datagrams.
    pub fn damage(&mut self, fate: Fate, share: f64) {
        match fate {
            Fate::Corrupted => self.link.corruption = share,
            _ => self.link.loss = share,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn credentials(&self) -> Credentials {
        Credentials::in_folder(&self.path("certs"))
    }

    /// The names of the files that each connection fetches.
    pub fn batches(&self) -> Vec<Vec<&str>> {
        let names: Vec<_> = self.files.iter().map(|(name, _)| &name[..]).collect();
        match self.testcase {
            "multiconnect" => names.chunks(1).map(Vec::from).collect(),
            "resumption" | "zerortt" => vec![names[..1].to_vec(), names[1..].to_vec()],
            _ => vec![names],
        }
    }

    /// Fills the folders that the runner would mount.
    pub fn prepare(&self) -> Result<()> {
        for name in ["www", "downloads", "certs"] {
            fs::create_dir(self.path(name))?;
        }
        Credentials::generate_padded(&self.path("certs"), self.certificate_padding)?;
        for (seed, (name, size)) in (0..).zip(&self.files) {
            fs::write(self.path("www").join(name), seeded(seed, *size))?;
        }
        Ok(())
    }

    /// Checks the hashes, the number of handshakes, the version and the key log.
    pub fn run(self, pairing: Pairing) -> Result<Outcome> {
        self.prepare()?;
        let (relay, output) = match pairing.eddy {
            Side::Client => self.eddy_fetches(pairing.peer)?,
            Side::Server => self.eddy_serves(pairing.peer)?,
        };
        for (seed, (name, size)) in (0..).zip(&self.files) {
            let saved = fs::read(self.path("downloads").join(name)).unwrap_or_default();
            assert_eq!(Hasher::of(&saved), Hasher::of(&seeded(seed, *size)), "{name}: {output}");
        }
        let connections = Trace::read_all(&self.path("qlog"), pairing.eddy)?;
        assert_eq!(connections.len(), self.batches().len(), "handshakes");
        for connection in &connections {
            assert_eq!(connection.first("version_information")["chosen_version"], self.version);
        }
        let secrets = fs::read_to_string(self.path("keys.log"))?;
        assert!(secrets.matches("SERVER_TRAFFIC_SECRET_0").count() >= connections.len());
        Ok(Outcome { connections, datagrams: relay.seen(), output })
    }

    fn eddy_fetches(&self, peer: Peer) -> Result<(Relay, String)> {
        let fetch = |server: SocketAddr| {
            let relay = Relay::start(server, self.link.clone())?;
            let output = endpoint::fetch(self, peer, relay.address)?;
            Ok((relay, output))
        };
        match peer {
            Peer::Ngtcp2 => ngtcp2::with_server(self, fetch),
            Peer::Quinn => quinn::with_server(self, fetch),
        }
    }

    fn eddy_serves(&self, peer: Peer) -> Result<(Relay, String)> {
        let (mut server, address) = endpoint::serve(self, peer)?;
        let relay = Relay::start(address, self.link.clone())?;
        let fetched = match peer {
            Peer::Ngtcp2 => ngtcp2::fetch(self, relay.address),
            Peer::Quinn => quinn::fetch(self, relay.address).map(|()| String::new()),
        };
        server.terminate()?;
        let output = fetched.with_context(|| format!("the server said:\n{}", server.log()))?;
        Ok((relay, server.log() + &output))
    }
}

impl Outcome {
    /// The first connection. Most cases have no other.
    pub fn trace(&self) -> &Trace {
        &self.connections[0]
    }

    pub fn sent_by(&self, side: Side) -> impl Iterator<Item = &Seen> {
        self.datagrams.iter().filter(move |datagram| datagram.from == side)
    }
}
