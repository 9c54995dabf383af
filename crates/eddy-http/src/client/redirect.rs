//! Turns a request into the one that a redirect asks for (RFC 9110 §15.4).

use std::fmt::Display;

use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Uri, header, request, response};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::error::ClientError;
use super::origin::Origin;

/// What servers leave in a `location` although a URI cannot hold it.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// In the extensions of a response that came after redirects.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Redirected {
    /// Where the response came from.
    pub uri: Uri,
    /// The heads of the redirects, in order.
    pub redirects: Vec<response::Parts>,
}

pub(super) fn location<B>(response: &Response<B>) -> Option<&HeaderValue> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    response.headers().get(header::LOCATION).filter(|_| is_redirect)
}

pub(super) fn failed(location: impl Display, problem: &'static str) -> ClientError {
    ClientError::Redirect { location: location.to_string(), problem }
}

/// Points `head`, a request to `origin`, at `location`. Says whether it still has its body.
pub(super) fn rewrite(
    head: &mut request::Parts,
    origin: &Origin,
    status: StatusCode,
    location: &HeaderValue,
) -> Result<bool, ClientError> {
    let location = percent_encode(location.as_bytes(), ESCAPED).to_string();
    head.uri = resolve(&head.uri, &location).ok_or_else(|| failed(&location, "is malformed"))?;
    if Origin::of(&head.uri).map_err(|problem| failed(&location, problem))? != *origin {
        remove(head, |name, value| {
            value.is_sensitive()
                || matches!(
                    name.as_str(),
                    "authorization" | "cookie" | "host" | "proxy-authorization"
                )
        });
    }
    let becomes_get = match status.as_u16() {
        301 | 302 => head.method == Method::POST,
        303 => head.method != Method::HEAD,
        _ => false,
    };
    if becomes_get {
        head.method = Method::GET;
        remove(head, |name, _| {
            name.as_str().starts_with("content-")
                || matches!(name.as_str(), "digest" | "expect" | "transfer-encoding")
        });
    }
    Ok(!becomes_get)
}

fn remove(head: &mut request::Parts, unwanted: fn(&HeaderName, &HeaderValue) -> bool) {
    let fields = head.headers.iter().filter(|(name, value)| unwanted(name, value));
    for name in fields.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        head.headers.remove(name);
    }
}

/// RFC 3986 §5.2.2, without the fragment.
fn resolve(base: &Uri, reference: &str) -> Option<Uri> {
    let reference = reference.split('#').next()?;
    let (rest, query) = reference.split_at(reference.find('?').unwrap_or(reference.len()));
    let (scheme, rest) = match rest.split_once(':') {
        Some((scheme, rest)) if !scheme.contains('/') && rest.starts_with("//") => (scheme, rest),
        Some((scheme, _)) if !scheme.contains('/') => return None,
        _ => (base.scheme_str()?, rest),
    };
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (authority, path.to_owned())
        }
        None if reference.is_empty() => return Some(base.clone()),
        None if rest.is_empty() => (base.authority()?.as_str(), base.path().to_owned()),
        None if rest.starts_with('/') => (base.authority()?.as_str(), rest.to_owned()),
        None => (base.authority()?.as_str(), format!("{}/{rest}", base.path().rsplit_once('/')?.0)),
    };
    format!("{scheme}://{authority}/{}{query}", without_dots(&path)).parse().ok()
}

/// RFC 3986 §5.2.4. The result lacks the first slash.
fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    let mut segments = path.split('/').skip(1).peekable();
    while let Some(segment) = segments.next() {
        if segment == ".." {
            kept.pop();
        }
        match segment {
            "." | ".." if segments.peek().is_some() => {}
            "." | ".." => kept.push(""),
            name => kept.push(name),
        }
    }
    kept.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_resolve_as_in_rfc_3986() {
        let base = Uri::from_static("https://a/b/c/d;p?q");
        for (reference, expected) in [
            ("g", "https://a/b/c/g"),
            ("./g/", "https://a/b/c/g/"),
            ("/g", "https://a/g"),
            ("//g", "https://g/"),
            ("?y", "https://a/b/c/d;p?y"),
            ("#s", "https://a/b/c/d;p?q"),
            ("g?y/../x:z#s", "https://a/b/c/g?y/../x:z"),
            (".", "https://a/b/c/"),
            ("../..", "https://a/"),
            ("../../../g", "https://a/g"),
            ("g;x=1/../y", "https://a/b/c/y"),
            ("HTTPS://b:8?x", "https://b:8/?x"),
        ] {
            assert_eq!(resolve(&base, reference).unwrap().to_string(), expected);
        }
        assert_eq!(resolve(&base, "mailto:a@b"), None);
    }
}
