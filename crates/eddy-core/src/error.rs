//! Why a connection ends, or cannot begin.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::types::VarInt;

/// A transport error code (RFC 9000 §20.1).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ErrorCode(pub(crate) u64);

macro_rules! error_codes {
    ($($name:ident = $value:literal, $meaning:literal;)*) => {
        impl ErrorCode {
            $(#[doc = $meaning] pub const $name: Self = Self($value);)*

            fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

error_codes! {
    NO_ERROR = 0x00, "The connection is closed without a fault.";
    INTERNAL_ERROR = 0x01, "The sender cannot go on.";
    CONNECTION_REFUSED = 0x02, "The server takes no new connection.";
    FLOW_CONTROL_ERROR = 0x03, "More data arrived than was allowed.";
    STREAM_LIMIT_ERROR = 0x04, "More streams were opened than were allowed.";
    STREAM_STATE_ERROR = 0x05, "A frame arrived for a stream that cannot take it.";
    FINAL_SIZE_ERROR = 0x06, "A stream's final size changed or was exceeded.";
    FRAME_ENCODING_ERROR = 0x07, "A frame is malformed.";
    TRANSPORT_PARAMETER_ERROR = 0x08, "The transport parameters are invalid.";
    CONNECTION_ID_LIMIT_ERROR = 0x09, "Too many connection IDs were issued.";
    PROTOCOL_VIOLATION = 0x0a, "A rule without a code of its own was broken.";
    INVALID_TOKEN = 0x0b, "A Retry token is invalid.";
    APPLICATION_ERROR = 0x0c, "The application closed the connection during the handshake.";
    CRYPTO_BUFFER_EXCEEDED = 0x0d, "More handshake data arrived than can be buffered.";
    KEY_UPDATE_ERROR = 0x0e, "A key update went wrong.";
    AEAD_LIMIT_REACHED = 0x0f, "A key has been used as often as is safe.";
    NO_VIABLE_PATH = 0x10, "No path can carry the connection.";
    VERSION_NEGOTIATION_ERROR = 0x11, "Version negotiation was tampered with (RFC 9368).";
}

impl ErrorCode {
    /// The code that carries a TLS alert (RFC 9001 §4.8).
    pub const fn from_tls_alert(alert: u8) -> Self {
        Self(0x100 | alert as u64)
    }

    /// The TLS alert that this code carries, if any.
    pub fn tls_alert(self) -> Option<rustls::AlertDescription> {
        (self.0 >> 8 == 1).then(|| (self.0 as u8).into())
    }

    /// An error with this code.
    #[cold]
    pub(crate) fn because(self, reason: &'static str) -> TransportError {
        TransportError { code: self, reason, tls: None }
    }
}

impl From<ErrorCode> for u64 {
    fn from(code: ErrorCode) -> Self {
        code.0
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name(), self.tls_alert()) {
            (Some(name), _) => f.write_str(name),
            (_, Some(alert)) => write!(f, "TLS alert {alert:?}"),
            _ => write!(f, "error {:#x}", self.0),
        }
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A fault that this end found, and for which it closed the connection.
#[derive(Clone, Debug, PartialEq)]
pub struct TransportError {
    code: ErrorCode,
    reason: &'static str,
    tls: Option<Arc<rustls::Error>>,
}

impl TransportError {
    pub(crate) fn from_tls(error: rustls::Error, alert: Option<rustls::AlertDescription>) -> Self {
        let code = alert
            .map_or(ErrorCode::PROTOCOL_VIOLATION, |alert| ErrorCode::from_tls_alert(alert.into()));
        Self { code, reason: "the TLS handshake failed", tls: Some(Arc::new(error)) }
    }

    /// The code that was sent to the peer.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// The reason that was sent to the peer.
    pub fn reason(&self) -> &'static str {
        self.reason
    }

    /// What TLS objected to, such as an untrusted certificate.
    pub fn tls_error(&self) -> Option<&rustls::Error> {
        self.tls.as_deref()
    }
}

impl fmt::Display for TransportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tls {
            Some(tls) => write!(f, "{}: {tls}", self.reason),
            None => write!(f, "{} ({})", self.reason, self.code),
        }
    }
}

impl std::error::Error for TransportError {}

/// Why an [extension](crate::extension) has ended its connection. The peer learns only the code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ExtensionError {
    code: ErrorCode,
    message: Arc<str>,
}

impl ExtensionError {
    /// A failure of the extension's own.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { code: ErrorCode::INTERNAL_ERROR, message: message.to_string().into() }
    }

    /// The extension cannot read a frame of the peer's.
    pub fn malformed_frame(message: impl fmt::Display) -> Self {
        Self { code: ErrorCode::FRAME_ENCODING_ERROR, ..Self::new(message) }
    }

    /// The code that the peer is sent.
    pub fn code(&self) -> ErrorCode {
        self.code
    }
}

