//! From decoded fields to `http` types.

use bytes::Bytes;
use http::uri::{self, Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http::{Version, header, request, response};
use percent_encoding::{AsciiSet, percent_encode};

use super::{ConnectProtocol, check_status, is_connection_specific, is_te_trailers};
use crate::Error;
use crate::qpack::Field;

const BAD_TARGET: Error = Error::malformed("the scheme, authority or path is invalid");
/// What curl sends as it was typed, and a `Uri` holds only percent-encoded. Bytes beyond ASCII are
/// in every such set.
const SENT_UNESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

/// §4.3.1, and RFC 9220 §3 if this end has offered `extended_connect`.
pub(crate) fn parse_request(
    fields: Vec<Field>,
    extended_connect: bool,
) -> Result<request::Parts, Error> {
    let names = [":method", ":scheme", ":authority", ":path", ":protocol"];
    let ([method, scheme, authority, path, protocol], headers) = split(fields, names, true)?;
    let method = method.ok_or(Error::malformed(":method is missing"))?;
    let method = Method::from_bytes(&method).or(Err(Error::malformed(":method is invalid")))?;
    let is_allowed = extended_connect && method == Method::CONNECT;
    let protocol = protocol.map(|token| {
        let protocol = ConnectProtocol::parse(&token).filter(|_| is_allowed);
        protocol.ok_or(Error::malformed(":protocol is invalid, or does not belong here"))
    });

    let mut target = uri::Parts::default();
    match (method == Method::CONNECT && protocol.is_none(), scheme, path) {
        // §4.4
        (true, None, None) => {
            let authority = parse_authority(authority, &headers)?;
            target.authority = Some(authority.filter(|a| a.port().is_some()).ok_or(BAD_TARGET)?);
        }
        (true, ..) => return Err(Error::malformed("CONNECT has a :scheme or :path")),
        (false, Some(scheme), Some(path)) => {
            let scheme = Scheme::try_from(&scheme[..]).ok().filter(|_| !scheme.is_empty());
            let scheme = scheme.ok_or(BAD_TARGET)?;
            target.authority = parse_authority(authority, &headers)?;
            if target.authority.is_none() && (scheme == Scheme::HTTPS || scheme == Scheme::HTTP) {
                return Err(Error::malformed(":authority and host are missing"));
            }
            // A `Uri` cannot hold a scheme without an authority.
            target.scheme = target.authority.is_some().then_some(scheme);
            target.path_and_query = Some(parse_path(path, &method)?);
        }
        (false, ..) => return Err(Error::malformed(":scheme or :path is missing")),
    }

    let (mut head, ()) = Request::new(()).into_parts();
    head.uri = Uri::from_parts(target).or(Err(BAD_TARGET))?;
    (head.method, head.headers, head.version) = (method, headers, Version::HTTP_3);
    if let Some(protocol) = protocol {
        head.extensions.insert(protocol?);
    }
    Ok(head)
}

/// §4.3.2.
pub(crate) fn parse_response(fields: Vec<Field>) -> Result<response::Parts, Error> {
    let ([status], headers) = split(fields, [":status"], false)?;
    let status = status.ok_or(Error::malformed(":status is missing"))?;
    let status = StatusCode::from_bytes(&status).or(Err(Error::malformed(":status is invalid")))?;
    check_status(status)?;
    let (mut head, ()) = Response::new(()).into_parts();
    (head.status, head.headers, head.version) = (status, headers, Version::HTTP_3);
    Ok(head)
}

pub(crate) fn parse_trailers(fields: Vec<Field>) -> Result<HeaderMap, Error> {
    split(fields, [], false).map(|([], headers)| headers)
}

fn parse_authority(pseudo: Option<Bytes>, headers: &HeaderMap) -> Result<Option<Authority>, Error> {
    let mut hosts = headers.get_all(header::HOST).iter().map(HeaderValue::as_bytes);
    let authority = match (pseudo, hosts.next(), hosts.next()) {
        (None, None, _) => return Ok(None),
        (Some(pseudo), host, None) if host.is_none_or(|host| host == pseudo) => pseudo,
        (None, Some(host), None) => Bytes::copy_from_slice(host),
        _ => return Err(Error::malformed("the request names two hosts")),
    };
    if authority.contains(&b'@') {
        return Err(Error::malformed("the authority has user information"));
    }
    Authority::from_maybe_shared(authority).map(Some).or(Err(BAD_TARGET))
}

fn parse_path(path: Bytes, method: &Method) -> Result<PathAndQuery, Error> {
    let has_form = path.starts_with(b"/") || (path == "*" && method == Method::OPTIONS);
    // `PathAndQuery` would drop a fragment without a word.
    if !has_form || path.contains(&b'#') {
        return Err(BAD_TARGET);
    }
    let escaped = |_| percent_encode(&path, SENT_UNESCAPED).to_string().try_into();
    PathAndQuery::from_maybe_shared(path.clone()).or_else(escaped).or(Err(BAD_TARGET))
}

/// Separates the values of the pseudo-headers in `names` from the regular fields (§4.3).
fn split<const N: usize>(
    fields: Vec<Field>,
    names: [&str; N],
    allow_te: bool,
) -> Result<([Option<Bytes>; N], HeaderMap), Error> {
    let mut pseudo = [const { None }; N];
    let mut fields = fields.into_iter().peekable();
    while let Some(field) = fields.next_if(|field| field.name.starts_with(b":")) {
        let index = names.iter().position(|&name| field.name == name);
        let index = index.ok_or(Error::malformed("a pseudo-header does not belong here"))?;
        if pseudo[index].replace(field.value).is_some() {
            return Err(Error::malformed("a pseudo-header is repeated"));
        }
    }

    let mut headers =
        HeaderMap::try_with_capacity(fields.len()).or(Err(Error::FIELDS_TOO_LARGE))?;
    for field in fields {
        let (name, value) = parse_field(field)?;
        if is_connection_specific(&name) && !(allow_te && is_te_trailers(&name, &value)) {
            return Err(Error::malformed("a field is connection-specific"));
        }
        headers.try_append(name, value).or(Err(Error::FIELDS_TOO_LARGE))?;
    }
    join_cookies(&mut headers);
    Ok((pseudo, headers))
}

/// §4.2, §10.3.
fn parse_field(field: Field) -> Result<(HeaderName, HeaderValue), Error> {
    if field.name.starts_with(b":") {
        return Err(Error::malformed("a pseudo-header follows a regular field"));
    }
    // Some releases of `http` let a double quote through, which is no token character.
    let name = HeaderName::from_lowercase(&field.name).ok().filter(|_| !field.name.contains(&b'"'));
    let name = name.ok_or(Error::malformed("a field name is invalid"))?;
    let mut value = HeaderValue::from_maybe_shared(field.value)
        .or(Err(Error::malformed("a field value is invalid")))?;
    value.set_sensitive(field.sensitive);
    Ok((name, value))
}

/// §4.2.1.
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs = headers.get_all(header::COOKIE);
    if crumbs.iter().nth(1).is_none() {
        return;
    }
    let joined = crumbs.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
    if let Ok(mut cookie) = HeaderValue::from_bytes(&joined) {
        cookie.set_sensitive(crumbs.iter().any(HeaderValue::is_sensitive));
        headers.insert(header::COOKIE, cookie);
    }
}
