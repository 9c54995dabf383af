//! Builds wire bytes without the crate's own writers, so that they can break any rule.

use bytes::Bytes;
use eddy_h3::qpack::{Encoder, FieldRef};
use eddy_h3::{Config, Connection, Error, MessageReader, Part, Role};
use http::Method;

pub(crate) type Fields<'a> = &'a [(&'a str, &'a str)];

pub(crate) const GET: Fields<'_> =
    &[(":method", "GET"), (":scheme", "https"), (":authority", "a.test"), (":path", "/")];

pub(crate) fn connection(role: Role) -> Connection {
    let mut config = Config::default();
    config.qpack_blocked_streams = 100;
    Connection::new(role, &config)
}

pub(crate) fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &(0x8000_0000 | payload.len() as u32).to_be_bytes(), payload].concat()
}

pub(crate) fn headers(fields: Fields<'_>) -> Vec<u8> {
    let fields = fields.iter().map(|(name, value)| FieldRef {
        name: name.as_bytes(),
        value: value.as_bytes(),
        sensitive: false,
    });
    let mut section = Vec::new();
    Encoder::new(&Config::default()).encode(0, fields, u64::MAX, &mut section).unwrap();
    frame(1, &section)
}

/// Reads a whole stream: a response to `method`, or a request if there is none.
pub(crate) fn read_stream(
    method: Option<Method>,
    pieces: impl IntoIterator<Item = Bytes>,
) -> Result<Vec<Part>, Error> {
    let (mut reader, mut connection) = match method {
        Some(method) => (MessageReader::response(0, method), connection(Role::Client)),
        None => (MessageReader::request(0), connection(Role::Server)),
    };
    let mut parts = Vec::new();
    for mut piece in pieces {
        while let Some(part) = reader.read(&mut piece, &mut connection)? {
            parts.push(part);
        }
        assert!(piece.is_empty() || reader.is_blocked());
    }
    reader.finish().map(|()| parts)
}
