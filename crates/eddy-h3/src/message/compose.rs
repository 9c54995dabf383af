//! From `http` types to fields for the encoder.

use http::{HeaderMap, HeaderName, HeaderValue, Method, header, request, response};

use super::{ConnectProtocol, check_status, is_connection_specific, is_te_trailers};
use crate::Error;
use crate::qpack::FieldRef;

/// §4.3.1. `scratch` holds the path if the URI does not have it in the right form.
pub(crate) fn request_fields<'a>(
    head: &'a request::Parts,
    scratch: &'a mut String,
) -> Result<impl Iterator<Item = FieldRef<'a>>, Error> {
    let without_user = head.uri.authority().and_then(|a| a.as_str().rsplit('@').next());
    let host = head.headers.get(header::HOST).map(HeaderValue::as_bytes);
    let authority = host.or(without_user.map(str::as_bytes)).filter(|a| !a.is_empty());
    let authority = authority.ok_or(Error::malformed("the request names no host"))?;

    let mut path = head.uri.path_and_query().map_or("/", |path| path.as_str());
    if path.starts_with('?') {
        *scratch = format!("/{path}");
        path = scratch;
    }
    let protocol = ConnectProtocol::of(head).map(ConnectProtocol::as_str);
    let pseudo = [
        pseudo(":method", head.method.as_str().as_bytes()),
        pseudo(":authority", authority),
        pseudo(":scheme", head.uri.scheme_str().unwrap_or("https").as_bytes()),
        pseudo(":path", path.as_bytes()),
        pseudo(":protocol", protocol.unwrap_or_default().as_bytes()),
    ];
    let count = match protocol {
        // RFC 9220 §3
        Some(_) => 5,
        // §4.4
        None if head.method == Method::CONNECT => 2,
        None => 4,
    };
    let regular = head.headers.iter().filter(|(name, value)| {
        *name != header::HOST && (!is_connection_specific(name) || is_te_trailers(name, value))
    });
    Ok(pseudo.into_iter().take(count).chain(regular.map(field)))
}

/// §4.3.2.
pub(crate) fn response_fields(
    head: &response::Parts,
) -> Result<impl Iterator<Item = FieldRef<'_>>, Error> {
    check_status(head.status)?;
    let status = pseudo(":status", head.status.as_str().as_bytes());
    Ok(std::iter::once(status).chain(regular_fields(&head.headers)))
}

pub(crate) fn regular_fields(headers: &HeaderMap) -> impl Iterator<Item = FieldRef<'_>> {
    headers.iter().filter(|(name, _)| !is_connection_specific(name)).map(field)
}

fn pseudo<'a>(name: &'static str, value: &'a [u8]) -> FieldRef<'a> {
    FieldRef { name: name.as_bytes(), value, sensitive: false }
}

fn field<'a>((name, value): (&'a HeaderName, &'a HeaderValue)) -> FieldRef<'a> {
    FieldRef {
        name: name.as_str().as_bytes(),
        // Outer whitespace is no part of a value (RFC 9110 §5.5), and some peers refuse it.
        value: value.as_bytes().trim_ascii(),
        sensitive: value.is_sensitive(),
    }
}
