//! Header fields in curl's spelling.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::input::read_whole;
use crate::failure::{Exit, Failure};

pub(crate) const USER_AGENT: &str = concat!("eddy/", env!("CARGO_PKG_VERSION"));

/// A field with one of these in its name is taken for a credential.
const SECRET_WORDS: [&str; 9] =
    ["auth", "cookie", "credential", "key", "password", "secret", "session", "signature", "token"];

/// Whether a field or a parameter with this lower-case `name` is taken for a credential.
pub(crate) fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// The `authorization` for `USER:PASSWORD` (RFC 7617 §2).
pub(crate) fn basic_credentials(pair: &[u8]) -> Option<HeaderValue> {
    let mut value =
        HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair))).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The arguments of `-H`. A field without a value is removed.
pub(crate) struct HeaderOverrides(Vec<(HeaderName, Option<HeaderValue>)>);

impl HeaderOverrides {
    pub(crate) fn parse(arguments: &[String]) -> Result<Self, Failure> {
        let mut given = Vec::new();
        for argument in arguments.iter().filter(|argument| !argument.is_empty()) {
            let Some(path) = argument.strip_prefix('@') else {
                given.push(parse_header(argument)?);
                continue;
            };
            let text = String::from_utf8(read_whole(path.as_ref())?)
                .map_err(|_| Failure::file("read", path.as_ref(), "it is not UTF-8 text"))?;
            let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
            for line in lines.filter(|line| !line.trim().is_empty()) {
                given.push(parse_header(line)?);
            }
        }
        Ok(Self(given))
    }

    /// Also marks credentials as sensitive.
    pub(crate) fn apply(&self, headers: &mut HeaderMap) -> Result<(), Failure> {
        self.0.iter().for_each(|(name, _)| _ = headers.remove(name));
        for (name, value) in self.0.iter().filter_map(|(name, value)| Some((name, value.clone()?)))
        {
            headers
                .try_append(name, value)
                .map_err(|_| Exit::Usage.with("there are too many headers"))?;
        }
        for (name, value) in headers {
            value.set_sensitive(is_secret(name.as_str()));
        }
        Ok(())
    }
}

fn parse_header(text: &str) -> Result<(HeaderName, Option<HeaderValue>), Failure> {
    let malformed = || Exit::Usage.with(format_args!("a header is 'NAME: VALUE', not {text:?}"));
    let (name, text) = match text.split_once(':') {
        Some((name, text)) => (name, Some(text.trim()).filter(|text| !text.is_empty())),
        None => (text.trim_end().strip_suffix(';').ok_or_else(malformed)?, Some("")),
    };
    let name: HeaderName = name.trim().parse().map_err(|_| malformed())?;
    let value = text.map(|text| value(&name, text)).transpose()?;
    Ok((name, value))
}

pub(crate) fn value(name: &HeaderName, text: &str) -> Result<HeaderValue, Failure> {
    HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| Exit::Usage.with(format_args!("the {name} header has a control character")))
}
