//! What the tests share: seeded workloads, and running a server beside a client.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use harness::credentials::Credentials;
use harness::data::{Hasher, seeded};
use harness::relay::{Link, Relay};
use harness::setup::{Purpose, Setup};
use harness::stacks::{Reply, Service, Stack, Version};
use tempfile::TempDir;

/// What a test transfers, and over what link.
#[derive(Clone, Copy)]
pub enum Work {
    /// One stream, several times larger than any initial window.
    Bulk,
    /// More streams than may be open at once, from one byte to many packets.
    ManyStreams,
    /// A few large streams over a link that drops datagrams.
    Lossy,
}

const LOSS: f64 = 0.02;

/// Credentials and seeded files in a temporary folder.
pub struct Fixture {
    folder: TempDir,
    work: Work,
    pub credentials: Credentials,
    /// Each file's path in a URL, and its contents.
    pub files: Vec<(String, Bytes)>,
}

impl Fixture {
    pub fn new(work: Work) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let sizes = match work {
            Work::Bulk => vec![20_000_003],
            Work::ManyStreams => (0..300).map(|index| 1 + index * index).collect(),
            Work::Lossy => vec![3_000_001, 1_000_002, 500_003],
        };
        let file = |(seed, len)| (format!("/file-{seed}"), seeded(seed, len));
        let credentials = Credentials::generate(folder.path())?;
        Ok(Self { folder, work, credentials, files: (0..).zip(sizes).map(file).collect() })
    }

    /// A path in the temporary folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes the files into a folder of their own.
    pub fn site(&self) -> Result<PathBuf> {
        fs::create_dir(self.path("site"))?;
        for (path, contents) in &self.files {
            fs::write(self.path(&format!("site{path}")), contents)?;
        }
        Ok(self.path("site"))
    }

    pub fn setup(&self, purpose: Purpose) -> Setup {
        Setup { credentials: self.credentials.clone(), purpose }
    }

    /// Runs `client` against `server`, through a relay if the work is lossy.
    pub fn over_link(
        &self,
        server: SocketAddr,
        client: impl FnOnce(SocketAddr) -> Result<()>,
    ) -> Result<Option<Relay>> {
        let Work::Lossy = self.work else { return client(server).map(|()| None) };
        let relay = Relay::start(server, Link { loss: LOSS, ..Link::default() })?;
        client(relay.address)?;
        ensure!(relay.dropped() > 0, "the relay lost nothing");
        Ok(Some(relay))
    }

    /// Runs `client` against a server that echoes raw streams or serves the files over HTTP/3, and
    /// checks the version that the server saw.
    pub fn with_server(
        &self,
        server: Stack,
        purpose: Purpose,
        version: Version,
        client: impl FnOnce(SocketAddr) -> Result<()>,
    ) -> Result<()> {
        let files: HashMap<_, _> = self.files.iter().cloned().collect();
        let reply: Reply = match purpose {
            Purpose::Http3 => {
                Arc::new(move |path| [files[&*String::from_utf8_lossy(&path)].clone()].into())
            }
            _ => Arc::new(|request| [request.into()].into()),
        };
        let (sender, address) = mpsc::channel();
        let listening = Box::new(move |address| sender.send(address).expect("the test waits"));
        let setup = self.setup(purpose);
        let server = thread::spawn(move || server.serve(&setup, Service { listening, reply }));

        let address = address.recv().context("the server did not start");
        // The relay lives on, to carry the client's close.
        let client = address.and_then(|address| self.over_link(address, client));
        let server = server.join().expect("the server panicked");
        client.with_context(|| format!("the client failed; the server ended with {server:?}"))?;
        assert_eq!(server.context("the server failed")?, Some(version), "the server's version");
        Ok(())
    }

    /// Has `client` get every file back from `server`, and checks the hashes and the version.
    pub fn fetch(
        &self,
        client: Stack,
        purpose: Purpose,
        version: Version,
        server: SocketAddr,
    ) -> Result<()> {
        let request = |(path, contents): &(String, Bytes)| match purpose {
            Purpose::Http3 => path.clone().into(),
            _ => contents.clone(),
        };
        let requests: Vec<_> = self.files.iter().map(request).collect();
        let fetched = client.fetch::<Hasher>(&self.setup(purpose), server, &requests)?;
        assert_eq!(fetched.version, Some(version), "the client's version");
        assert_eq!(fetched.replies.len(), self.files.len());
        for (reply, (path, contents)) in fetched.replies.into_iter().zip(&self.files) {
            assert_eq!(reply.finish(), Hasher::of(contents), "{path}");
        }
        Ok(())
    }
}

/// Both ends in this process.
pub fn exchange(
    client: Stack,
    server: Stack,
    purpose: Purpose,
    version: Version,
    work: Work,
) -> Result<()> {
    let fixture = Fixture::new(work)?;
    fixture.with_server(server, purpose, version, |at| fixture.fetch(client, purpose, version, at))
}

/// Makes a module with one test for each kind of [`Work`].
macro_rules! each_work {
    ($($name:ident: |$work:ident| $test:expr;)*) => {$(
        mod $name {
            use super::*;
            use crate::fixture::Work;

            fn run($work: Work) -> anyhow::Result<()> {
                $test
            }

            #[test]
            fn bulk() -> anyhow::Result<()> {
                run(Work::Bulk)
            }

            #[test]
            fn many_streams() -> anyhow::Result<()> {
                run(Work::ManyStreams)
            }

            #[test]
            fn lossy() -> anyhow::Result<()> {
                run(Work::Lossy)
            }
        }
    )*};
}
pub(crate) use each_work;
