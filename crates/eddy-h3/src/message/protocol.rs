//! The `:protocol` pseudo-header of extended CONNECT (RFC 9220, RFC 8441 §4).

use std::fmt;

use http::{HeaderName, Method, request};

/// The protocol that an extended CONNECT request asks for, in the request's extensions. It is an
/// upgrade token, in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
// A field's name is a token in lower case too.
pub struct ConnectProtocol(HeaderName);

impl ConnectProtocol {
    /// UDP proxying (RFC 9298).
    pub const CONNECT_UDP: Self = Self::from_static("connect-udp");

    /// The protocol of this name.
    ///
    /// # Panics
    ///
    /// Unless `token` is a token in lower case.
    pub const fn from_static(token: &'static str) -> Self {
        Self(HeaderName::from_static(token))
    }

    pub(super) fn parse(token: &[u8]) -> Option<Self> {
        HeaderName::from_bytes(token).ok().map(Self)
    }

    /// The protocol of a request, if that is an extended CONNECT.
    pub fn of(head: &request::Parts) -> Option<&Self> {
        (head.method == Method::CONNECT).then(|| head.extensions.get())?
    }

    /// The token.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for ConnectProtocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
