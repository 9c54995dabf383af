//! HTTP/3's messages and settings as qlog spells them.

use eddy_h3::session::record::{Item, Record};
use serde_json::{Value, json};

use crate::event::initiator;
use crate::frame::Raw;

/// The fields whose values are written. Any other may hold a secret, as the path of a link does.
const SHOWN: [&str; 8] = [
    ":method",
    ":protocol",
    ":scheme",
    ":status",
    "content-encoding",
    "content-length",
    "content-type",
    "priority",
];

/// RFC 9114 §7.2.4.1, RFC 9204 §5, RFC 9220 §3 and RFC 9297 §2.1.1.
const SETTINGS: [(u64, &str); 5] = [
    (0x01, "max_table_capacity"),
    (0x06, "max_field_section_size"),
    (0x07, "blocked_streams_count"),
    (0x08, "extended_connect"),
    (0x33, "h3_datagram"),
];

fn field((name, value): &(String, Vec<u8>)) -> Value {
    let shown =
        if SHOWN.contains(&&**name) { String::from_utf8_lossy(value) } else { "[redacted]".into() };
    json!({ "name": name, "value": shown })
}

fn settings(all: &[(u64, u64)], is_local: bool) -> Value {
    let mut data = json!({ "initiator": initiator(is_local) });
    for (id, name) in SETTINGS {
        all.iter().filter(|it| it.0 == id).for_each(|it| data[name] = it.1.into());
    }
    data
}

/// The name and the data of the record's event.
pub(crate) fn event(record: &Record) -> Option<(&'static str, Value)> {
    let (id, frame) = match &record.item {
        Item::Settings(all) => {
            return Some(("http3:parameters_set", settings(all, record.is_sent)));
        }
        Item::Fields(id, fields) => (
            id,
            json!({ "frame_type": "headers", "headers": fields.iter().map(field).collect::<Value>() }),
        ),
        Item::Data(id, len) => (id, json!({ "frame_type": "data", "raw": Raw::payload(*len) })),
        _ => return None,
    };
    let name = if record.is_sent { "http3:frame_created" } else { "http3:frame_parsed" };
    Some((name, json!({ "stream_id": u64::from(*id), "frame": frame })))
}
