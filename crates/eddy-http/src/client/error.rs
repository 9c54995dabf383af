//! Why the client has no connection, or no response.

use std::io;
use std::sync::Arc;

use eddy_quic::{ConnectionError, Unreachable, rustls};

use crate::Error;

type SharedError = Arc<dyn std::error::Error + Send + Sync>;

/// Why no connection could be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The name has no address.
    #[error("the name cannot be resolved: {0}")]
    Resolve(io::Error),
    /// No UDP socket could be opened.
    #[error("no UDP socket can be opened: {0}")]
    Socket(io::Error),
    /// The name or the settings are unusable.
    #[error(transparent)]
    Start(eddy_quic::ConnectError),
    /// The QUIC handshake failed or timed out.
    #[error(transparent)]
    Handshake(ConnectionError),
    /// The TCP connection failed or timed out.
    #[error(transparent)]
    Tcp(io::Error),
    /// The TLS handshake on TCP failed.
    #[error("the TLS handshake failed: {0}")]
    Tls(rustls::Error),
    /// The proxy that is set for the origin cannot be used, or has made no tunnel.
    #[error("the proxy {proxy} {problem}")]
    #[non_exhaustive]
    Proxy {
        /// Its host and port, or the variable that names it.
        proxy: String,
        /// What went wrong.
        problem: String,
    },
    /// Both transports were tried.
    #[error("over QUIC: {quic}; over TCP: {tcp}")]
    #[non_exhaustive]
    Both {
        /// Why QUIC failed.
        quic: Box<Self>,
        /// Why TCP failed.
        tcp: Box<Self>,
    },
}

impl ConnectError {
    /// What was wrong with the server's certificate, if that is the cause on either transport.
    pub fn certificate_error(&self) -> Option<&rustls::CertificateError> {
        let tls = match self {
            Self::Handshake(ConnectionError::Transport(error)) => error.tls_error()?,
            Self::Tls(error) => error,
            Self::Both { quic, tcp } => {
                return quic.certificate_error().or(tcp.certificate_error());
            }
            _ => return None,
        };
        if let rustls::Error::InvalidCertificate(problem) = tls { Some(problem) } else { None }
    }

    pub(super) fn both(quic: Self, tcp: Self) -> Self {
        match (&quic, &tcp) {
            (Self::Resolve(_), Self::Resolve(_)) => tcp,
            _ => Self::Both { quic: quic.into(), tcp: tcp.into() },
        }
    }

    /// Whether nothing listens on the QUIC port, nor on the TCP port if that was tried.
    pub(super) fn is_port_closed(&self) -> bool {
        match self {
            Self::Handshake(error) => *error == ConnectionError::Unreachable(Unreachable::Port),
            Self::Both { quic, tcp } => {
                quic.is_port_closed()
                    && matches!(&**tcp, Self::Tcp(it) if it.kind() == io::ErrorKind::ConnectionRefused)
            }
            _ => false,
        }
    }

    /// Whether a server took part in a handshake.
    pub(super) fn was_answered(&self) -> bool {
        use ConnectionError::{HandshakeTimedOut, TimedOut, Unreachable};
        match self {
            Self::Handshake(error) => {
                !matches!(error, HandshakeTimedOut | TimedOut | Unreachable(_))
            }
            other => matches!(other, Self::Tls(_)),
        }
    }
}

/// Why a request of a [`Client`](crate::Client), or the body of its response, failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The request's URI is unusable.
    #[error("the URL {0}")]
    Url(&'static str),
    /// No connection could be made to this host and port.
    #[error("cannot connect to {0}: {1}")]
    Connect(String, Arc<ConnectError>),
    /// The exchange failed over HTTP/3.
    #[error(transparent)]
    Http3(Error),
    /// The exchange failed over HTTP/2 or HTTP/1.1.
    #[error("{}", innermost(&**.0))]
    Tcp(SharedError),
    /// The request's own body failed.
    #[error("the request's body failed: {0}")]
    Body(SharedError),
    /// The request's own body gave nothing for
    /// [`ClientOptions::timeout`](crate::ClientOptions::timeout), and the server neither.
    #[error("the request's body stopped giving data")]
    BodyStalled,
    /// The connection ended before the request's body was sent.
    #[error("the connection ended before the request's body was sent")]
    UploadCutOff,
    /// Nothing happened for [`ClientOptions::timeout`](crate::ClientOptions::timeout).
    #[error("the server stopped answering")]
    TimedOut,
    /// The response's body exceeds the limit given to
    /// [`ResponseBody::bytes`](crate::ResponseBody::bytes).
    #[error("the response's body is longer than {0} bytes")]
    TooLong(usize),
    /// The body ended this many bytes into a `read_contiguous`. They can still be read.
    #[error("the body ended after {0} more bytes")]
    FinishedEarly(usize),
    /// A redirect cannot be followed.
    #[error("the redirect to {location:?} {problem}")]
    #[non_exhaustive]
    Redirect {
        /// Its `location` field.
        location: String,
        /// What is wrong with it.
        problem: &'static str,
    },
}

impl From<Error> for ClientError {
    fn from(error: Error) -> Self {
        match error {
            Error::Application(error) => Self::Body(error),
            other => Self::Http3(other),
        }
    }
}

impl ClientError {
    pub(super) fn tcp(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Tcp(Arc::new(error))
    }
}

/// hyper's own messages, such as "http2 error", name no cause.
fn innermost(mut error: &dyn std::error::Error) -> &dyn std::error::Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
