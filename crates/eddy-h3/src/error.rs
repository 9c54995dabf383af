//! Error codes, and the error that carries one.

use std::fmt;

/// An error code of HTTP/3 (RFC 9114 §8.1), QPACK (RFC 9204 §6) or WebTransport.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Code(pub u64);

macro_rules! codes {
    ($($name:ident = $value:literal, $doc:literal;)*) => {
        impl Code {
            $(#[doc = $doc] pub const $name: Self = Self($value);)*
        }

        impl fmt::Display for Code {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($value => f.write_str(stringify!($name)),)*
                    other => write!(f, "code {other:#x}"),
                }
            }
        }
    };
}

codes! {
    H3_DATAGRAM_ERROR = 0x33, "A malformed HTTP datagram, or one that its request does not allow.";
    H3_NO_ERROR = 0x100, "Nothing went wrong.";
    H3_GENERAL_PROTOCOL_ERROR = 0x101, "A violation that has no code of its own.";
    H3_INTERNAL_ERROR = 0x102, "The sender failed.";
    H3_STREAM_CREATION_ERROR = 0x103, "A stream that is not acceptable.";
    H3_CLOSED_CRITICAL_STREAM = 0x104, "A control or QPACK stream ended.";
    H3_FRAME_UNEXPECTED = 0x105, "A frame on the wrong stream or at the wrong time.";
    H3_FRAME_ERROR = 0x106, "A frame with a bad layout.";
    H3_EXCESSIVE_LOAD = 0x107, "A limit was exceeded.";
    H3_ID_ERROR = 0x108, "A stream ID or push ID was misused.";
    H3_SETTINGS_ERROR = 0x109, "Bad contents of a SETTINGS frame.";
    H3_MISSING_SETTINGS = 0x10a, "The control stream did not start with SETTINGS.";
    H3_REQUEST_REJECTED = 0x10b, "The request was not processed, and can be sent again.";
    H3_REQUEST_CANCELLED = 0x10c, "The request or its response is no longer wanted.";
    H3_REQUEST_INCOMPLETE = 0x10d, "The stream ended without a request.";
    H3_MESSAGE_ERROR = 0x10e, "A malformed request or response.";
    H3_CONNECT_ERROR = 0x10f, "The tunnel of a CONNECT request broke.";
    H3_VERSION_FALLBACK = 0x110, "The request needs HTTP/1.1.";
    QPACK_DECOMPRESSION_FAILED = 0x200, "A field section could not be decoded.";
    QPACK_ENCODER_STREAM_ERROR = 0x201, "A bad instruction on the encoder stream.";
    QPACK_DECODER_STREAM_ERROR = 0x202, "A bad instruction on the decoder stream.";
    WT_BUFFERED_STREAM_REJECTED = 0x3994bd84, "Too many streams wait for their WebTransport session.";
    WT_SESSION_GONE = 0x170d7b68, "The stream's WebTransport session has ended.";
    WT_ALPN_ERROR = 0x0817b3dd, "The server chose a protocol that the client did not offer.";
    WT_REQUIREMENTS_NOT_MET = 0x212c0d48, "The peer lacks something that WebTransport needs.";
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A violation of HTTP/3 or of a limit. The state machine that returned it must not be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason} ({code})")]
#[non_exhaustive]
pub struct Error {
    /// The code to send to the peer.
    pub code: Code,
    /// What was wrong.
    pub reason: &'static str,
    /// Whether the connection must be closed. Otherwise only the stream is aborted.
    pub closes_connection: bool,
}

impl Error {
    pub(crate) const FIELDS_TOO_LARGE: Self =
        Self::stream(Code::H3_EXCESSIVE_LOAD, "the field section is too large");

    pub(crate) const fn connection(code: Code, reason: &'static str) -> Self {
        Self { code, reason, closes_connection: true }
    }

    pub(crate) const fn stream(code: Code, reason: &'static str) -> Self {
        Self { code, reason, closes_connection: false }
    }

    /// RFC 9114 §4.1.2.
    pub(crate) const fn malformed(reason: &'static str) -> Self {
        Self::stream(Code::H3_MESSAGE_ERROR, reason)
    }

    pub(crate) const fn unexpected(reason: &'static str) -> Self {
        Self::connection(Code::H3_FRAME_UNEXPECTED, reason)
    }

    /// Whether a field section exceeded the size limit, which a server can answer with 431.
    pub fn is_fields_too_large(&self) -> bool {
        *self == Self::FIELDS_TOO_LARGE
    }
}
