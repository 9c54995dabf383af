//! What one client does.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_http::{ClientConnection, Config};
use eddy_quic::multipath::{PathState, PathStatus};
use eddy_quic::{Connection, Version, ZeroRtt};
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::crowd::Crowd;
use crate::relay::Relay;
use crate::tally::CONNECTIONS;
use crate::{Result, files};

/// A connection that gets no stream data for this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// Makes one short connection after another.
pub(crate) async fn come_and_go(crowd: Arc<Crowd>, mut rng: Rng, end: Instant) -> Result {
    while Instant::now() < end {
        if rng.u8(..10) == 0 {
            timeout(PATIENCE, over_tcp(&crowd, &mut rng)).await??;
            continue;
        }
        let is_relayed = rng.u8(..4) > 0;
        let mut visit = Visit::begin(&crowd, rng.fork(), is_relayed).await?;
        for _ in 0..rng.u8(..3) {
            visit.round().await?;
        }
        visit.leave().await?;
    }
    Ok(())
}

/// Keeps one connection busy, so that whatever its streams, paths and keys leave in it adds up.
pub(crate) async fn stay(crowd: Arc<Crowd>, rng: Rng, end: Instant) -> Result {
    let mut visit = Visit::begin(&crowd, rng, true).await?;
    while Instant::now() < end {
        visit.round().await?;
    }
    visit.leave().await
}

async fn over_tcp(crowd: &Crowd, rng: &mut Rng) -> Result {
    let client = crowd.tcp_client(rng);
    let (request, expected) = crowd.files.choose(crowd.server.port(), rng);
    files::check(client.send(request).await?, &expected).await?;
    crowd.tally.add("TCP connections", 1u8);
    client.close().await;
    Ok(())
}

/// One HTTP/3 connection.
struct Visit<'a> {
    crowd: &'a Crowd,
    http: ClientConnection,
    relay: Option<Relay>,
    rng: Rng,
}

impl<'a> Visit<'a> {
    async fn begin(crowd: &'a Crowd, mut rng: Rng, is_relayed: bool) -> Result<Self> {
        let relay =
            if is_relayed { Some(Relay::start(crowd.server, rng.fork()).await?) } else { None };
        let address = relay.as_ref().map_or(crowd.server, |relay| relay.address);
        let connecting =
            crowd.endpoint.connect_with(crowd.config(&mut rng), address, "localhost")?;
        let http = ClientConnection::new(connecting.with_early_data().await?, &Config::default());
        let mut visit = Self { crowd, http, relay, rng };
        let (first, second) = (visit.rng.fork(), visit.rng.fork());
        let opening = async {
            visit.fetch(first).await?;
            visit.quic().handshake().await?;
            // An answer to this shows that the server is through too, and lets addresses change.
            visit.fetch(second).await
        };
        visit.finish(opening).await?;
        visit.count();
        Ok(visit)
    }

    fn count(&self) {
        let (tally, quic) = (&self.crowd.tally, self.quic());
        tally.add(CONNECTIONS, 1u8);
        tally.add("connections with 0-RTT", quic.stats().zero_rtt == ZeroRtt::Accepted);
        tally.add("connections in VReverso", quic.version() == Version::Reverso);
        tally.add("connections in version 1", quic.version() == Version::V1);
        tally.add("connections in version 2", quic.version() == Version::V2);
    }

    fn quic(&self) -> &Connection {
        self.http.quic()
    }

    /// Waits for `work`, and describes the connection if that fails or hangs.
    async fn finish<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (quic, mut work) = (self.quic(), pin!(work));
        let outcome = loop {
            let received = quic.stats().stream_bytes_received;
            match timeout(PATIENCE, &mut work).await {
                Ok(outcome) => break outcome,
                // An overloaded machine is slow, but gets on.
                Err(_) if quic.stats().stream_bytes_received > received => {}
                Err(hung) => break Err(hung.into()),
            }
        };
        outcome
            .map_err(|error| format!("{error}, on {}: {:#?}", quic.version(), quic.stats()).into())
    }

    /// Fetches a few files at once, and changes something while they are under way.
    async fn round(&mut self) -> Result {
        let mut rng = self.rng.fork();
        let fetches: Vec<_> = (0..rng.u8(1..6)).map(|_| self.fetch(rng.fork())).collect();
        let disturbance = async {
            sleep(Duration::from_millis(rng.u64(..30))).await;
            self.disturb(&mut rng).await;
            Ok(())
        };
        self.finish(async { tokio::try_join!(try_join_all(fetches), disturbance) }).await.map(drop)
    }

    async fn fetch(&self, mut rng: Rng) -> Result {
        let (request, expected) = self.crowd.files.choose(self.crowd.server.port(), &mut rng);
        let response = self.http.send(request).await?;
        if rng.u8(..10) == 0 {
            self.crowd.tally.add("responses cancelled", 1u8);
            return Ok(());
        }
        files::check(response, &expected).await?;
        self.crowd.tally.add("responses checked", 1u8);
        self.crowd.tally.add("bytes checked", expected.len() as u64);
        Ok(())
    }

    /// Any of these may be refused, for example because the last one was too recent.
    async fn disturb(&self, rng: &mut Rng) {
        let quic = self.quic();
        let (what, is_done) = match rng.u8(..7) {
            0 => ("migrations", self.spare_address().is_some_and(|to| quic.migrate(to).is_ok())),
            1 => ("NAT rebindings", self.relay.as_ref().map(Relay::rebind).is_some()),
            2 => ("paths opened", self.open_path().await),
            3 => ("paths closed", self.close_path(rng)),
            4 => ("key updates", quic.update_keys()),
            5 => ("connection IDs changed", quic.rotate_connection_id()),
            _ => ("calls to a plugin", quic.plugin_control(1, &[]).is_ok()),
        };
        self.crowd.tally.add(what, is_done);
    }

    fn live_paths(&self) -> Vec<eddy_quic::PathStats> {
        let mut paths = self.quic().paths();
        paths.retain(|path| !matches!(path.state, PathState::Closed(_)));
        paths
    }

    /// One of the endpoint's addresses that no path is using.
    fn spare_address(&self) -> Option<SocketAddr> {
        let paths = self.live_paths();
        let is_spare = |address: &SocketAddr| paths.iter().all(|path| path.local != *address);
        self.crowd.endpoint.local_addrs().into_iter().find(is_spare)
    }

    async fn open_path(&self) -> bool {
        let (quic, Some(local)) = (self.quic(), self.spare_address()) else { return false };
        quic.open_path(local, quic.remote_address(), PathStatus::Available).await.is_ok()
    }

    fn close_path(&self, rng: &mut Rng) -> bool {
        rng.choice(self.live_paths()).is_some_and(|path| self.quic().close_path(path.id).is_ok())
    }

    /// Closes the connection, perhaps with a response under way and perhaps unheard.
    async fn leave(mut self) -> Result {
        let (request, _) = self.crowd.files.choose(self.crowd.server.port(), &mut self.rng);
        let _unread = self.finish(async { Ok(self.http.send(request).await?) }).await?;
        if self.rng.u8(..5) == 0 {
            self.crowd.tally.add("clients that vanished", self.relay.take().is_some());
        }
        self.http.close().await;
        // The relay has to outlast the close, to carry it.
        sleep(Duration::from_millis(20)).await;
        Ok(())
    }
}
