//! How responses are read on HTTP/1.1.

use http::{HeaderMap, header};
use hyper::client::conn::http1::Builder;

/// The limits of curl, for a head and for trailers. hyper's are 100 fields, and 16 KiB of trailers.
const MAX_FIELDS: usize = 5000;
const MAX_FIELD_BYTES: usize = 300 << 10;

/// Has hyper read the responses that curl reads. It repairs a space before a colon (RFC 9112 §5.1)
/// and a folded line (§5.2), and leaves out a line that is no field.
pub(crate) fn accept_common_responses(builder: &mut Builder) {
    builder
        .max_headers(MAX_FIELDS)
        .max_header_size(MAX_FIELD_BYTES)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true);
}

/// A transfer coding that hyper does not undo (RFC 9112 §6.1).
pub(crate) fn unknown_transfer_coding(headers: &HeaderMap) -> Option<String> {
    let values = headers.get_all(header::TRANSFER_ENCODING).iter();
    let codings = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let mut codings = codings.map(|it| String::from_utf8_lossy(it.trim_ascii()).to_lowercase());
    codings.find(|coding| !matches!(&**coding, "" | "chunked" | "identity"))
}
