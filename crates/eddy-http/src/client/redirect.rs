//! Turns a request into the one that a redirect asks for (RFC 9110 §15.4).

use std::fmt::Display;

use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Uri, header, request, response};

use super::error::ClientError;
use super::origin::Origin;
use super::url;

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
    let is_redirect = matches!(response.status().as_u16(), 300..=303 | 307 | 308);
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
    keeps_method: bool,
) -> Result<bool, ClientError> {
    let location = url::escape(location.as_bytes());
    let target = url::resolve(Some(&head.uri), &location);
    head.uri = target.map_err(|problem| failed(&location, problem))?;
    if Origin::of(&head.uri).map_err(|problem| failed(&location, problem))? != *origin {
        remove(head, |name, value| {
            value.is_sensitive()
                || matches!(
                    name.as_str(),
                    "authorization" | "cookie" | "host" | "proxy-authorization"
                )
        });
    }
    let drops_body = match status.as_u16() {
        301 | 302 => head.method == Method::POST,
        303 => head.method != Method::HEAD,
        _ => false,
    };
    if drops_body {
        if !keeps_method || matches!(head.method, Method::PUT | Method::PATCH | Method::DELETE) {
            head.method = Method::GET;
        }
        remove(head, |name, _| {
            name.as_str().starts_with("content-")
                || matches!(name.as_str(), "digest" | "expect" | "transfer-encoding")
        });
    }
    Ok(!drops_body)
}

fn remove(head: &mut request::Parts, unwanted: fn(&HeaderName, &HeaderValue) -> bool) {
    let fields = head.headers.iter().filter(|(name, value)| unwanted(name, value));
    for name in fields.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        head.headers.remove(name);
    }
}
