//! Frames as qlog spells them.

use std::borrow::Cow;
use std::fmt;

use eddy_core::multipath::PathStatus;
use eddy_core::observe::{Ack, AnyFrame, Frame, PathFrame, StreamSpan};
use eddy_core::{Dir, ErrorCode};
use serde::ser::{Serialize, SerializeMap, Serializer};

const IMMEDIATE_ACK: u64 = 0x1f;
const ACK_FREQUENCY: u64 = 0xaf;

/// What qlog calls an error that it has no name for, such as any of an application's.
pub(crate) const UNKNOWN: &str = "unknown";

/// Adds entries to a map that is being serialized.
macro_rules! put {
    ($map:expr, $($key:ident: $value:expr),+) => {{
        $($map.serialize_entry(stringify!($key), &$value)?;)+
    }};
}

pub(crate) struct LoggedFrame<'a>(pub(crate) AnyFrame<'a>);

impl Serialize for LoggedFrame<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let frame = match self.0 {
            AnyFrame::Known(frame) => frame,
            AnyFrame::Extension { ty, body } => {
                put!(map, frame_type: UNKNOWN, frame_type_bytes: ty, raw: Raw::payload(body.len()));
                return map.end();
            }
        };
        match frame {
            Frame::Ack(ack) => put_ack(&mut map, &ack)?,
            Frame::Stream(StreamSpan { id, offset, len, fin }, _) => {
                put!(map, frame_type: "stream", stream_id: u64::from(id), offset: offset, fin: fin);
                put!(map, raw: Raw::payload(len as usize));
            }
            Frame::Crypto { offset, data } => {
                put!(map, frame_type: "crypto", offset: offset, raw: Raw::payload(data.len()));
            }
            Frame::Datagram(data) => {
                put!(map, frame_type: "datagram", raw: Raw::payload(data.len()))
            }
            Frame::Padding(len) => put!(map, frame_type: "padding", raw: Raw::payload(len)),
            Frame::Path(path, frame) => {
                put!(map, path_id: u64::from(path));
                put_path_frame(&mut map, frame)?;
            }
            frame => put_stream_control(&mut map, frame)?,
        }
        map.end()
    }
}

fn put_ack<M: SerializeMap>(map: &mut M, ack: &Ack<'_>) -> Result<(), M::Error> {
    let mut ranges: Vec<_> = ack.ranges().map(|range| [range.start, range.end - 1]).collect();
    ranges.reverse();
    put!(map, frame_type: "ack", encoded_ack_delay: ack.delay, acked_ranges: ranges);
    if let Some(ecn) = ack.ecn {
        put!(map, ect0: ecn.ect0, ect1: ecn.ect1, ce: ecn.ce);
    }
    Ok(())
}

/// A frame that only adds a path to one of RFC 9000's is logged as that, which viewers know.
fn put_path_frame<M: SerializeMap>(map: &mut M, frame: PathFrame<'_>) -> Result<(), M::Error> {
    let name = match frame {
        PathFrame::Ack(ack) => return put_ack(map, &ack),
        PathFrame::NewConnectionId { sequence, retire_prior_to, id, reset_token } => {
            let plain = Frame::NewConnectionId { sequence, retire_prior_to, id, reset_token };
            return put_connection_control(map, plain);
        }
        PathFrame::RetireConnectionId(sequence) => {
            return put_connection_control(map, Frame::RetireConnectionId(sequence));
        }
        PathFrame::Abandon { code } => {
            put!(map, error_code: code);
            "path_abandon"
        }
        PathFrame::Status { status: PathStatus::Backup, .. } => "path_status_backup",
        PathFrame::Status { .. } => "path_status_available",
        PathFrame::MaxPathId => "max_path_id",
        PathFrame::PathsBlocked => "paths_blocked",
        PathFrame::CidsBlocked { .. } => "path_cids_blocked",
        _ => UNKNOWN,
    };
    put!(map, frame_type: UNKNOWN, frame_type_bytes: frame.frame_type(), name: name);
    Ok(())
}

fn put_stream_control<M: SerializeMap>(map: &mut M, frame: Frame<'_>) -> Result<(), M::Error> {
    let stream_type = |dir| if dir == Dir::Bi { "bidirectional" } else { "unidirectional" };
    match frame {
        Frame::ResetStream { id, code, final_size } => {
            put!(map, frame_type: "reset_stream", stream_id: u64::from(id), final_size: final_size);
            put!(map, error: UNKNOWN, error_code: u64::from(code));
        }
        Frame::ResetStreamAt { id, code, final_size, reliable_size } => {
            put!(map, frame_type: "reset_stream_at", stream_id: u64::from(id));
            put!(map, final_size: final_size, reliable_size: reliable_size);
            put!(map, error: UNKNOWN, error_code: u64::from(code));
        }
        Frame::StopSending { id, code } => {
            put!(map, frame_type: "stop_sending", stream_id: u64::from(id));
            put!(map, error: UNKNOWN, error_code: u64::from(code));
        }
        Frame::MaxData(limit) => put!(map, frame_type: "max_data", maximum: limit),
        Frame::MaxStreamData { id, limit } => {
            put!(map, frame_type: "max_stream_data", stream_id: u64::from(id), maximum: limit);
        }
        Frame::MaxStreams { dir, limit } => {
            put!(map, frame_type: "max_streams", stream_type: stream_type(dir), maximum: limit);
        }
        Frame::DataBlocked(limit) => put!(map, frame_type: "data_blocked", limit: limit),
        Frame::StreamDataBlocked { id, limit } => {
            put!(map, frame_type: "stream_data_blocked", stream_id: u64::from(id), limit: limit);
        }
        Frame::StreamsBlocked { dir, limit } => {
            put!(map, frame_type: "streams_blocked", stream_type: stream_type(dir), limit: limit);
        }
        _ => put_connection_control(map, frame)?,
    }
    Ok(())
}

