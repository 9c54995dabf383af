//! What an application learns of its paths.

use crate::types::{PathId, PathStatus};

/// Where a path is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathState {
    /// Its addresses are being validated.
    Opening,
    /// It can carry data.
    Open,
    /// It is open, but an acknowledgement is overdue. Other paths take its data until it answers.
    Stalled,
    /// It has been abandoned. If it was lost, a client tries its route again under a new ID.
    Closed(CloseReason),
}

/// Why a path was abandoned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CloseReason {
    /// This end's application closed it.
    #[error("the path was closed")]
    Application,
    /// Validation failed.
    #[error("the peer did not answer on the path")]
    Unreachable,
    /// It was stalled for [`path_timeout`](super::MultipathConfig::path_timeout).
    #[error("the path stopped answering")]
    TimedOut,
    /// The peer abandoned it, with this error code.
    #[error("the peer closed the path with code {0:#x}")]
    Peer(u64),
}

/// Error codes of PATH_ABANDON (multipath §4.2.1).
const NO_ERROR: u64 = 0;
const APPLICATION_ABANDON_PATH: u64 = 0x3e;
const PATH_UNSTABLE_OR_POOR: u64 = 0x3e76;
const NO_CID_AVAILABLE_FOR_PATH: u64 = 0x3e77;

impl CloseReason {
    /// Whether the path has failed, as opposed to being closed on purpose.
    pub(crate) fn is_loss(self, was_stalled: bool) -> bool {
        match self {
            Self::Unreachable | Self::TimedOut => true,
            Self::Peer(PATH_UNSTABLE_OR_POOR | NO_CID_AVAILABLE_FOR_PATH) => true,
            Self::Peer(NO_ERROR) => was_stalled,
            Self::Application | Self::Peer(_) => false,
        }
    }

    /// The error code of our PATH_ABANDON.
    pub(crate) fn code(self) -> u64 {
        match self {
            Self::Application => APPLICATION_ABANDON_PATH,
            Self::Unreachable | Self::TimedOut => PATH_UNSTABLE_OR_POOR,
            Self::Peer(_) => NO_ERROR,
        }
    }
}

/// A change in a connection's paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathEvent {
    /// A client may now be able to open a path.
    Openable,
    /// The path has been validated.
    Opened(PathId),
    /// An acknowledgement on the path is overdue, and other paths take its data.
    Stalled(PathId),
    /// A stalled path answers again.
    Recovered(PathId),
    /// The peer has said how it wants the path to be used.
    PeerStatus(PathId, PathStatus),
    /// The path has been abandoned, by either end.
    Closed(PathId, CloseReason),
}

/// Why a path cannot be opened or changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    /// One of the ends does not allow multipath.
    #[error("multipath is not enabled on both ends")]
    Unsupported,
    /// Only clients open paths.
    #[error("a server cannot open a path")]
    NotClient,
    /// The connection has ended.
    #[error("the connection has ended")]
    ConnectionClosed,
    /// The handshake is not confirmed, or no path ID is ready. [`PathEvent::Openable`] will
    /// follow if the peer plays its part.
    #[error("the server has not issued a connection ID for another path")]
    Blocked,
    /// As many paths exist as both ends allow.
    #[error("the connection has as many paths as both ends allow")]
    TooMany,
    /// The server takes no new paths at the address of the handshake.
    #[error("the server does not allow another path to this address")]
    Disallowed,
    /// The remote address has no IP or no port, or cannot be reached from the local one.
    #[error("no socket has the local address and can reach the remote one")]
    InvalidAddress,
    /// There is no such path, or it is closed.
    #[error("there is no such path")]
    UnknownPath,
    /// No other path is open. Close the connection instead.
    #[error("the last open path cannot be closed")]
    LastPath,
    /// The path was closed before it had opened.
    #[error(transparent)]
    Failed(CloseReason),
}
