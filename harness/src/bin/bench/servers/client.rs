//! The clients, which are the same for every server: quinn's for bare QUIC, and Eddy's on QUIC v1
//! for HTTP/3. They check every byte.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use eddy_http::{ClientConnection, Code};
use harness::credentials::{Credentials, SERVER_NAME};
use harness::data::{PatternCheck, Sink};
use harness::setup::{LOOPBACK, Setup};
use harness::stacks::{self, Offer};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::work::{self, FILES, Protocol};

/// How many handshakes are under way at once. No server asks for a Retry with so few.
const HANDSHAKES_AT_ONCE: usize = 32;
/// A burst of this many closes fits a server's socket buffer.
const CLOSES_AT_ONCE: usize = 100;
const TIME_LIMIT: Duration = Duration::from_secs(300);

pub struct Client {
    endpoint: Endpoint,
    setup: Setup,
    runtime: Runtime,
}

#[derive(Clone)]
enum Endpoint {
    Quic(quinn::Endpoint),
    Http3(eddy_quic::Endpoint),
}

#[derive(Clone)]
pub enum Connection {
    Quic(quinn::Connection),
    Http3(ClientConnection),
}

impl Client {
    pub fn new(protocol: Protocol, credentials: &Credentials) -> Result<Self> {
        let (runtime, setup) = (work::runtime()?, protocol.setup(credentials.clone()));
        let _entered = runtime.enter();
        let endpoint = match protocol {
            Protocol::Quic => Endpoint::Quic(stacks::quinn::endpoint(None)?),
            Protocol::Http3 => Endpoint::Http3(eddy_quic::Endpoint::client(LOOPBACK)?),
        };
        Ok(Self { endpoint, setup, runtime })
    }

    /// Makes `count` connections, each of which has had one answer.
    pub fn connect(&self, server: SocketAddr, count: usize) -> Result<Vec<Connection>> {
        self.handshakes(server, count, true)
    }

    /// The same, but each is closed as soon as it has its answer.
    pub fn connect_and_close(&self, server: SocketAddr, count: usize) -> Result<()> {
        self.handshakes(server, count, false).map(drop)
    }

    /// Keeps `streams` requests going on each connection, until each stream has made `each`.
    pub fn request(&self, connections: &[Connection], streams: usize, each: usize) -> Result<()> {
        let _entered = self.runtime.enter();
        let mut tasks = JoinSet::new();
        let askers = connections.len() * streams;
        for (asker, connection) in connections.iter().cycle().take(askers).enumerate() {
            let connection = connection.clone();
            tasks.spawn(async move {
                for turn in 0..each {
                    connection.fetch(uri(asker + turn * askers)).await?;
                }
                Ok(Vec::new())
            });
        }
        self.join(tasks).map(drop)
    }

    /// Closes HTTP/3 connections no faster than the server answers on the `last` one.
    pub fn leave(&self, connections: Vec<Connection>, last: &Connection) -> Result<()> {
        for group in connections.chunks(CLOSES_AT_ONCE) {
            group.iter().for_each(Connection::close);
            self.request(std::slice::from_ref(last), 1, 2)?;
        }
        last.close();
        Ok(())
    }

    /// Lets the time pass while the connections go on answering.
    pub fn rest(&self, time: Duration) {
        self.runtime.block_on(async { sleep(time).await });
    }

    fn handshakes(&self, server: SocketAddr, count: usize, keep: bool) -> Result<Vec<Connection>> {
        let _entered = self.runtime.enter();
        let (endpoint, mut tasks) = (self.endpoint.afresh(&self.setup)?, JoinSet::new());
        for first in 0..HANDSHAKES_AT_ONCE {
            let endpoint = endpoint.clone();
            tasks.spawn(async move {
                let mut kept = Vec::new();
                for _ in (first..count).step_by(HANDSHAKES_AT_ONCE) {
                    let connection = endpoint.connect(server).await?;
                    if keep { kept.push(connection) } else { connection.close() }
                }
                Ok(kept)
            });
        }
        self.join(tasks)
    }

    fn join(&self, mut tasks: JoinSet<Result<Vec<Connection>>>) -> Result<Vec<Connection>> {
        let all = async {
            let mut connections = Vec::new();
            while let Some(task) = tasks.join_next().await {
                connections.extend(task??);
            }
            Ok(connections)
        };
        self.runtime.block_on(timeout(TIME_LIMIT, all)).context("the server stalled")?
    }
}

fn uri(index: usize) -> Uri {
    static URIS: LazyLock<Vec<Uri>> = LazyLock::new(|| {
        let text = |index| format!("https://{SERVER_NAME}/{}", work::file_name(index));
        (0..FILES).map(|index| text(index).parse().expect("it is a URL")).collect()
    });
    URIS[index % FILES].clone()
}

impl Endpoint {
    /// With new settings, which hold no address tokens. All servers have the same name, and nginx
    /// refuses another's token.
    fn afresh(&self, setup: &Setup) -> Result<Self> {
        let mut endpoint = self.clone();
        match &mut endpoint {
            Self::Quic(quinn) => {
                quinn.set_default_client_config(stacks::quinn::client_config(setup)?)
            }
            Self::Http3(eddy) => {
                eddy.set_default_client_config(stacks::eddy::client_config(setup, Offer::OnlyV1)?)
            }
        }
        Ok(endpoint)
    }

    async fn connect(&self, server: SocketAddr) -> Result<Connection> {
        match self {
            Self::Quic(endpoint) => {
                let quic = endpoint.connect(server, SERVER_NAME)?.await?;
                let greeting = quic.accept_uni().await?.read_to_end(1).await?;
                ensure!(greeting == work::content()[..1], "the server sent {greeting:?}");
                Ok(Connection::Quic(quic))
            }
            Self::Http3(endpoint) => {
                let quic = endpoint.connect(server, SERVER_NAME)?.await?;
                let connection =
                    Connection::Http3(ClientConnection::new(quic, &Default::default()));
                connection.fetch(uri(0)).await?;
                Ok(connection)
            }
        }
    }
}

impl Connection {
    pub fn is_open(&self) -> bool {
        match self {
            Self::Quic(quic) => quic.close_reason().is_none(),
            Self::Http3(http) => http.is_open(),
        }
    }

    fn close(&self) {
        match self {
            Self::Quic(quic) => quic.close(0u32.into(), b""),
            Self::Http3(http) => http.quic().close((Code::H3_NO_ERROR.0 as u32).into(), b""),
        }
    }

    async fn fetch(&self, uri: Uri) -> Result<()> {
        let Self::Http3(http) = self else { bail!("bare QUIC has no requests") };
        let mut response = http.send(Request::get(uri).body(Empty::<Bytes>::new())?).await?;
        ensure!(response.status() == StatusCode::OK, "the status is {}", response.status());
        let mut check = PatternCheck::default();
        while let Some(frame) = response.frame().await {
            frame?.data_ref().inspect(|data| check.put(data));
        }
        check.expect(work::content().len() as u64)
    }
}