/// Why a connection ended.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectionError {
    /// The server speaks none of the versions that the client allows.
    #[error("the server speaks none of the allowed QUIC versions")]
    VersionMismatch,
    /// This end found a fault.
    #[error(transparent)]
    Transport(#[from] TransportError),
    /// The peer's transport closed the connection.
    #[error("the peer closed the connection with {code}{}", Reason(reason))]
    #[non_exhaustive]
    PeerTransport {
        /// The peer's code.
        code: ErrorCode,
        /// The peer's explanation. It need not be text.
        reason: Bytes,
    },
    /// The peer's application closed the connection.
    #[error("the peer's application closed the connection with code {code}{}", Reason(reason))]
    PeerApplication {
        /// The peer's code.
        code: VarInt,
        /// The peer's explanation. It need not be text.
        reason: Bytes,
    },
    /// The peer has lost its state, usually by a restart (RFC 9000 §10.3).
    #[error("the peer no longer knows the connection")]
    Reset,
    /// Nothing arrived within the idle timeout.
    #[error("the peer stopped answering")]
    TimedOut,
    /// The handshake did not finish in time.
    #[error("the handshake timed out")]
    HandshakeTimedOut,
    /// The handshake's first datagrams could not be sent, or an ICMP error came back for them.
    #[error(transparent)]
    Unreachable(Unreachable),
    /// Nothing can arrive any more, as when the tunnel that was the endpoint's socket has ended.
    #[error("the endpoint's socket has failed")]
    SocketFailed,
    /// The server refused early data, and now has another protocol or lower limits than those
    /// under which it was written, so it cannot be sent again. A new connection will work.
    #[error("the server refused early data that cannot be sent again")]
    EarlyDataRejected,
    /// The connection's [extension](crate::extension) has failed.
    #[error(transparent)]
    Extension(ExtensionError),
    /// This end's application closed the connection.
    #[error("the connection was closed here")]
    LocallyClosed,
}

/// Why datagrams cannot reach a peer, according to the operating system or to ICMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unreachable {
    /// ICMP's Port Unreachable.
    #[error("connection refused: nothing listens on that UDP port")]
    Port,
    /// The host does not answer on its network.
    #[error("the host is unreachable")]
    Host,
    /// There is no route, or no local address to send from.
    #[error("the network is unreachable: there is no route to that address")]
    Network,
    /// A firewall or a routing policy forbids the datagrams.
    #[error("a firewall or a routing rule prohibits UDP to that address")]
    Prohibited,
    /// The interface cannot carry QUIC's smallest datagram (RFC 9000 §14).
    #[error("the interface's MTU is too small for QUIC's datagrams of 1200 bytes")]
    Mtu,
}

/// Shows a peer's reason so that it cannot forge a log line or steer a terminal.
struct Reason<'a>(&'a [u8]);

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [] => Ok(()),
            reason => write!(f, ": {:?}", String::from_utf8_lossy(reason)),
        }
    }
}

/// Why a connection could not be started.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The name is neither a DNS name nor an IP address.
    #[error("{0:?} is not a valid server name")]
    InvalidServerName(String),
    /// The address has no port or no IP, or the endpoint has no socket of its family.
    #[error("{0} cannot be reached from this endpoint")]
    InvalidRemoteAddress(std::net::SocketAddr),
    /// The TLS configuration does not allow QUIC.
    #[error("the TLS configuration does not suit QUIC: {0}")]
    Tls(#[from] rustls::Error),
    /// The endpoint was given no default client configuration.
    #[error("the endpoint has no default client configuration")]
    NoDefaultClientConfig,
    /// The endpoint has been closed.
    #[error("the endpoint is closed")]
    EndpointClosed,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_reason_stays_on_one_line() {
        let reason = Bytes::from_static(b"bye\n\x1b[2Jforged");
        let shown = ConnectionError::PeerApplication { code: VarInt(7), reason }.to_string();
        assert!(shown.ends_with(r#"code 7: "bye\n\u{1b}[2Jforged""#), "{shown}");
    }
}
