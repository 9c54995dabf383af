//! The file that `--stats-json` writes. Scripts rely on these names.

use std::time::Duration;

use http::Version;
use serde::Serialize;

use super::client::Client;
use super::heads;
use crate::client::links::PathFigures;

#[derive(Debug, Serialize)]
pub(super) struct Stats {
    quic_version: Option<String>,
    http_version: &'static str,
    zero_rtt: bool,
    bytes: u64,
    seconds: f64,
    stream_bytes_received: u64,
    stream_bytes_copied: u64,
    paths: Vec<PathFigures>,
}

impl Stats {
    /// Sums over the connections. `None` if there is none.
    pub(super) fn new(client: &Client, bytes: u64, elapsed: Duration) -> Option<Self> {
        let all = client.links.figures();
        let version = client.last_version().unwrap_or(all.first()?.http_version);
        let quic_version = all.iter().find_map(|link| link.quic_version.clone());
        Some(Self {
            quic_version: quic_version.filter(|_| version == Version::HTTP_3),
            http_version: heads::number(version.max(Version::HTTP_11)),
            zero_rtt: all.iter().any(|stats| stats.zero_rtt),
            bytes,
            seconds: elapsed.as_secs_f64(),
            stream_bytes_received: all.iter().map(|stats| stats.stream_bytes_received).sum(),
            stream_bytes_copied: all.iter().map(|stats| stats.stream_bytes_copied).sum(),
            paths: all.into_iter().flat_map(|link| link.paths).collect(),
        })
    }
}
