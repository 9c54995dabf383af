//! The file that `--stats-json` writes. Scripts rely on these names.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use eddy_http::Link;
use eddy_quic::{Connection, ZeroRtt};
use http::Version;
use serde::Serialize;

use super::client::Client;
use super::heads;
use crate::failure::Failure;

#[derive(Debug, Serialize)]
pub(super) struct Stats {
    quic_version: Option<String>,
    http_version: &'static str,
    zero_rtt: bool,
    bytes: u64,
    seconds: f64,
    stream_bytes_received: u64,
    stream_bytes_copied: u64,
    paths: Vec<PathStats>,
}

#[derive(Debug, Serialize)]
struct PathStats {
    local: SocketAddr,
    remote: SocketAddr,
    bytes_received: u64,
    rtt_ms: f64,
}

impl Stats {
    /// Sums over the connections. `None` if there is none.
    pub(super) fn new(client: &Client, bytes: u64, elapsed: Duration) -> Option<Self> {
        let links = client.links.all();
        let version = client.last_version().or(match links.first()? {
            Link::Tcp(tcp) => Some(tcp.version),
            _ => None,
        });
        let version = version.unwrap_or(Version::HTTP_3);
        let quic = links.iter().filter_map(|link| match link {
            Link::Quic(connection) => Some(connection.quic()),
            _ => None,
        });
        let first = quic.clone().next().filter(|_| version == Version::HTTP_3);
        let all: Vec<_> = quic.map(Connection::stats).collect();
        Some(Self {
            quic_version: first.map(|quic| quic.version().to_string()),
            http_version: heads::number(version.max(Version::HTTP_11)),
            zero_rtt: all.iter().any(|stats| stats.zero_rtt == ZeroRtt::Accepted),
            bytes,
            seconds: elapsed.as_secs_f64(),
            stream_bytes_received: all.iter().map(|stats| stats.stream_bytes_received).sum(),
            stream_bytes_copied: all.iter().map(|stats| stats.stream_bytes_copied).sum(),
            paths: links.iter().flat_map(paths).collect(),
        })
    }

    pub(super) fn save(&self, path: &Path) -> Result<(), Failure> {
        let json = serde_json::to_string_pretty(self).map_err(io::Error::from);
        let saved = json.and_then(|json| match path.to_str() {
            Some("-") => writeln!(io::stdout(), "{json}"),
            _ => std::fs::write(path, json + "\n"),
        });
        saved.map_err(|error| Failure::file("write the statistics to", path, error))
    }
}

fn paths(link: &Link) -> Vec<PathStats> {
    let path = |local, remote, bytes_received, rtt: Duration| PathStats {
        local,
        remote,
        bytes_received,
        rtt_ms: rtt.as_secs_f64() * 1000.0,
    };
    match link {
        Link::Quic(connection) => {
            let all = super::paths::opened(connection.quic());
            all.map(|p| path(p.local, p.remote, p.bytes_received, p.rtt)).collect()
        }
        Link::Tcp(tcp) => vec![path(tcp.local, tcp.remote, tcp.bytes_received(), tcp.rtt)],
        _ => Vec::new(),
    }
}
