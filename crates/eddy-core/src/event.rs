//! What a connection tells its application.

use std::collections::VecDeque;

use crate::multipath::PathEvent;
use crate::types::{Dir, StreamId, VarInt};

/// Something that the application may be waiting for. See [`Connection::poll_event`].
///
/// [`Connection::poll_event`]: crate::Connection::poll_event
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A server has accepted 0-RTT: streams work before the handshake is complete.
    EarlyDataAccepted,
    /// The handshake is complete.
    Connected,
    /// The connection has ended. [`Connection::error`](crate::Connection::error) says why.
    Closed,
    /// The peer has opened streams that can be accepted.
    Incoming(Dir),
    /// More streams can be opened.
    Openable(Dir),
    /// The stream has data, or has ended.
    Readable(StreamId),
    /// A stream on which a write was blocked takes data again.
    Writable(StreamId),
    /// The peer has acknowledged all of a finished stream, or its reset.
    Finished(StreamId),
    /// The peer wants no more of the stream.
    Stopped(StreamId, VarInt),
    /// An unreliable datagram has arrived.
    DatagramReceived,
    /// The queue of datagrams to send, which was full, has room.
    DatagramSpace,
    /// The connection's paths have changed.
    Path(PathEvent),
}

/// Queues an `event` that is not about one stream, in place of an equal one. A path's state may go
/// back and forth, and its last event must be the true one.
pub(crate) fn push_event(events: &mut VecDeque<Event>, event: Event) {
    events.retain(|queued| *queued != event);
    events.push_back(event);
}
