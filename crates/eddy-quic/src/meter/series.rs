//! The names and labels of the metrics. A label's values are an arm's name or come from a list here.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use eddy_core::{Connection, ConnectionError, ErrorCode, PathStats, Stats, Version, ZeroRtt};
use metrics::{Counter, Gauge, Histogram, Label, SharedString};

/// A counter that follows a field of `S`.
pub(super) struct Total<S> {
    name: &'static str,
    help: &'static str,
    pub(super) read: fn(&S) -> u64,
}

pub(super) const STREAM_TOTALS: [Total<Stats>; 4] = [
    Total {
        name: "eddy_quic_stream_sent_bytes_total",
        help: "Stream data sent, retransmissions included",
        read: |stats| stats.stream_bytes_sent,
    },
    Total {
        name: "eddy_quic_stream_resent_bytes_total",
        help: "Stream data sent more than once",
        read: |stats| stats.stream_bytes_resent,
    },
    Total {
        name: "eddy_quic_stream_received_bytes_total",
        help: "Stream data received, duplicates included",
        read: |stats| stats.stream_bytes_received,
    },
    Total {
        name: "eddy_quic_stream_copied_bytes_total",
        help: "Stream data moved in memory after its decryption",
        read: |stats| stats.stream_bytes_copied,
    },
];

pub(super) const PATH_TOTALS: [Total<PathStats>; 7] = [
    Total {
        name: "eddy_quic_sent_bytes_total",
        help: "UDP payload sent",
        read: |path| path.bytes_sent,
    },
    Total {
        name: "eddy_quic_received_bytes_total",
        help: "UDP payload received",
        read: |path| path.bytes_received,
    },
    Total {
        name: "eddy_quic_sent_packets_total",
        help: "Packets sent",
        read: |path| path.packets.sent,
    },
    Total {
        name: "eddy_quic_lost_packets_total",
        help: "Packets declared lost",
        read: |path| path.packets.lost,
    },
    Total {
        name: "eddy_quic_spuriously_lost_packets_total",
        help: "Packets declared lost and then acknowledged",
        read: |path| path.packets.spuriously_lost,
    },
    Total {
        name: "eddy_quic_ce_marked_packets_total",
        help: "Packets that the network marked as congested",
        read: |path| path.packets.ce_marked,
    },
    Total {
        name: "eddy_quic_migrations_total",
        help: "Moves of a path to other addresses",
        read: |path| path.migrations,
    },
];

const VERSIONS: [Version; 3] = [Version::V1, Version::V2, Version::Reverso];
const KINDS: [&str; 3] = ["full", "resumed", "0rtt"];
const REASONS: [&str; 8] = [
    "local",
    "peer",
    "peer_error",
    "protocol_error",
    "idle",
    "handshake_timeout",
    "reset",
    "plugin",
];

fn reason(error: &ConnectionError) -> &'static str {
    match error {
        ConnectionError::LocallyClosed => "local",
        ConnectionError::PeerApplication { .. }
        | ConnectionError::PeerTransport {
            code: ErrorCode::NO_ERROR | ErrorCode::APPLICATION_ERROR,
            ..
        } => "peer",
        ConnectionError::PeerTransport { .. } => "peer_error",
        ConnectionError::TimedOut => "idle",
        ConnectionError::HandshakeTimedOut | ConnectionError::Unreachable(_) => "handshake_timeout",
        ConnectionError::Reset => "reset",
        // A frame that a plugin cannot read is the peer's fault.
        ConnectionError::Extension(error) if error.code() == ErrorCode::INTERNAL_ERROR => "plugin",
        _ => "protocol_error",
    }
}

/// One arm's metrics. All are registered at once, so that a rate sees the step from zero to one.
#[derive(Debug)]
pub(super) struct Series {
    pub(super) started: Counter,
    pub(super) connections: Gauge,
    pub(super) rtt: Histogram,
    pub(super) streams: [Counter; STREAM_TOTALS.len()],
    pub(super) paths: [Counter; PATH_TOTALS.len()],
    pub(super) open_paths: Gauge,
    pub(super) paths_opened: Counter,
    pub(super) paths_stalled: Counter,
    handshakes: [[Counter; KINDS.len()]; VERSIONS.len()],
    latencies: [Histogram; KINDS.len()],
    retried: Counter,
    failed: Counter,
    closed: [Counter; REASONS.len()],
    plugin_faults: Counter,
}

