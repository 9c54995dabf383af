//! Transport parameters as qlog spells them.

use eddy_core::observe::Parameters;
use serde_json::{Value, json};

use crate::event::initiator;
use crate::frame::Hex;

/// The stateless reset token, and the preferred address, which holds one.
const SECRET: [u64; 2] = [0x02, 0x0d];

enum Kind {
    Integer,
    Flag,
    Bytes,
}

/// RFC 9000 §18.2, RFC 9221 §3 and RFC 9287 §3.
fn known(id: u64) -> Option<(&'static str, Kind)> {
    use Kind::*;
    Some(match id {
        0x00 => ("original_destination_connection_id", Bytes),
        0x01 => ("max_idle_timeout", Integer),
        0x03 => ("max_udp_payload_size", Integer),
        0x04 => ("initial_max_data", Integer),
        0x05 => ("initial_max_stream_data_bidi_local", Integer),
        0x06 => ("initial_max_stream_data_bidi_remote", Integer),
        0x07 => ("initial_max_stream_data_uni", Integer),
        0x08 => ("initial_max_streams_bidi", Integer),
        0x09 => ("initial_max_streams_uni", Integer),
        0x0a => ("ack_delay_exponent", Integer),
        0x0b => ("max_ack_delay", Integer),
        0x0c => ("disable_active_migration", Flag),
        0x0e => ("active_connection_id_limit", Integer),
        0x0f => ("initial_source_connection_id", Bytes),
        0x10 => ("retry_source_connection_id", Bytes),
        0x20 => ("max_datagram_frame_size", Integer),
        0x2ab2 => ("grease_quic_bit", Flag),
        _ => return None,
    })
}

/// RFC 9000 §16. The connection has checked its length.
fn integer(encoded: &[u8]) -> u64 {
    let first = encoded.first().map_or(0, |first| u64::from(first & 0x3f));
    encoded.iter().skip(1).fold(first, |number, &byte| number << 8 | u64::from(byte))
}

pub(crate) fn logged(parameters: &Parameters<'_>, is_local: bool) -> Value {
    let (mut data, mut unknown) = (json!({ "initiator": initiator(is_local) }), Vec::new());
    for (id, value) in parameters.iter().filter(|(id, _)| !SECRET.contains(id)) {
        match known(id) {
            Some((name, Kind::Integer)) => data[name] = integer(value).into(),
            Some((name, Kind::Flag)) => data[name] = true.into(),
            Some((name, Kind::Bytes)) => data[name] = json!(Hex(value)),
            None => unknown.push(json!({ "id": id, "value": Hex(value) })),
        }
    }
    if !unknown.is_empty() {
        data["unknown_parameters"] = unknown.into();
    }
    data
}
