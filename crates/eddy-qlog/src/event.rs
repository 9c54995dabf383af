//! The `data` of qlog's events. The frequent ones are types, which serialize without allocating.

use std::net::SocketAddr;
use std::time::Duration;

use eddy_core::multipath::PathId;
use eddy_core::observe::Packet;
use eddy_core::{ConnectionError, ErrorCode, PacketKind, PathStats, Side};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::frame::{Hex, LoggedFrame, Raw, UNKNOWN, error_name};

/// To the microsecond.
pub(crate) fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

pub(crate) fn side_name(side: Side) -> &'static str {
    match side {
        Side::Client => "client",
        Side::Server => "server",
    }
}

pub(crate) fn initiator(is_local: bool) -> &'static str {
    if is_local { "local" } else { "remote" }
}

/// qlog has no field for it, so it is left out where there may be only one path.
fn path_id(path: PathId) -> Option<u64> {
    (path != PathId::FIRST).then_some(path.into())
}

#[derive(Serialize)]
pub(crate) struct Header {
    #[serde(skip_serializing_if = "Option::is_none")]
    path_id: Option<u64>,
    packet_type: &'static str,
    packet_number: u64,
}

impl Header {
    pub(crate) fn new(path: PathId, kind: PacketKind, packet_number: u64) -> Self {
        let packet_type = match kind {
            PacketKind::Initial => "initial",
            PacketKind::ZeroRtt => "0RTT",
            PacketKind::Handshake => "handshake",
            PacketKind::OneRtt => "1RTT",
        };
        Self { path_id: path_id(path), packet_type, packet_number }
    }
}

#[derive(Serialize)]
pub(crate) struct LoggedPacket<'a> {
    header: Header,
    raw: Raw,
    #[serde(serialize_with = "frames")]
    frames: &'a Packet<'a>,
}

impl<'a> LoggedPacket<'a> {
    pub(crate) fn new(packet: &'a Packet<'a>) -> Self {
        let header = Header::new(packet.path, packet.kind, packet.number);
        Self { header, raw: Raw::whole(packet.size), frames: packet }
    }
}

fn frames<S: Serializer>(packet: &Packet<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(packet.all_frames().map(LoggedFrame))
}

#[derive(Serialize)]
pub(crate) struct StateChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) path_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) old: Option<&'static str>,
    pub(crate) new: &'static str,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Metrics {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) path_id: Option<u64>,
    min_rtt: f64,
    smoothed_rtt: f64,
    congestion_window: u64,
    bytes_in_flight: u64,
}

impl Metrics {
    pub(crate) fn new(path: &PathStats) -> Self {
        Self {
            path_id: path_id(path.id),
            min_rtt: millis(path.min_rtt),
            smoothed_rtt: millis(path.rtt),
            congestion_window: path.window,
            bytes_in_flight: path.in_flight,
        }
    }
}

pub(crate) fn address(address: SocketAddr) -> Value {
    match address {
        SocketAddr::V4(address) => json!({ "ip_v4": address.ip(), "port_v4": address.port() }),
        SocketAddr::V6(address) => json!({ "ip_v6": address.ip(), "port_v6": address.port() }),
    }
}

pub(crate) fn alpn(protocol: &[u8]) -> Value {
    match str::from_utf8(protocol) {
        Ok(text) => json!({ "string_value": text }),
        Err(_) => json!({ "byte_value": Hex(protocol) }),
    }
}

fn fault(initiator: &str, code: ErrorCode, reason: &str) -> Value {
    json!({
        "initiator": initiator,
        "trigger": if code == ErrorCode::NO_ERROR { "clean" } else { "error" },
        "connection_error": error_name(code),
        "error_code": u64::from(code),
        "reason": reason,
    })
}

pub(crate) fn closed(error: &ConnectionError) -> Value {
    let (initiator, trigger) = match error {
        ConnectionError::Transport(found) => {
            return fault("local", found.code(), &found.to_string());
        }
        ConnectionError::PeerTransport { code, reason, .. } => {
            return fault("remote", *code, &String::from_utf8_lossy(reason));
        }
        ConnectionError::PeerApplication { code, reason } => {
            return json!({
                "initiator": "remote",
                "trigger": "application",
                "application_error": UNKNOWN,
                "error_code": u64::from(*code),
                "reason": String::from_utf8_lossy(reason),
            });
        }
        ConnectionError::Reset => ("remote", "stateless_reset"),
        ConnectionError::LocallyClosed => ("local", "application"),
        ConnectionError::TimedOut => ("local", "idle_timeout"),
        ConnectionError::HandshakeTimedOut => ("local", "handshake_timeout"),
        ConnectionError::VersionMismatch => ("local", "version_mismatch"),
        _ => ("local", "error"),
    };
    json!({ "initiator": initiator, "trigger": trigger, "reason": error.to_string() })
}

#[cfg(test)]
mod tests {
    use qlog::events::quic::ConnectionClosed;

    use super::*;

    #[test]
    fn every_kind_of_close_is_read_with_its_trigger() {
        let peer = |code| fault("remote", code, "why");
        for (event, trigger) in [
            (peer(ErrorCode::NO_ERROR), "Clean"),
            (peer(ErrorCode::VERSION_NEGOTIATION_ERROR), "Error"),
            (closed(&ConnectionError::Reset), "StatelessReset"),
            (closed(&ConnectionError::TimedOut), "IdleTimeout"),
            (closed(&ConnectionError::HandshakeTimedOut), "HandshakeTimeout"),
            (closed(&ConnectionError::VersionMismatch), "VersionMismatch"),
            (closed(&ConnectionError::EarlyDataRejected), "Error"),
        ] {
            let read: ConnectionClosed = serde_json::from_value(event).unwrap();
            assert_eq!(format!("{:?}", read.trigger.unwrap()), trigger);
        }
    }
}
