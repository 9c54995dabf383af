//! URLs as people type them.

use std::fmt;
use std::str::FromStr;

use http::{HeaderMap, HeaderValue, Uri, header};
use percent_encoding::percent_decode_str;

use super::headers::{basic_credentials, is_secret};

/// An `https` URL.
#[derive(Clone, Debug)]
pub(crate) struct Url {
    /// Without a user name or a password, so that no message shows them.
    pub(crate) uri: Uri,
    credentials: Option<HeaderValue>,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uri = eddy_http::parse_url(text).map_err(|error| error.to_string())?;
        let Some((user, _)) = uri.authority().and_then(|it| it.as_str().rsplit_once('@')) else {
            return Ok(Self { uri, credentials: None });
        };
        let pair = if user.contains(':') { user.to_owned() } else { format!("{user}:") };
        let credentials = basic_credentials(&percent_decode_str(&pair).collect::<Vec<_>>());
        let uri = uri.to_string().replacen(&format!("{user}@"), "", 1).parse::<Uri>();
        Ok(Self { uri: uri.map_err(|error| error.to_string())?, credentials })
    }
}

impl Url {
    /// Adds the URL's user name and password, unless a flag has given others.
    pub(crate) fn authorize(&self, headers: &mut HeaderMap) {
        if let Some(credentials) = &self.credentials {
            headers.entry(header::AUTHORIZATION).or_insert(credentials.clone());
        }
    }

    /// For a file that others may read: without the values of parameters that look like credentials.
    pub(crate) fn redacted(&self) -> String {
        let text = self.to_string();
        let Some((start, query)) = text.split_once('?') else { return text };
        let redact = |parameter: &str| match parameter.split_once('=') {
            Some((name, _)) if is_secret_parameter(name) => format!("{name}=REDACTED"),
            _ => parameter.to_owned(),
        };
        format!("{start}?{}", query.split('&').map(redact).collect::<Vec<_>>().join("&"))
    }
}

fn is_secret_parameter(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    is_secret(&name) || matches!(&*name, "jwt" | "sig")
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
    fn credentials_are_sent_and_not_shown() {
        let url: Url = "a:b%40@a.test/?page=2&Access_Token=t&sig=s".parse().unwrap();
        assert_eq!(url.redacted(), "https://a.test/?page=2&Access_Token=REDACTED&sig=REDACTED");
        let mut headers = HeaderMap::new();
        url.authorize(&mut headers);
        assert_eq!(headers[header::AUTHORIZATION], "Basic YTpiQA==");
    }
}
