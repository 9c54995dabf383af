//! Turns what one connection reports into qlog events.

use std::any::Any;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use eddy_core::multipath::PathId;
use eddy_core::observe::{Observation, Observer};
use eddy_core::{ConnectionId, PathStats, Route, Side};
use serde::Serialize;
use serde_json::{Value, json};

use crate::event::{self, Header, LoggedPacket, Metrics, StateChange};
use crate::file::LogFile;
use crate::frame::Raw;
use crate::{http3, parameters};

/// So that a quiet connection can be followed while it runs.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// How many of the application's events may wait for their time.
const MAX_UNTIMED: usize = 64;
const MAX_PATHS: usize = 256;
const EVENT_SCHEMAS: [&str; 3] = [
    "urn:ietf:params:qlog:events:quic-12",
    "urn:ietf:params:qlog:events:http3-12",
    "urn:ietf:params:qlog:events:loglevel-13",
];

#[derive(Serialize)]
struct Record<D> {
    time: f64,
    name: &'static str,
    data: D,
}

pub(crate) struct Trace {
    file: LogFile,
    side: Side,
    start: Instant,
    /// Both count from `start`.
    time: Duration,
    next_flush: Duration,
    routes: u64,
    /// What was last logged of a path.
    latest: Option<(Metrics, u16)>,
    /// The congestion state of each path.
    states: BTreeMap<PathId, &'static str>,
    /// What the application has sent. The connection has no clock, so these get the time of its next event.
    untimed: Vec<(&'static str, Value)>,
    is_closed: bool,
}

impl Trace {
    pub(crate) fn new(file: LogFile, side: Side, id: ConnectionId, start: Instant) -> Self {
        let (time, next_flush) = (Duration::ZERO, Duration::ZERO);
        let (routes, latest, states, untimed, is_closed) = Default::default();
        let mut trace = Self {
            file,
            side,
            start,
            time,
            next_flush,
            routes,
            latest,
            states,
            untimed,
            is_closed,
        };
        let side = event::side_name(side);
        trace.push(&json!({
            "file_schema": "urn:ietf:params:qlog:file:sequential",
            "serialization_format": "application/qlog+json-seq",
            "trace": {
                "vantage_point": { "name": concat!("eddy ", env!("CARGO_PKG_VERSION")), "type": side },
                "event_schemas": EVENT_SCHEMAS,
                "common_fields": {
                    "group_id": id.to_string(),
                    "time_format": "relative_to_epoch",
                    "reference_time": { "clock_type": "monotonic", "epoch": "unknown" },
                },
            },
        }));
        trace
    }

    fn push(&mut self, record: &impl Serialize) {
        let (time, name) = (event::millis(self.time), "loglevel:warning");
        self.file.push(record, |reason| Record { time, name, data: json!({ "message": reason }) });
    }

    fn log(&mut self, name: &'static str, data: impl Serialize) {
        self.push(&Record { time: event::millis(self.time), name, data });
    }

    fn on_route(&mut self, path: PathId, route: Route) {
        let (local, remote) = (event::address(route.local), event::address(route.remote));
        match self.routes {
            0 => self.log("quic:connection_started", json!({ "local": local, "remote": remote })),
            id => self.log(
                "quic:tuple_assigned",
                json!({
                    "tuple_id": id.to_string(),
                    "path_id": u64::from(path),
                    "tuple_local": local,
                    "tuple_remote": remote,
                }),
            ),
        }
        self.routes += 1;
    }

    fn on_path(&mut self, path: &PathStats) {
        let metrics = Metrics::new(path);
        let before = self.latest.replace((metrics, path.mtu));
        let before = before.filter(|(before, _)| before.path_id == metrics.path_id);
        if before.is_none_or(|(before, _)| before != metrics) {
            self.log("quic:recovery_metrics_updated", metrics);
        }
        if let Some((_, old)) = before.filter(|&(_, old)| old != path.mtu) {
            self.log("quic:mtu_updated", json!({ "old": old, "new": path.mtu }));
        }
        let (old, new) =
            (self.states.insert(path.id, path.congestion_state), path.congestion_state);
        if old != Some(new) {
            self.log(
                "quic:congestion_state_updated",
                StateChange { path_id: metrics.path_id, old, new },
            );
        }
        // Path IDs only grow, and no connection has more paths at once.
        if self.states.len() > MAX_PATHS {
            self.states.pop_first();
        }
    }

    fn log_untimed(&mut self) {
        for (name, data) in std::mem::take(&mut self.untimed) {
            self.log(name, data);
        }
    }

    fn record(&mut self, observation: &Observation<'_>) {
        match *observation {
            Observation::PacketSent(ref packet) => {
                self.log("quic:packet_sent", LoggedPacket::new(packet));
            }
            Observation::PacketReceived(ref packet) => {
                self.log("quic:packet_received", LoggedPacket::new(packet));
            }
            Observation::PacketLost { path, kind, number, .. } => {
                self.log("quic:packet_lost", json!({ "header": Header::new(path, kind, number) }));
            }
            Observation::PacketDropped { size, reason, .. } => {
                let data = json!({ "raw": Raw::whole(size), "details": reason });
                self.log("quic:packet_dropped", data);
            }
            Observation::PathUpdated(path) => self.on_path(path),
            Observation::RouteChosen(path, route) => self.on_route(path, route),
            Observation::Parameters(ref list) => {
                self.log("quic:parameters_set", parameters::logged(list, list.sender == self.side));
            }
            Observation::Connected { version, alpn, .. } => {
                let version = format!("{:08x}", version.number());
                self.log("quic:version_information", json!({ "chosen_version": version }));
                if let Some(alpn) = alpn {
                    self.log("quic:alpn_information", json!({ "chosen_alpn": event::alpn(alpn) }));
                }
            }
            Observation::KeysUpdated(phase) => {
                for key in ["client_1rtt_secret", "server_1rtt_secret"] {
                    self.log("quic:key_updated", json!({ "key_type": key, "key_phase": phase }));
                }
            }
            Observation::Closed(error) => {
                self.is_closed = true;
                self.log("quic:connection_closed", event::closed(error));
            }
            _ => {}
        }
    }
}

impl Observer for Trace {
    fn observe(&mut self, now: Instant, observation: &Observation<'_>) {
        if self.file.has_ended() {
            return;
        }
        // Two threads may read the clock in one order and lock the connection in the other.
        self.time = self.time.max(now.saturating_duration_since(self.start));
        self.log_untimed();
        self.record(observation);
        // A program may exit right after closing, without dropping the connection.
        if self.is_closed || self.time >= self.next_flush {
            self.next_flush = self.time + FLUSH_INTERVAL;
            self.file.flush();
        }
    }

    fn observe_application(&mut self, record: &dyn Any) {
        let record = record.downcast_ref::<eddy_h3::session::record::Record>();
        let Some(record) = record.filter(|_| !self.file.has_ended()) else { return };
        self.untimed.extend(http3::event(record));
        if !record.is_sent || self.untimed.len() >= MAX_UNTIMED {
            self.log_untimed();
        }
    }
}
