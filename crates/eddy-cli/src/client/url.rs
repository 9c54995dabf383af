//! URLs as people type them.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What a browser would escape. A `%` is taken to start an escape already.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// An `https` URL.
#[derive(Clone, Debug)]
pub(crate) struct Url {
    pub(crate) uri: Uri,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rest = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => rest,
            Some((scheme, _)) if !scheme.contains(['/', '?']) => {
                return Err("the URL must start with https://".into());
            }
            _ => text.trim(),
        };
        let uri = format!("https://{}", utf8_percent_encode(rest, ESCAPED)).parse::<Uri>();
        let uri = uri.map_err(|error| format!("{error}; expected https://HOST[:PORT]/PATH"))?;
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        if authority.contains('@') {
            return Err(
                "a user name or password in the URL is not supported; give it with -u or -H".into(),
            );
        }
        let host = uri.host().filter(|host| !host.is_empty()).ok_or("the URL has no host")?;
        if !matches!(&authority[host.len()..], "" | ":") && uri.port_u16().unwrap_or(0) == 0 {
            return Err("the port must be from 1 to 65535".into());
        }
        Ok(Self { uri })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uri.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_urls_are_completed_and_escaped() {
        for (typed, uri) in [
            ("a.test", "https://a.test/"),
            ("HTTPS://[::1]:8/ä b%20c#top", "https://[::1]:8/%C3%A4%20b%20c"),
            ("a.test:1/?to=http://b", "https://a.test:1/?to=http://b"),
        ] {
            assert_eq!(typed.parse::<Url>().unwrap().to_string(), uri);
        }
    }

    #[test]
    fn unusable_urls_are_refused() {
        for typed in ["", "/x", "http://a.test", "u:p@a.test", "a.test:65536", "a.test:0", ":1"] {
            assert!(typed.parse::<Url>().is_err(), "{typed}");
        }
    }
}
