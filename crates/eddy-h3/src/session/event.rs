//! What a session tells its application.

use eddy_core::{ConnectionError, StreamId};

use crate::{Code, Error};

/// Something that the application may be waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The peer's [settings](super::Session::peer_setting) have arrived.
    Settings,
    /// The client has begun a request on this stream, which is to be read.
    Request(StreamId),
    /// A read of this request or response may give something new.
    Readable(StreamId),
    /// QUIC has taken all that was [waiting](super::Session::is_blocked) on this stream.
    Writable(StreamId),
    /// The peer has acknowledged all of this end's message or WebTransport stream, or its reset.
    Finished(StreamId),
    /// This end's message has been reset with this code, since the peer wants no more of it or the
    /// request has been aborted.
    Stopped(StreamId, Code),
    /// A client can start more requests, or a WebTransport session can open more streams.
    Openable,
    /// The peer has opened a unidirectional stream of this type, which HTTP/3 does not define. The
    /// application reads the rest from QUIC, or stops it there (RFC 9114 §6.2).
    UnknownStream(StreamId, u64),
    /// This tunnel has datagrams, which are to be [taken](super::Session::recv_datagram) until there
    /// is none.
    Datagram(StreamId),
    /// The queue of datagrams to send, which was full, has room.
    DatagramSpace,
    /// This WebTransport session has streams, which are to be
    /// [accepted](super::Session::accept_stream) until there is none.
    IncomingStream(StreamId),
    /// This tunnel [is to end soon](super::Session::is_draining).
    Draining(StreamId),
    /// This tunnel has [ended](super::Session::tunnel_end). If this end has closed it, the event comes
    /// again when the peer has followed.
    TunnelClosed(StreamId),
    /// The peer is shutting down. A server processes no request with this stream ID or a higher one.
    GoAway(u64),
    /// The connection has [ended](super::Session::error). What had arrived can still be read.
    Closed,
}

/// Why a tunnel, such as a WebTransport session, has ended.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TunnelEnd {
    /// The peer has closed it. Only WebTransport carries a code and a reason.
    #[error("closed by the peer, with code {code} and the reason {reason:?}")]
    PeerClosed {
        /// The application's error code, or 0.
        code: u32,
        /// The application's message, which may be empty.
        reason: String,
    },
    /// This end has closed it.
    #[error("closed at this end")]
    LocallyClosed,
    /// Its request was aborted, broke a rule or lost its connection.
    #[error(transparent)]
    Failed(RequestError),
}

/// Why a call for a request has failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// It may work after an event: `Readable` for a read, and `Openable` for a new request.
    #[error("not possible for now")]
    Blocked,
    /// The server has not processed the request, so it is safe to send on a new connection.
    #[error("the server did not process the request")]
    Rejected,
    /// The peer has aborted the stream.
    #[error("the peer aborted the stream ({0})")]
    Aborted(Code),
    /// The QUIC connection has ended.
    #[error(transparent)]
    ConnectionLost(ConnectionError),
    /// The peer has broken a rule of HTTP/3 or exceeded a limit.
    #[error("the peer broke the rules of HTTP/3: {0}")]
    Protocol(Error),
    /// What this end was to send is malformed, or too large for the peer.
    #[error("the message cannot be sent: {}", .0.reason)]
    Unsendable(Error),
    /// That direction of the stream has ended.
    #[error("the stream is closed")]
    ClosedStream,
}
