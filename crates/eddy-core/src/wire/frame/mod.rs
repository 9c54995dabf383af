//! Frames (RFC 9000 §19, RFC 9221, and the drafts for ACK frequency and reliable stream resets), for
//! both directions.

mod codec;
mod stream;

use super::ack::Ack;
use super::cursor::{Encode, Writer};
use super::path_frame::PathFrame;
use crate::error::ErrorCode;
use crate::types::{ConnectionId, Dir, PacketKind, PathId, StreamId, VarInt};
pub(crate) use codec::CryptoFields;
pub(crate) use stream::StreamFields;
pub use stream::StreamSpan;

/// No more streams of one kind can exist (RFC 9000 §4.6).
pub(crate) const MAX_STREAM_COUNT: u64 = 1 << 60;

/// A frame, as an [observer](crate::observe) or an [extension](crate::extension) sees it. Names
/// follow RFC 9000 §19.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Frame<'a> {
    /// A run of this many PADDING frames.
    Padding(usize),
    /// Asks for an acknowledgement.
    Ping,
    /// Acknowledges packets.
    Ack(Ack<'a>),
    /// The sender abandons a stream.
    ResetStream {
        /// The stream.
        id: StreamId,
        /// The application's error code.
        code: VarInt,
        /// How many bytes were sent on it.
        final_size: u64,
    },
    /// The sender abandons a stream, but still delivers its start.
    ResetStreamAt {
        /// The stream.
        id: StreamId,
        /// The application's error code.
        code: VarInt,
        /// How many bytes are sent on it.
        final_size: u64,
        /// How many of them are delivered.
        reliable_size: u64,
    },
    /// The sender wants no more of a stream.
    StopSending {
        /// The stream.
        id: StreamId,
        /// The application's error code.
        code: VarInt,
    },
    /// A part of the TLS handshake.
    Crypto {
        /// The offset of the first byte.
        offset: u64,
        /// The bytes.
        data: &'a [u8],
    },
    /// A token that proves the client's address on its next connection.
    NewToken(&'a [u8]),
    /// Stream data. It is empty here if it was encrypted or decrypted where it lay.
    Stream(StreamSpan, &'a [u8]),
    /// How many bytes all streams together may carry.
    MaxData(u64),
    /// Raises the flow-control limit of a stream.
    MaxStreamData {
        /// The stream.
        id: StreamId,
        /// How many bytes it may carry.
        limit: u64,
    },
    /// Allows more streams.
    MaxStreams {
        /// Their kind.
        dir: Dir,
        /// How many may be opened in all.
        limit: u64,
    },
    /// The sender waits at this limit of the connection.
    DataBlocked(u64),
    /// The sender waits at the limit of a stream.
    StreamDataBlocked {
        /// The stream.
        id: StreamId,
        /// Its limit.
        limit: u64,
    },
    /// The sender waits to open a stream.
    StreamsBlocked {
        /// Its kind.
        dir: Dir,
        /// How many of that kind it may open in all.
        limit: u64,
    },
    /// Issues a connection ID.
    NewConnectionId {
        /// The number of the ID.
        sequence: u64,
        /// The IDs with lower numbers are to be retired.
        retire_prior_to: u64,
        /// The ID.
        id: ConnectionId,
        /// What a stateless reset for it ends with.
        reset_token: [u8; 16],
    },
    /// Retires the connection ID with this number.
    RetireConnectionId(u64),
    /// Asks for these bytes back, to validate an address.
    PathChallenge([u8; 8]),
    /// Answers a challenge.
    PathResponse([u8; 8]),
    /// CONNECTION_CLOSE from the transport.
    TransportClose {
        /// The error code.
        code: ErrorCode,
        /// The type of the frame at fault, or 0.
        frame_type: u64,
        /// An explanation. It need not be text.
        reason: &'a [u8],
    },
    /// CONNECTION_CLOSE from the application.
    ApplicationClose {
        /// The application's error code.
        code: VarInt,
        /// An explanation. It need not be text.
        reason: &'a [u8],
    },
    /// The server confirms the handshake.
    HandshakeDone,
    /// Asks for an acknowledgement at once.
    ImmediateAck,
    /// An unreliable datagram (RFC 9221).
    Datagram(&'a [u8]),
    /// Asks for more or fewer acknowledgements.
    AckFrequency(AckFrequency),
    /// A frame of Multipath QUIC, and the path that it names.
    Path(PathId, PathFrame<'a>),
}

/// A request to acknowledge more or less often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AckFrequency {
    /// Only the request with the highest sequence number counts.
    pub sequence: u64,
    /// How many ack-eliciting packets may go unacknowledged.
    pub threshold: u64,
    /// The longest delay, in microseconds.
    pub max_delay: u64,
    /// How much reordering calls for an acknowledgement at once; 0 for none.
    pub reordering: u64,
}

impl Frame<'_> {
    /// The frame as RFC 9000 encodes it. A STREAM frame that comes without its data gives only
    /// the fields before that.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        self.encode(&mut encoded);
        encoded
    }

    /// Its type. For STREAM and DATAGRAM frames, that of the form with a length.
    pub fn frame_type(&self) -> u64 {
        /// Keeps the first integer.
        struct First(Option<u64>);

        impl Writer for First {
            fn bytes(&mut self, _: &[u8]) {}

            fn varint(&mut self, value: u64) {
                self.0.get_or_insert(value);
            }
        }

        let mut first = First(None);
        self.encode(&mut first);
        first.0.unwrap_or_default()
    }

    /// RFC 9000 §13.2.
    pub(crate) fn is_ack_eliciting(&self) -> bool {
        use Frame::*;
        !matches!(
            self,
            Padding(_)
                | Ack(_)
                | Path(_, PathFrame::Ack(_))
                | TransportClose { .. }
                | ApplicationClose { .. }
        )
    }

    /// Whether the frame may come from a new address without moving the connection
    /// (RFC 9000 §9.1).
    pub(crate) fn is_probing(&self) -> bool {
        use Frame::*;
        matches!(
            self,
            Padding(_)
                | PathChallenge(_)
                | PathResponse(_)
                | NewConnectionId { .. }
                | Path(_, PathFrame::NewConnectionId { .. })
        )
    }

    /// RFC 9000 §12.4 and §12.5.
    pub(crate) fn is_allowed_in(&self, kind: PacketKind) -> bool {
        use Frame::*;
        match kind {
            PacketKind::OneRtt => true,
            PacketKind::Initial | PacketKind::Handshake => {
                matches!(self, Padding(_) | Ping | Ack(_) | Crypto { .. } | TransportClose { .. })
            }
            PacketKind::ZeroRtt => !matches!(
                self,
                Ack(_)
                    | Crypto { .. }
                    | HandshakeDone
                    | NewToken(_)
                    | PathResponse(_)
                    | RetireConnectionId(_)
                    | Path(..)
            ),
        }
    }
}
