//! How responses are read on HTTP/1.1.

use http::{HeaderMap, header};
use hyper::client::conn::http1::Builder;

use crate::hop;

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

/// The transfer codings, unless hyper undoes them and finds the end of the content (RFC 9112 §6.1).
pub(crate) fn unknown_transfer_coding(headers: &HeaderMap) -> Option<String> {
    headers.get(header::TRANSFER_ENCODING)?;
    let members = hop::members(headers, header::TRANSFER_ENCODING).filter(|it| !it.is_empty());
    let codings: Vec<_> = members.map(|it| String::from_utf8_lossy(it).to_lowercase()).collect();
    // After any other last coding hyper ignores a length, and would take a cut body for whole.
    Some(codings.join(", ")).filter(|all| !matches!(&**all, "chunked" | "identity, chunked"))
}
