//! The file that `--stats-json` writes. Scripts rely on these names.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use eddy_quic::{Connection, ZeroRtt};
use serde::Serialize;

use crate::failure::Failure;

#[derive(Debug, Serialize)]
pub(super) struct Stats {
    quic_version: String,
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
    /// Sums over the connections, and takes the version of the first. `None` if there is none.
    pub(super) fn new<'a>(
        connections: impl Iterator<Item = &'a Connection>,
        bytes: u64,
        elapsed: Duration,
    ) -> Option<Self> {
        let mut connections = connections.peekable();
        let quic_version = connections.peek()?.version().to_string();
        let all: Vec<_> = connections.map(Connection::stats).collect();
        let paths = all.iter().flat_map(|stats| &stats.paths).map(|path| PathStats {
            local: path.local,
            remote: path.remote,
            bytes_received: path.bytes_received,
            rtt_ms: path.rtt.as_secs_f64() * 1000.0,
        });
        Some(Self {
            quic_version,
            http_version: "3",
            zero_rtt: all.iter().any(|stats| stats.zero_rtt == ZeroRtt::Accepted),
            bytes,
            seconds: elapsed.as_secs_f64(),
            stream_bytes_received: all.iter().map(|stats| stats.stream_bytes_received).sum(),
            stream_bytes_copied: all.iter().map(|stats| stats.stream_bytes_copied).sum(),
            paths: paths.collect(),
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
