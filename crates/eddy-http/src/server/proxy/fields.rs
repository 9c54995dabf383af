//! The header fields that the application gets, and the framing of its responses.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::{Authority, Scheme};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Version, header, request,
};

use crate::hop;
use crate::server::exchange::authority;
use crate::server::peer::{EarlyData, Peer};

/// `length` is that of the content.
pub(super) fn for_upstream(
    mut head: request::Parts,
    length: Option<u64>,
    upstream: &Authority,
) -> HeaderMap {
    let authority = authority(&head);
    let mut headers = std::mem::take(&mut head.headers);
    // RFC 8470 §5.1: no hop may remove this.
    let is_early =
        head.extensions.get::<EarlyData>().is_some() || headers.contains_key("early-data");
    let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
    hop::remove_fields(&mut headers);
    headers.remove(header::EXPECT);
    remove_forged(&mut headers);
    join_cookies(&mut headers);

    let mut set = |name: &'static str, value: &str| {
        if let Ok(value) = value.try_into() {
            _ = headers.try_insert(name, value);
        }
    };
    // The framing follows from the body alone, so that the two cannot disagree.
    match length {
        Some(0) if !had_length && head.method.is_safe() => {}
        Some(length) => set("content-length", &length.to_string()),
        None => set("transfer-encoding", "chunked"),
    }
    set("host", authority.as_ref().unwrap_or(upstream).as_str());
    if let Some(authority) = authority {
        set("x-forwarded-host", authority.as_str());
    }
    set("x-forwarded-proto", "https");
    if let Some(peer) = head.extensions.get::<Peer>() {
        set("x-forwarded-for", &peer.address().ip().to_string());
        if let Some(own) = peer.certificates().first() {
            // RFC 9440 §2.2
            set("client-cert", &format!(":{}:", BASE64_STANDARD.encode(own)));
        }
    }
    if is_early {
        set("early-data", "1");
    }
    _ = headers.try_append(header::VIA, via(head.version));
    headers
}

/// RFC 9110 §10.1.4.
pub(super) fn takes_trailers(headers: &HeaderMap) -> bool {
    hop::members(headers, header::TE).any(|it| it.eq_ignore_ascii_case(b"trailers"))
}

/// Moves the host into the target (RFC 9113 §8.3.1), and drops the framing of HTTP/1.1.
pub(super) fn adapt_to_http2(head: &mut Request<()>, takes_trailers: bool) {
    let mut target = std::mem::take(head.uri_mut()).into_parts();
    let headers = head.headers_mut();
    headers.remove(header::TRANSFER_ENCODING);
    if takes_trailers {
        _ = headers.try_insert(header::TE, HeaderValue::from_static("trailers"));
    }
    target.authority = headers.remove(header::HOST).and_then(|it| it.as_bytes().try_into().ok());
    target.scheme = Some(Scheme::HTTP);
    *head.uri_mut() = target.try_into().unwrap_or_default();
}

/// An application might take a request's trailers for header fields.
pub(super) fn clean_trailers(trailers: &mut HeaderMap) {
    hop::remove_framing(trailers);
    trailers.remove(header::HOST);
    remove_forged(trailers);
}

fn remove_forged(fields: &mut HeaderMap) {
    let forged: Vec<_> = fields.keys().filter(|name| is_reserved(name)).cloned().collect();
    forged.into_iter().for_each(|name| _ = fields.remove(name));
}

/// Leaves at most one `content-length`, with one number, as HTTP/2 and HTTP/3 need (RFC 9110 §8.6).
pub(super) fn normalize_length(headers: &mut HeaderMap) {
    let is_coded = headers.contains_key(header::TRANSFER_ENCODING);
    let length = hop::members(headers, header::CONTENT_LENGTH)
        .map(|item| std::str::from_utf8(item).ok()?.parse::<u64>().ok())
        .reduce(|one, other| one.filter(|_| one == other));
    // RFC 9112 §6.3: a transfer coding overrides a length.
    match length.flatten().filter(|_| !is_coded) {
        Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
        None => headers.remove(header::CONTENT_LENGTH),
    };
}

/// RFC 9110 §7.6.2. Gives the proxy's own answer if the request may go no further.
pub(super) fn count_forward(head: &mut request::Parts) -> Result<(), StatusCode> {
    let left = head.headers.get(header::MAX_FORWARDS).and_then(|it| it.to_str().ok()?.parse().ok());
    match (&head.method, left) {
        (&Method::OPTIONS, Some(0)) => return Err(StatusCode::OK),
        (&Method::TRACE, Some(0)) => return Err(StatusCode::NOT_IMPLEMENTED),
        (&Method::OPTIONS | &Method::TRACE, Some(left @ 1u64..)) => {
            head.headers.insert(header::MAX_FORWARDS, (left - 1).into());
        }
        _ => {}
    }
    Ok(())
}

/// Whether an application may believe that a field comes from its proxy. CGI and its heirs take
/// `_` for `-`, and turn `proxy` into the variable `HTTP_PROXY`.
fn is_reserved(name: &HeaderName) -> bool {
    let name = name.as_str().replace('_', "-");
    name.starts_with("x-forwarded-")
        || matches!(
            &*name,
            "forwarded" | "x-real-ip" | "client-cert" | "client-cert-chain" | "proxy"
        )
}

/// RFC 9113 §8.2.3.
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> =
        headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1
        && let Ok(cookie) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, cookie);
    }
}

/// RFC 9110 §7.6.3.
fn via(version: Version) -> HeaderValue {
    HeaderValue::from_static(match version {
        Version::HTTP_3 => "3 eddy",
        Version::HTTP_2 => "2 eddy",
        Version::HTTP_10 => "1.0 eddy",
        _ => "1.1 eddy",
    })
}