impl Series {
    pub(super) fn of(arm: &str) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<Box<str>, Arc<Series>>> = Mutex::new(BTreeMap::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all.get(arm).cloned();
        known.unwrap_or_else(|| all.entry(arm.into()).or_insert(Self::register(arm).into()).clone())
    }

    fn register(arm: &str) -> Self {
        let arm = Labels(Vec::new()).and("arm", arm.to_owned());
        let handshakes = |version: Version| {
            let labels = KINDS.map(|it| arm.and("version", version.to_string()).and("kind", it));
            labels.map(|it| it.counter("eddy_quic_handshakes_total", "Handshakes completed"))
        };
        let latency = |kind| {
            let help = "From a client's first packet to the end of its handshake";
            arm.and("kind", kind).histogram("eddy_quic_handshake_seconds", help)
        };
        let closed = |reason| {
            arm.and("reason", reason).counter("eddy_quic_closed_total", "Connections ended")
        };
        Self {
            started: arm.counter("eddy_quic_started_total", "Connections begun"),
            connections: arm.gauge("eddy_quic_connections", "Connections, handshakes included"),
            rtt: arm.histogram("eddy_quic_rtt_seconds", "Smoothed round trips of active paths"),
            streams: STREAM_TOTALS.map(|total| arm.counter(total.name, total.help)),
            paths: PATH_TOTALS.map(|total| arm.counter(total.name, total.help)),
            open_paths: arm.gauge("eddy_quic_paths", "Paths that can carry data"),
            paths_opened: arm.counter("eddy_quic_paths_opened_total", "Paths beyond the first"),
            paths_stalled: arm.counter("eddy_quic_paths_stalled_total", "Paths that fell silent"),
            handshakes: VERSIONS.map(handshakes),
            latencies: KINDS.map(latency),
            retried: arm.counter("eddy_quic_handshakes_retried_total", "Handshakes after a Retry"),
            failed: arm.counter("eddy_quic_handshakes_failed_total", "Handshakes never completed"),
            closed: REASONS.map(closed),
            plugin_faults: arm.counter("eddy_quic_plugin_faults_total", "Plugins that failed"),
        }
    }

    pub(super) fn count_handshake(&self, connection: &Connection, latency: Duration) {
        let stats = connection.stats();
        let kind = if stats.zero_rtt == ZeroRtt::Accepted { 2 } else { usize::from(stats.resumed) };
        if let Some(version) = VERSIONS.iter().position(|&it| it == connection.version()) {
            self.handshakes[version][kind].increment(1);
        }
        self.latencies[kind].record(latency);
        self.retried.increment(stats.retried.into());
    }

    pub(super) fn count_end(&self, connection: &Connection) {
        let reason = connection.error().map(reason);
        if let Some(index) = REASONS.iter().position(|&it| Some(it) == reason) {
            self.closed[index].increment(1);
        }
        self.failed.increment((!connection.is_connected()).into());
        self.plugin_faults.increment((reason == Some("plugin")).into());
    }
}

struct Labels(Vec<Label>);

impl Labels {
    fn and(&self, key: &'static str, value: impl Into<SharedString>) -> Self {
        Self(self.0.iter().cloned().chain([Label::new(key, value)]).collect())
    }

    fn counter(&self, name: &'static str, help: &'static str) -> Counter {
        metrics::describe_counter!(name, help);
        metrics::counter!(name, self.0.clone())
    }

    fn gauge(&self, name: &'static str, help: &'static str) -> Gauge {
        metrics::describe_gauge!(name, help);
        metrics::gauge!(name, self.0.clone())
    }

    fn histogram(&self, name: &'static str, help: &'static str) -> Histogram {
        metrics::describe_histogram!(name, help);
        metrics::histogram!(name, self.0.clone())
    }
}
