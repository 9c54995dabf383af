//! The connections of a run. Of one that has ended, only its figures are kept.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use eddy_http::{Code, Link, TcpLink};
use eddy_quic::{Connection, VarInt, ZeroRtt};
use http::Version;
use serde::Serialize;
use tokio::task::JoinSet;

use super::paths;

/// What the statistics need of one connection.
#[derive(Clone, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) http_version: Version,
    pub(crate) quic_version: Option<String>,
    pub(crate) zero_rtt: bool,
    pub(crate) stream_bytes_received: u64,
    pub(crate) stream_bytes_copied: u64,
    pub(crate) paths: Vec<PathFigures>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct PathFigures {
    local: SocketAddr,
    remote: SocketAddr,
    bytes_received: u64,
    rtt_ms: f64,
}

#[derive(Debug)]
enum Entry {
    /// Unlike a [`Link`], this does not keep open a connection that the pool has let go.
    Quic(Connection),
    Tcp(TcpLink),
    Ended(Figures),
}

impl Entry {
    fn quic(&self) -> Option<&Connection> {
        if let Self::Quic(quic) = self { Some(quic) } else { None }
    }

    fn figures(&self) -> Figures {
        let path = |local, remote, bytes_received, rtt: Duration| PathFigures {
            local,
            remote,
            bytes_received,
            rtt_ms: rtt.as_secs_f64() * 1000.0,
        };
        match self {
            Self::Quic(quic) => {
                let (stats, opened) = (quic.stats(), paths::opened(quic));
                Figures {
                    http_version: Version::HTTP_3,
                    quic_version: Some(quic.version().to_string()),
                    zero_rtt: stats.zero_rtt == ZeroRtt::Accepted,
                    stream_bytes_received: stats.stream_bytes_received,
                    stream_bytes_copied: stats.stream_bytes_copied,
                    paths: opened
                        .map(|p| path(p.local, p.remote, p.bytes_received, p.rtt))
                        .collect(),
                }
            }
            Self::Tcp(tcp) => Figures {
                http_version: tcp.version,
                paths: vec![path(tcp.local, tcp.remote, tcp.bytes_received(), tcp.rtt)],
                ..Figures::default()
            },
            Self::Ended(figures) => figures.clone(),
        }
    }
}

/// The connections in the order in which they were made, and the tasks that tend them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Links(Arc<Mutex<(Vec<Entry>, JoinSet<()>)>>);

impl Links {
    fn lock(&self) -> MutexGuard<'_, (Vec<Entry>, JoinSet<()>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn add(&self, link: &Link) {
        let (entries, tenders) = &mut *self.lock();
        while tenders.try_join_next().is_some() {}
        let connection = match link {
            Link::Quic(connection) => connection,
            Link::Tcp(tcp) => return entries.push(Entry::Tcp(tcp.clone())),
            _ => return,
        };
        if let Some(reports) = connection.path_reports() {
            tenders.spawn(paths::show(reports));
        }
        let (links, index) = (self.clone(), entries.len());
        let (quic, endpoint) = (connection.quic().clone(), connection.endpoint().cloned());
        entries.push(Entry::Quic(quic.clone()));
        tenders.spawn(async move {
            quic.closed().await;
            if let Some(endpoint) = endpoint {
                endpoint.wait_idle().await;
            }
            links.lock().0[index] = Entry::Ended(Entry::Quic(quic).figures());
        });
    }

    pub(crate) fn figures(&self) -> Vec<Figures> {
        self.lock().0.iter().map(Entry::figures).collect()
    }

    /// The newest connection, if it is on QUIC and has not ended.
    pub(crate) fn newest(&self) -> Option<Connection> {
        self.lock().0.last()?.quic().cloned()
    }

    pub(crate) fn has_tcp(&self) -> bool {
        self.lock().0.iter().any(|entry| matches!(entry, Entry::Tcp(_)))
    }

    /// Tells the servers, so that they need not wait for a time-out.
    pub(crate) async fn close(&self) {
        let tenders = {
            let (entries, tenders) = &mut *self.lock();
            for quic in entries.iter().filter_map(Entry::quic) {
                quic.close(VarInt::from_u32(Code::H3_NO_ERROR.0 as u32), b"");
            }
            std::mem::take(tenders)
        };
        // They also have yet to warn of paths that never opened.
        tenders.join_all().await;
    }
}
