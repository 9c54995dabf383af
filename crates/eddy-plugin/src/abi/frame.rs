//! Frames as plugins see them, and what a plugin registers.

use serde::{Deserialize, Serialize};

use super::value::Bytes;

/// A frame. Names follow RFC 9000 §19.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Frame {
    /// A run of this many PADDING frames.
    Padding(u64),
    Ping,
    Ack {
        largest: u64,
        /// As on the wire, not scaled.
        delay: u64,
        range_count: u64,
        first_range: u64,
        ranges: Bytes,
        ecn: Option<EcnCounts>,
    },
    ResetStream {
        id: u64,
        code: u64,
        final_size: u64,
    },
    StopSending {
        id: u64,
        code: u64,
    },
    Crypto {
        offset: u64,
        len: u64,
        data: Bytes,
    },
    NewToken {
        len: u64,
        token: Bytes,
    },
    Stream {
        id: u64,
        offset: Option<u64>,
        len: Option<u64>,
        fin: bool,
        data: Bytes,
    },
    MaxData(u64),
    MaxStreamData {
        id: u64,
        limit: u64,
    },
    MaxStreams {
        uni: bool,
        limit: u64,
    },
    DataBlocked(u64),
    StreamDataBlocked {
        id: u64,
        limit: u64,
    },
    StreamsBlocked {
        uni: bool,
        limit: u64,
    },
    NewConnectionId {
        sequence: u64,
        retire_prior_to: u64,
        len: u8,
        id: Bytes,
        reset_token: Bytes,
    },
    RetireConnectionId(u64),
    /// The eight bytes, big-endian.
    PathChallenge(u64),
    /// The eight bytes, big-endian.
    PathResponse(u64),
    /// An application's close has no `frame_type`.
    ConnectionClose {
        code: u64,
        frame_type: Option<u64>,
        reason_len: u64,
        reason: Bytes,
    },
    HandshakeDone,
    /// Any other frame. The tag is the plugin's own handle for its contents.
    Extension {
        ty: u64,
        tag: u64,
    },
}

/// The counts in an ACK frame (RFC 9000 §19.3.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct EcnCounts {
    pub ect0: u64,
    pub ect1: u64,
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

/// What a plugin wants to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registration {
    /// The transport parameter with this ID.
    TransportParameter(u64),
    /// Frames of one type.
    Frame(FrameRegistration),
}

/// How frames of one type are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameRegistration {
    /// The frame type.
    pub ty: u64,
    /// Where in a packet they go.
    pub position: Position,
    /// How many a packet may have.
    pub repetition: Repetition,
    /// Whether they draw an acknowledgement.
    pub ack_eliciting: bool,
    /// Whether they count against the congestion window.
    pub in_flight: bool,
}

/// A place in a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    /// Ahead of all the stack's frames.
    First,
    /// After the acknowledgements.
    AfterAck,
    /// After the control frames, ahead of stream data.
    BeforeStream,
    /// In the room that is left.
    End,
}

/// How often a frame is offered a place in one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repetition {
    /// Once.
    Once,
    /// Until it is declined.
    Many,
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
