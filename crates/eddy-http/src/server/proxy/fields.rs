//! The header fields that the application gets, and the framing of its responses.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue, Version, header, request};
use http_body::Body;

use crate::hop;
use crate::server::exchange::authority;
use crate::server::peer::{EarlyData, Peer};

pub(super) fn for_upstream(mut head: request::Parts, body: &impl Body) -> HeaderMap {
    let authority = authority(&head);
    let mut headers = std::mem::take(&mut head.headers);
    // RFC 8470 §5.1: no hop may remove this.
    let is_early =
        head.extensions.get::<EarlyData>().is_some() || headers.contains_key("early-data");
    let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
    hop::remove_fields(&mut headers);
    // This server has met the expectation.
    headers.remove(header::EXPECT);
    let forged: Vec<_> = headers.keys().filter(|name| is_reserved(name)).cloned().collect();
    forged.into_iter().for_each(|name| _ = headers.remove(name));
    join_cookies(&mut headers);

    let mut set = |name: &'static str, value: &str| {
        if let Ok(value) = value.try_into() {
            _ = headers.try_insert(name, value);
        }
    };
    // The framing follows from the body alone, so that the two cannot disagree.
    match body.size_hint().exact() {
        Some(0) if !had_length && head.method.is_safe() => {}
        Some(length) => set("content-length", &length.to_string()),
        None => set("transfer-encoding", "chunked"),
    }
    if let Some(authority) = authority {
        set("host", authority.as_str());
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

/// Leaves at most one `content-length`, with one number, as HTTP/2 and HTTP/3 need (RFC 9110 §8.6).
/// Returns false for a transfer coding that hyper has not undone.
pub(super) fn normalize_framing(headers: &mut HeaderMap) -> bool {
    let codings: Vec<_> = items(headers, header::TRANSFER_ENCODING).collect();
    let is_chunked = match codings[..] {
        [] => false,
        [only] if only.eq_ignore_ascii_case(b"chunked") => true,
        _ => return false,
    };
    let length = items(headers, header::CONTENT_LENGTH)
        .map(|item| std::str::from_utf8(item).ok()?.parse::<u64>().ok())
        .reduce(|one, other| one.filter(|_| one == other));
    // RFC 9112 §6.3: chunks override a length.
    match length.flatten().filter(|_| !is_chunked) {
        Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
        None => headers.remove(header::CONTENT_LENGTH),
    };
    true
}

/// The members of a list, from all of its lines.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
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
