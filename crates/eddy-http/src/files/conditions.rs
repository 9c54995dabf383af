//! Preconditions and ranges (RFC 9110 §13 and §14).

use std::ops::Range;

use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header, request};
use http_range_header::{EndPosition, StartPosition, parse_range_header};
use httpdate::HttpDate;

use super::representation::Representation;
use crate::hop;

/// What a request gets of a file.
#[derive(Debug, PartialEq, Eq)]
enum Selection {
    Whole,
    Part(Range<u64>),
    NotModified,
    PreconditionFailed,
    Unsatisfiable,
}

/// The response to a GET or HEAD for `file`. Its body is the range of the content that it carries.
pub(super) fn respond(request: &request::Parts, file: &Representation) -> Response<Range<u64>> {
    let length = file.length;
    let (status, mut headers, range, content_range) = match select(request, file) {
        Selection::Whole => (StatusCode::OK, file.headers(length), 0..length, None),
        Selection::Part(range) => {
            let text = format!("bytes {}-{}/{length}", range.start, range.end - 1);
            (StatusCode::PARTIAL_CONTENT, file.headers(range.end - range.start), range, Some(text))
        }
        Selection::NotModified => (StatusCode::NOT_MODIFIED, file.validators(), 0..0, None),
        Selection::PreconditionFailed => {
            (StatusCode::PRECONDITION_FAILED, HeaderMap::new(), 0..0, None)
        }
        Selection::Unsatisfiable => {
            let text = format!("bytes */{length}");
            (StatusCode::RANGE_NOT_SATISFIABLE, HeaderMap::new(), 0..0, Some(text))
        }
    };
    if let Some(text) = content_range {
        headers.insert(header::CONTENT_RANGE, text.try_into().expect("it is printable ASCII"));
    }
    let mut response = Response::new(if request.method == Method::HEAD { 0..0 } else { range });
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// In the order of §13.2.2. A date is compared with the time of the last change, which no tool
/// can set back.
fn select(request: &request::Parts, file: &Representation) -> Selection {
    let (fields, changed) = (&request.headers, file.changed);
    if !fields.keys().any(|name| name == header::RANGE || name.as_str().starts_with("if-")) {
        return Selection::Whole;
    }
    let is_tag =
        |member: &[u8]| member == b"*" || file.tag.as_ref().is_some_and(|tag| tag == member);
    let is_expected = match fields.contains_key(header::IF_MATCH) {
        true => hop::members(fields, header::IF_MATCH).any(is_tag),
        false => date(fields, header::IF_UNMODIFIED_SINCE).is_none_or(|since| changed <= since),
    };
    let is_known = match fields.contains_key(header::IF_NONE_MATCH) {
        true => hop::members(fields, header::IF_NONE_MATCH)
            .any(|member| is_tag(member.strip_prefix(b"W/").unwrap_or(member))),
        // A later date may be that of a release which has been rolled back.
        false => date(fields, header::IF_MODIFIED_SINCE) == Some(changed),
    };
    match fields.get(header::RANGE) {
        _ if !is_expected => Selection::PreconditionFailed,
        _ if is_known => Selection::NotModified,
        Some(range) if request.method == Method::GET && is_same_version(fields, file) => {
            select_range(range, file.length)
        }
        _ => Selection::Whole,
    }
}

fn date(fields: &HeaderMap, name: HeaderName) -> Option<HttpDate> {
    fields.get(name)?.to_str().ok()?.parse().ok()
}

/// §13.1.5.
fn is_same_version(fields: &HeaderMap, file: &Representation) -> bool {
    let Some(validator) = fields.get(header::IF_RANGE) else { return true };
    match date(fields, header::IF_RANGE) {
        // The compressed forms of a file may all have its date.
        Some(date) => file.tag.is_some() && file.changed == date && !file.varies,
        None => file.tag.as_ref() == Some(validator),
    }
}

/// §14.1.2. Several ranges, or those in another unit, get the whole file (§14.2).
fn select_range(field: &HeaderValue, length: u64) -> Selection {
    let text = String::from_utf8_lossy(field.as_bytes()).to_ascii_lowercase();
    if !text.starts_with("bytes=") || length == 0 {
        return Selection::Whole;
    }
    let Ok(parsed) = parse_range_header(&text) else { return Selection::Unsatisfiable };
    let [only] = parsed.ranges[..] else { return Selection::Whole };
    let range = match (only.start, only.end) {
        (StartPosition::FromLast(count), _) if count > length => return Selection::Whole,
        (StartPosition::FromLast(count), _) => length - count..length,
        (StartPosition::Index(first), EndPosition::LastByte) => first..length,
        (StartPosition::Index(first), EndPosition::Index(last)) => first..last.min(length - 1) + 1,
    };
    if range.is_empty() { Selection::Unsatisfiable } else { Selection::Part(range) }
}
