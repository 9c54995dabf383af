//! URLs as people type them and servers send them, read by the `url` crate.

use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use url::{ParseError, Position, Url};

use super::error::ClientError;
use super::origin::remove_zone;

/// What a URI cannot hold. A `%` is taken to start an escape already. The `url` crate would drop
/// a line break and take a backslash for a slash, which curl does not.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'\\');

/// Reads an `https` URL as curl does.
///
/// The scheme may be left out. The host may be in Unicode, or an IPv6 address with a zone. The path
/// is escaped and loses its dot segments, and the fragment is dropped. A user name and a password
/// stay in the result, but a [`Client`](crate::Client) takes them only in an `authorization` field.
///
/// ```
/// let uri = eddy_http::parse_url("bücher.example/a/../b c")?;
/// assert_eq!(uri, "https://xn--bcher-kva.example/b%20c");
/// # Ok::<(), eddy_http::ClientError>(())
/// ```
///
/// # Errors
///
/// [`ClientError::Url`], which says what is wrong.
pub fn parse_url(text: &str) -> Result<Uri, ClientError> {
    let text = escape(text.trim().as_bytes());
    let has_scheme = text.split_once(":/").is_some_and(|(scheme, rest)| {
        !scheme.contains(['/', '?', '#']) && (rest.starts_with('/') || scheme.starts_with("http"))
    });
    if text.starts_with('/') {
        return Err(ClientError::Url("has no host"));
    }
    let text = if has_scheme { text } else { format!("https://{text}") };
    resolve(None, &text).map_err(ClientError::Url)
}

pub(super) fn escape(text: &[u8]) -> String {
    percent_encode(text, ESCAPED).to_string()
}

/// RFC 3986 §5.2, for an [escaped](escape) `reference`. The error completes "the URL ...".
pub(super) fn resolve(base: Option<&Uri>, reference: &str) -> Result<Uri, &'static str> {
    let reference = reference.split('#').next().unwrap_or_default();
    // The `url` crate would escape more of a query than curl does, which breaks a signature of it.
    let query = reference.find('?').map(|start| &reference[start..]);
    let (reference, zone) = split_zone(reference);
    let base_zone = base.and_then(|base| split_zone(&base.to_string()).1);
    let mut base = base.cloned();
    base.iter_mut().for_each(remove_zone);
    let base = base.and_then(|base| Url::parse(&base.to_string()).ok());
    let url = Url::options().base_url(base.as_ref()).parse(&reference).map_err(describe)?;
    if url.scheme() != "https" {
        return Err("does not start with https://");
    } else if url.port() == Some(0) {
        return Err(describe(ParseError::InvalidPort));
    }
    let is_same_host = base.is_some_and(|base| base.host() == url.host());
    let mut start = url[..Position::AfterHost].to_owned();
    if let Some(zone) = zone.or(base_zone.filter(|_| is_same_host))
        && let Some(address) = start.strip_suffix(']')
    {
        start = format!("{address}%25{zone}]");
    }
    let query = query.unwrap_or(&url[Position::AfterPath..]);
    let text = format!("{start}{}{query}", &url[Position::AfterHost..Position::AfterPath]);
    text.parse().or(Err("is malformed or too long"))
}

/// Takes the zone out of an IPv6 address (RFC 6874 §2), for which the `url` crate has no place.
fn split_zone(text: &str) -> (String, Option<String>) {
    let split = || {
        let (before, rest) = text.split_once('[')?;
        let (literal, after) = rest.split_once(']')?;
        let (address, zone) = literal.split_once('%')?;
        let (scheme, user) = before.split_once("//")?;
        let is_host = !scheme.contains(['/', '?']) && !user.contains(['/', '?']);
        let zone = zone.strip_prefix("25").filter(|rest| !rest.is_empty()).unwrap_or(zone);
        let is_name =
            zone.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte));
        (is_host && is_name).then(|| (format!("{before}[{address}]{after}"), Some(zone.into())))
    };
    split().unwrap_or_else(|| (text.into(), None))
}

fn describe(error: ParseError) -> &'static str {
    match error {
        ParseError::EmptyHost => "has no host",
        ParseError::InvalidPort => "has a port that is not from 1 to 65535",
        ParseError::InvalidIpv4Address | ParseError::InvalidIpv6Address => "has an invalid address",
        ParseError::IdnaError | ParseError::InvalidDomainCharacter => "has an invalid host name",
        _ => "is malformed",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_urls_are_read_as_curl_reads_them() {
        for (typed, uri) in [
            ("a.test", "https://a.test/"),
            ("HTTPS://[::1]:8/ä b%20c#top", "https://[::1]:8/%C3%A4%20b%20c"),
            ("a.test:1/?to=http://b", "https://a.test:1/?to=http://b"),
            ("https://[fe80::1%25Eth0]:4433/", "https://[fe80::1%25Eth0]:4433/"),
            ("[fe80::1%eth0]", "https://[fe80::1%25eth0]/"),
            ("a.test/[::1%25x]", "https://a.test/[::1%25x]"),
            ("Straße.Test:443", "https://xn--strae-oqa.test/"),
            ("https:/127.1/a/./../b\\c\nd", "https://127.0.0.1/b%5Cc%0Ad"),
            ("a.test:/?q='a'&r={1}|[2]", "https://a.test/?q='a'&r={1}|[2]"),
            ("u:p%40@a.test", "https://u:p%40@a.test/"),
        ] {
            assert_eq!(parse_url(typed).unwrap().to_string(), uri);
        }
        for typed in ["", "/x", "http://a.test", "a.test:65536", "a.test:0", ":1", "a b", "[::1%]]"]
        {
            assert!(parse_url(typed).is_err(), "{typed}");
        }
    }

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
            ("//b%C3%BCcher.test", "https://xn--bcher-kva.test/"),
        ] {
            assert_eq!(resolve(Some(&base), reference).unwrap().to_string(), expected);
        }
        assert!(resolve(Some(&base), "mailto:a@b").is_err());
    }

    #[test]
    fn a_zone_stays_with_its_address() {
        let base = Uri::from_static("https://[fe80::1%25eth0]:1/a");
        let resolved = |reference| resolve(Some(&base), reference).unwrap().to_string();
        assert_eq!(resolved("b"), "https://[fe80::1%25eth0]:1/b");
        assert_eq!(resolved("https://[fe80::1]:2/"), "https://[fe80::1%25eth0]:2/");
        assert_eq!(resolved("https://[fe80::2]/"), "https://[fe80::2]/");
    }
}
