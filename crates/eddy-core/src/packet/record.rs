//! What is remembered of a sent frame, to act on its acknowledgement or its loss.

use crate::types::{Dir, PathId, StreamId, VarInt};
use crate::wire::frame::StreamSpan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SentFrame {
    Stream(StreamSpan),
    StreamControl(StreamControl),
    Crypto { offset: u64, len: u32 },
    Ack { space: PathId, largest: u64 },
    Path(PathId, PathControl),
    MaxPathId(PathId),
    HandshakeDone,
    NewToken,
    AckFrequency,
    Extension(u64),
}

/// A frame that manages one path, which need not be the one that carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathControl {
    NewConnectionId(u64),
    RetireConnectionId(u64),
    Status(u64),
    Abandon,
}

/// A frame that manages streams. Limits are filled in when it is sent, so they are never stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StreamControl {
    MaxData,
    MaxStreamData(StreamId),
    MaxStreams(Dir),
    StopSending(StreamId, VarInt),
    Reset(StreamId),
    DataBlocked,
    StreamDataBlocked(StreamId),
    StreamsBlocked(Dir),
}
