//! Why a copy has ended early.

use std::io;

use eddy_http::ClientError;
use http::StatusCode;

use crate::FileError;

/// Why a copy has ended early. A single file that fails is an [`Event`](super::Event) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The sources and the destination do not make a copy.
    #[error("{0}")]
    Invalid(String),
    /// This end cannot go on, as with a full disk.
    #[error(transparent)]
    File(#[from] FileError),
    /// This end has got no thread, socket or key.
    #[error("cannot start: {0}")]
    Start(io::Error),
    /// The far end could not be started over ssh.
    #[error("{0}")]
    Ssh(String),
    /// No response has come from the server.
    #[error(transparent)]
    Request(ClientError),
    /// The server has refused the copy, with this explanation.
    #[error("HTTP {0}: {1}")]
    Refused(StatusCode, String),
    /// The other end has given up, for this reason.
    #[error("the other end has given up: {0}")]
    Aborted(String),
    /// The other end has broken a rule of the protocol.
    #[error("the other end has sent {0}")]
    Violation(&'static str),
    /// The connection has ended, for this reason.
    #[error("the copy was cut off: {0}")]
    CutOff(String),
}

impl Error {
    pub(super) const UNEXPECTED: Self = Self::Violation("a message out of turn");

    pub(super) fn closed() -> Self {
        Self::CutOff("the other end has left".into())
    }

    /// Whether another attempt may succeed.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::CutOff(_) | Self::Ssh(_) => true,
            Self::Request(error) => crate::retry::is_transient(error),
            Self::Refused(status, _) => crate::retry::is_transient_status(*status),
            _ => false,
        }
    }

    /// What the other end is told. It does not learn this machine's paths.
    pub(super) fn for_peer(&self) -> String {
        match self {
            Self::File(error) => format!("it cannot write to the destination: {}", error.cause),
            Self::Violation(what) => format!("it has received {what}"),
            other => other.to_string(),
        }
    }
}
