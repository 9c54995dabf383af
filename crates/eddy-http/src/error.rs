//! Why a request or a body failed.

use std::sync::Arc;
use std::task::Poll;

use eddy_h3::Code;
use eddy_h3::session::RequestError;
use eddy_quic::{ConnectionError, VarInt};

/// Any error of a service or of a body.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request or a body failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server did not process the request, so it is safe to send on a new connection.
    #[error("the server is shutting down or busy, and did not process the request")]
    Rejected,
    /// The peer aborted the stream.
    #[error("the peer aborted the stream ({0})")]
    Aborted(Code),
    /// The QUIC connection ended.
    #[error(transparent)]
    Connection(ConnectionError),
    /// The peer broke a rule of HTTP/3 or exceeded a limit.
    #[error("the peer broke the rules of HTTP/3: {0}")]
    Protocol(eddy_h3::Error),
    /// The message given to this end is malformed, or too large for the peer.
    #[error("the message cannot be sent: {}", .0.reason)]
    Unsendable(eddy_h3::Error),
    /// The body ended this many bytes into a `read_contiguous`. They can still be read.
    #[error("the body ended after {0} more bytes")]
    FinishedEarly(usize),
    /// The body or service given to this end failed.
    #[error("the message could not be produced: {0}")]
    Application(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn application(error: impl Into<BoxError>) -> Self {
        Self::Application(error.into().into())
    }

    /// A result of the session, as that of a poll.
    pub(crate) fn unless_blocked<T>(result: Result<T, RequestError>) -> Poll<Result<T, Self>> {
        match result {
            Err(RequestError::Blocked) => Poll::Pending,
            result => Poll::Ready(result.map_err(Self::of_session)),
        }
    }

    pub(crate) fn of_session(error: RequestError) -> Self {
        match error {
            RequestError::Rejected => Self::Rejected,
            RequestError::Aborted(code) => Self::Aborted(code),
            RequestError::ConnectionLost(reason) => Self::Connection(reason),
            RequestError::Protocol(error) => Self::Protocol(error),
            RequestError::Unsendable(error) => Self::Unsendable(error),
            other => Self::application(other),
        }
    }
}

/// The form in which QUIC carries one of HTTP/3's own codes.
pub(crate) fn wire(code: Code) -> VarInt {
    VarInt::from_u32(code.0 as u32)
}
