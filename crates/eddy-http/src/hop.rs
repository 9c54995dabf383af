//! The fields that belong to one connection, not to the message (RFC 9110 §7.6.1).

use http::{HeaderMap, HeaderName, header};

const ALWAYS: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

pub(crate) fn remove_fields(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter();
    let names = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    let named: Vec<_> = names.flat_map(|name| HeaderName::from_bytes(name.trim_ascii())).collect();
    for name in named.iter().map(HeaderName::as_str).chain(ALWAYS) {
        headers.remove(name);
    }
}
