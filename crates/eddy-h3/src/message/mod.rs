//! The rules that make a list of fields an HTTP message (RFC 9114 §4.2 to §4.5).

mod compose;
mod content;
mod parse;
mod protocol;

use http::{HeaderName, HeaderValue, StatusCode, header};

use crate::Error;

pub(crate) use compose::{regular_fields, request_fields, response_fields};
pub(crate) use content::Content;
pub use content::allows_content;
pub(crate) use parse::{parse_request, parse_response, parse_trailers};
pub use protocol::ConnectProtocol;

/// §4.2. The one exception, `te: trailers` in a request, is left to the callers.
fn is_connection_specific(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade"
    )
}

fn is_te_trailers(name: &HeaderName, value: &HeaderValue) -> bool {
    name == header::TE && value.as_bytes().eq_ignore_ascii_case(b"trailers")
}

/// §4.5.
fn check_status(status: StatusCode) -> Result<(), Error> {
    if status == StatusCode::SWITCHING_PROTOCOLS {
        return Err(Error::malformed("HTTP/3 has no status 101"));
    }
    Ok(())
}