/// Tokens are left out: whoever reads one could reset the connection, or pass for the client.
fn put_connection_control<M: SerializeMap>(map: &mut M, frame: Frame<'_>) -> Result<(), M::Error> {
    match frame {
        Frame::Ping => put!(map, frame_type: "ping"),
        Frame::HandshakeDone => put!(map, frame_type: "handshake_done"),
        Frame::NewToken(token) => {
            put!(map, frame_type: "new_token", token: Token { raw: Raw::whole(token.len()) });
        }
        Frame::NewConnectionId { sequence, retire_prior_to, id, .. } => {
            put!(map, frame_type: "new_connection_id", sequence_number: sequence);
            put!(map, retire_prior_to: retire_prior_to, connection_id: Hex(&id));
        }
        Frame::RetireConnectionId(sequence) => {
            put!(map, frame_type: "retire_connection_id", sequence_number: sequence);
        }
        Frame::PathChallenge(data) => put!(map, frame_type: "path_challenge", data: Hex(&data)),
        Frame::PathResponse(data) => put!(map, frame_type: "path_response", data: Hex(&data)),
        Frame::TransportClose { code, frame_type, reason } => {
            put!(map, frame_type: "connection_close", error_space: "transport");
            put!(map, error: error_name(code), error_code: u64::from(code));
            put!(map, trigger_frame_type: frame_type);
            put_reason(map, reason)?;
        }
        Frame::ApplicationClose { code, reason } => {
            put!(map, frame_type: "connection_close", error_space: "application");
            put!(map, error: UNKNOWN, error_code: u64::from(code));
            put_reason(map, reason)?;
        }
        Frame::ImmediateAck => {
            put!(map, frame_type: UNKNOWN, frame_type_bytes: IMMEDIATE_ACK, name: "immediate_ack");
        }
        Frame::AckFrequency(request) => {
            put!(map, frame_type: UNKNOWN, frame_type_bytes: ACK_FREQUENCY, name: "ack_frequency");
            put!(map, sequence_number: request.sequence, ack_eliciting_threshold: request.threshold);
            put!(map, max_ack_delay_us: request.max_delay, reordering_threshold: request.reordering);
        }
        _ => put!(map, frame_type: UNKNOWN),
    }
    Ok(())
}

fn put_reason<M: SerializeMap>(map: &mut M, reason: &[u8]) -> Result<(), M::Error> {
    match str::from_utf8(reason) {
        Ok(text) => map.serialize_entry("reason", text),
        Err(_) => map.serialize_entry("reason_bytes", &Hex(reason)),
    }
}

/// qlog has RFC 9000's names, in lower case.
pub(crate) fn error_name(code: ErrorCode) -> Cow<'static, str> {
    match u64::from(code) <= ErrorCode::NO_VIABLE_PATH.into() {
        true => code.to_string().to_lowercase().into(),
        false => UNKNOWN.into(),
    }
}

#[derive(serde::Serialize)]
struct Token {
    raw: Raw,
}

/// The size of something whose bytes are not logged.
#[derive(serde::Serialize)]
pub(crate) struct Raw {
    #[serde(skip_serializing_if = "Option::is_none")]
    length: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_length: Option<usize>,
}

impl Raw {
    pub(crate) fn whole(len: usize) -> Self {
        Self { length: Some(len), payload_length: None }
    }

    pub(crate) fn payload(len: usize) -> Self {
        Self { length: None, payload_length: Some(len) }
    }
}

pub(crate) struct Hex<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl Serialize for Hex<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use eddy_core::{StreamId, VarInt};
    use qlog::events::quic::QuicFrame;

    use super::*;

    /// The frames that an ordinary transfer does not bring.
    #[test]
    fn rare_frames_are_read_as_what_they_are() {
        let (id, code, dir) = (StreamId::from(VarInt::from_u32(4)), VarInt::MAX, Dir::Uni);
        let close = |code, reason| Frame::TransportClose { code, frame_type: 6, reason };
        for (frame, expected) in [
            (Frame::ResetStream { id, code, final_size: 9 }, "ResetStream { stream_id: 4,"),
            (Frame::StopSending { id, code }, "StopSending { stream_id: 4,"),
            (Frame::MaxData(7), "MaxData { maximum: 7,"),
            (Frame::MaxStreams { dir, limit: 7 }, "Unidirectional, maximum: 7,"),
            (Frame::DataBlocked(7), "DataBlocked { limit: 7,"),
            (Frame::StreamDataBlocked { id, limit: 7 }, "stream_id: 4, limit: 7,"),
            (Frame::StreamsBlocked { dir, limit: 7 }, "Unidirectional, limit: 7,"),
            (Frame::RetireConnectionId(7), "RetireConnectionId { sequence_number: 7,"),
            (Frame::NewToken(b"secret"), "length: Some(6), payload_length: None, data: None"),
            (Frame::Datagram(b"secret"), "payload_length: Some(6), data: None"),
            (Frame::ImmediateAck, "frame_type_bytes: Some(31)"),
            (close(ErrorCode::NO_VIABLE_PATH, b""), "NoViablePath"),
            (close(ErrorCode::from_tls_alert(42), b""), "error_code: Some(298)"),
            (close(ErrorCode::NO_ERROR, b"\xff\x1e"), r#"reason_bytes: Some("ff1e")"#),
        ] {
            let json = serde_json::to_string(&LoggedFrame(AnyFrame::Known(frame))).unwrap();
            let read = format!("{:?}", serde_json::from_str::<QuicFrame>(&json).unwrap());
            assert!(read.contains(expected), "{json} was read as {read}");
        }
    }
}
