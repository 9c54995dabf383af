//! The secret that lets a client upload, or use a link.

use std::fmt;
use std::str::FromStr;

use http::HeaderValue;

use super::options::ParseError;

/// With so many characters, even a careless choice is not found by trying.
const MIN_LENGTH: usize = 16;

/// A bearer token (RFC 6750).
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// 128 random bits, as hexadecimal digits.
    pub fn random() -> std::io::Result<Self> {
        let mut bytes = [0; 16];
        aws_lc_rs::rand::fill(&mut bytes)
            .map_err(|_| std::io::Error::other("no random numbers"))?;
        Ok(Self(hex::encode(bytes)))
    }

    /// The secret itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The value for a request's `authorization`.
    pub fn authorization(&self) -> HeaderValue {
        let mut value =
            HeaderValue::try_from(format!("Bearer {}", self.0)).expect("a token is printable");
        value.set_sensitive(true);
        value
    }

    /// The time that this takes says nothing of the token.
    pub(super) fn is(&self, other: &[u8]) -> bool {
        blake3::hash(self.0.as_bytes()) == blake3::hash(other)
    }

    pub(super) fn is_in(&self, authorization: &HeaderValue) -> bool {
        let parts = authorization.to_str().ok().and_then(|it| it.split_once(' '));
        parts.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && self.is(token.trim().as_bytes())
        })
    }
}

impl FromStr for Token {
    type Err = ParseError;

    /// White space around it does not count.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim() {
            token
                if (MIN_LENGTH..=1024).contains(&token.len())
                    && token.bytes().all(|it| it.is_ascii_graphic()) =>
            {
                Ok(Self(token.into()))
            }
            _ => Err(ParseError(
                "a token is one word of 16 to 1024 printable ASCII characters".into(),
            )),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
