//! The fields that belong to one connection, not to the message (RFC 9110 §7.6.1).

use http::{HeaderMap, HeaderName, header};

const ALWAYS: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

/// The members of a list, from all of its lines (RFC 9110 §5.6.1). None may have a quoted comma.
pub(crate) fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

pub(crate) fn remove_fields(headers: &mut HeaderMap) {
    let named: Vec<_> =
        members(headers, header::CONNECTION).flat_map(HeaderName::from_bytes).collect();
    for name in named.iter().map(HeaderName::as_str).chain(ALWAYS) {
        headers.remove(name);
    }
}

/// Also removes `content-length`, for a section that frames nothing: a 1xx response, or trailers.
pub(crate) fn remove_framing(headers: &mut HeaderMap) {
    remove_fields(headers);
    headers.remove(header::CONTENT_LENGTH);
}
