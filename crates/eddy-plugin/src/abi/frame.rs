//! Frames as plugins see them.

use serde::{Deserialize, Serialize};

use super::bytes::Bytes;

/// A frame of RFC 9000 §19, or of an extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Frame {
    /// A run of this many PADDING frames.
    Padding(u64),
    /// PING.
    Ping,
    /// ACK.
    Ack {
        /// The largest packet number acknowledged.
        largest: u64,
        /// The ACK delay as on the wire, not scaled.
        delay: u64,
        /// How many ranges follow the first.
        range_count: u64,
        /// How many packets below `largest` the first range has.
        first_range: u64,
        /// The ranges that follow the first.
        ranges: Bytes,
        /// The ECN counts, if it has them.
        ecn: Option<EcnCounts>,
    },
    /// RESET_STREAM.
    ResetStream {
        /// The stream.
        id: u64,
        /// The application's error code.
        code: u64,
        /// The stream's length.
        final_size: u64,
    },
    /// STOP_SENDING.
    StopSending {
        /// The stream.
        id: u64,
        /// The application's error code.
        code: u64,
    },
    /// CRYPTO.
    Crypto {
        /// Where the data belongs.
        offset: u64,
        /// The length of `data`.
        len: u64,
        /// The handshake's bytes.
        data: Bytes,
    },
    /// NEW_TOKEN.
    NewToken {
        /// The length of `token`.
        len: u64,
        /// The token.
        token: Bytes,
    },
    /// STREAM.
    Stream {
        /// The stream.
        id: u64,
        /// Where the data belongs, if the frame says.
        offset: Option<u64>,
        /// The length of `data`, if the frame says.
        len: Option<u64>,
        /// Whether the stream ends here.
        fin: bool,
        /// The stream's bytes.
        data: Bytes,
    },
    /// MAX_DATA, with the new limit.
    MaxData(u64),
    /// MAX_STREAM_DATA.
    MaxStreamData {
        /// The stream.
        id: u64,
        /// The new limit.
        limit: u64,
    },
    /// MAX_STREAMS.
    MaxStreams {
        /// Whether it counts unidirectional streams.
        uni: bool,
        /// The new limit.
        limit: u64,
    },
    /// DATA_BLOCKED, with the limit that was reached.
    DataBlocked(u64),
    /// STREAM_DATA_BLOCKED.
    StreamDataBlocked {
        /// The stream.
        id: u64,
        /// The limit that was reached.
        limit: u64,
    },
    /// STREAMS_BLOCKED.
    StreamsBlocked {
        /// Whether it counts unidirectional streams.
        uni: bool,
        /// The limit that was reached.
        limit: u64,
    },
    /// NEW_CONNECTION_ID.
    NewConnectionId {
        /// The ID's number.
        sequence: u64,
        /// The IDs with lower numbers are to be retired.
        retire_prior_to: u64,
        /// The length of `id`.
        len: u8,
        /// The connection ID.
        id: Bytes,
        /// Its stateless reset token.
        reset_token: Bytes,
    },
    /// RETIRE_CONNECTION_ID, with the ID's number.
    RetireConnectionId(u64),
    /// PATH_CHALLENGE, with its eight bytes as a big-endian number.
    PathChallenge(u64),
    /// PATH_RESPONSE, with its eight bytes as a big-endian number.
    PathResponse(u64),
    /// CONNECTION_CLOSE. An application's close has no `frame_type`.
    ConnectionClose {
        /// The error code.
        code: u64,
        /// The type of the frame that caused the error.
        frame_type: Option<u64>,
        /// The length of `reason`.
        reason_len: u64,
        /// The reason phrase.
        reason: Bytes,
    },
    /// HANDSHAKE_DONE.
    HandshakeDone,
    /// Any other frame.
    Extension {
        /// The frame type.
        ty: u64,
        /// The plugin's own handle for the contents.
        tag: u64,
    },
}

/// The counts in an ACK frame (RFC 9000 §19.3.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EcnCounts {
    /// The packets received with ECT(0).
    pub ect0: u64,
    /// The packets received with ECT(1).
    pub ect1: u64,
    /// The packets received with CE.
    pub ce: u64,
}

/// No packet is longer.
const MAX_PADDING: u64 = 1 << 16;

impl Frame {
    /// The frame as RFC 9000 writes it. `None` for an extension, a frame with a string of bytes
    /// in it, and a number out of range.
    pub fn to_wire(&self) -> Option<Vec<u8>> {
        match *self {
            Self::Padding(len) => (len <= MAX_PADDING).then(|| vec![0; len as usize]),
            Self::Ping => varints(&[0x01]),
            Self::ResetStream { id, code, final_size } => varints(&[0x04, id, code, final_size]),
            Self::StopSending { id, code } => varints(&[0x05, id, code]),
            Self::MaxData(limit) => varints(&[0x10, limit]),
            Self::MaxStreamData { id, limit } => varints(&[0x11, id, limit]),
            Self::MaxStreams { uni, limit } => varints(&[0x12 + u64::from(uni), limit]),
            Self::DataBlocked(limit) => varints(&[0x14, limit]),
            Self::StreamDataBlocked { id, limit } => varints(&[0x15, id, limit]),
            Self::StreamsBlocked { uni, limit } => varints(&[0x16 + u64::from(uni), limit]),
            Self::RetireConnectionId(sequence) => varints(&[0x19, sequence]),
            Self::PathChallenge(data) => Some([&[0x1a][..], &data.to_be_bytes()].concat()),
            Self::PathResponse(data) => Some([&[0x1b][..], &data.to_be_bytes()].concat()),
            Self::HandshakeDone => varints(&[0x1e]),
            _ => None,
        }
    }
}

/// RFC 9000 §16.
fn varints(values: &[u64]) -> Option<Vec<u8>> {
    let mut wire = Vec::new();
    for &value in values {
        let code = (0..4).find(|code| value >> ((8 << code) - 2) == 0)?;
        let len = 1 << code;
        wire.extend(&(value | code << (8 * len - 2)).to_be_bytes()[8 - len..]);
    }
    Some(wire)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// RFC 9000 §A.1.
    #[test]
    fn integers_take_their_shortest_form() {
        let wire = |limit| Frame::MaxData(limit).to_wire().map(|wire| wire[1..].to_vec());
        assert_eq!(wire(37).unwrap(), [0x25]);
        assert_eq!(wire(15_293).unwrap(), [0x7b, 0xbd]);
        assert_eq!(wire(494_878_333).unwrap(), [0x9d, 0x7f, 0x3e, 0x7d]);
        assert_eq!(wire(151_288_809_941_952_652).unwrap(), 0xc2197c5eff14e88c_u64.to_be_bytes());
        assert_eq!(wire(1 << 62), None);
    }
}
