//! Each frame's fields in the RFC's order, which serves both directions.

use super::stream::{STREAM, STREAM_LAST, StreamFields, StreamSpan};
use super::{AckFrequency, Frame, MAX_STREAM_COUNT};
use crate::error::{ErrorCode, TransportError};
use crate::types::{Dir, StreamId, VarInt};
use crate::wire::ack::{ACK, ACK_ECN, Ack, OutgoingAck};
use crate::wire::cursor::{Encode, Malformed, Reader, Writer, at_most};
use crate::wire::path_frame::{PathFrame, decode_new_id};

const PADDING: u64 = 0x00;
const PING: u64 = 0x01;
const RESET_STREAM: u64 = 0x04;
const STOP_SENDING: u64 = 0x05;
const CRYPTO: u64 = 0x06;
const NEW_TOKEN: u64 = 0x07;
const MAX_DATA: u64 = 0x10;
const MAX_STREAM_DATA: u64 = 0x11;
const MAX_STREAMS_BI: u64 = 0x12;
const MAX_STREAMS_UNI: u64 = 0x13;
const DATA_BLOCKED: u64 = 0x14;
const STREAM_DATA_BLOCKED: u64 = 0x15;
const STREAMS_BLOCKED_BI: u64 = 0x16;
const STREAMS_BLOCKED_UNI: u64 = 0x17;
const NEW_CONNECTION_ID: u64 = 0x18;
const RETIRE_CONNECTION_ID: u64 = 0x19;
const PATH_CHALLENGE: u64 = 0x1a;
const PATH_RESPONSE: u64 = 0x1b;
const TRANSPORT_CLOSE: u64 = 0x1c;
const APPLICATION_CLOSE: u64 = 0x1d;
const HANDSHAKE_DONE: u64 = 0x1e;
const IMMEDIATE_ACK: u64 = 0x1f;
const RESET_STREAM_AT: u64 = 0x24;
const DATAGRAM: u64 = 0x30;
const DATAGRAM_LEN: u64 = 0x31;
const ACK_FREQUENCY: u64 = 0xaf;

/// The fields of a CRYPTO frame that precede its data.
pub(crate) struct CryptoFields {
    pub(crate) offset: u64,
    pub(crate) len: usize,
}

impl Encode for CryptoFields {
    fn encode<W: Writer>(&self, w: &mut W) {
        w.varints([CRYPTO, self.offset, self.len as u64]);
    }
}

impl<'a> Frame<'a> {
    #[inline]
    pub(crate) fn decode<R: Reader<'a>>(r: &mut R) -> Result<Self, TransportError> {
        match r.varint().and_then(|ty| Self::decode_fields(ty, r)) {
            Ok(Some(frame)) => Ok(frame),
            Ok(None) => Err(ErrorCode::FRAME_ENCODING_ERROR.because("unknown frame type")),
            Err(Malformed) => Err(ErrorCode::FRAME_ENCODING_ERROR.because("malformed frame")),
        }
    }

    /// `None` if the type is unknown.
    #[inline]
    pub(crate) fn decode_fields<R: Reader<'a>>(
        ty: u64,
        r: &mut R,
    ) -> Result<Option<Self>, Malformed> {
        let stream = |r: &mut R| r.varint().map(StreamId);
        let code = |r: &mut R| r.varint().map(VarInt);
        let count = |r: &mut R| at_most(r.varint()?, MAX_STREAM_COUNT);
        Ok(Some(match ty {
            STREAM..=STREAM_LAST => {
                let (span, data) = StreamSpan::decode(ty, r)?;
                Self::Stream(span, data)
            }
            PADDING => Self::Padding(1 + skip_zeros(r)?),
            PING => Self::Ping,
            ACK | ACK_ECN => Self::Ack(Ack::decode(r, ty == ACK_ECN)?),
            RESET_STREAM => {
                Self::ResetStream { id: stream(r)?, code: code(r)?, final_size: r.varint()? }
            }
            RESET_STREAM_AT => {
                let (id, code, final_size) = (stream(r)?, code(r)?, r.varint()?);
                let reliable_size = at_most(r.varint()?, final_size)?;
                Self::ResetStreamAt { id, code, final_size, reliable_size }
            }
            STOP_SENDING => Self::StopSending { id: stream(r)?, code: code(r)? },
            CRYPTO => {
                let (offset, data) = (r.varint()?, r.counted()?);
                at_most(offset + data.len() as u64, VarInt::MAX.0)?;
                Self::Crypto { offset, data }
            }
            NEW_TOKEN => Self::NewToken(not_empty(r.counted()?)?),
            MAX_DATA => Self::MaxData(r.varint()?),
            MAX_STREAM_DATA => Self::MaxStreamData { id: stream(r)?, limit: r.varint()? },
            MAX_STREAMS_BI | MAX_STREAMS_UNI => {
                Self::MaxStreams { dir: dir_of(ty), limit: count(r)? }
            }
            DATA_BLOCKED => Self::DataBlocked(r.varint()?),
            STREAM_DATA_BLOCKED => Self::StreamDataBlocked { id: stream(r)?, limit: r.varint()? },
            STREAMS_BLOCKED_BI | STREAMS_BLOCKED_UNI => {
                Self::StreamsBlocked { dir: dir_of(ty), limit: count(r)? }
            }
            NEW_CONNECTION_ID => {
                let (sequence, retire_prior_to, id, reset_token) = decode_new_id(r)?;
                Self::NewConnectionId { sequence, retire_prior_to, id, reset_token }
            }
            RETIRE_CONNECTION_ID => Self::RetireConnectionId(r.varint()?),
            PATH_CHALLENGE => Self::PathChallenge(r.array()?),
            PATH_RESPONSE => Self::PathResponse(r.array()?),
            TRANSPORT_CLOSE => Self::TransportClose {
                code: ErrorCode(r.varint()?),
                frame_type: r.varint()?,
                reason: r.counted()?,
            },
            APPLICATION_CLOSE => Self::ApplicationClose { code: code(r)?, reason: r.counted()? },
            HANDSHAKE_DONE => Self::HandshakeDone,
            IMMEDIATE_ACK => Self::ImmediateAck,
            DATAGRAM => Self::Datagram(r.take_rest()?),
            DATAGRAM_LEN => Self::Datagram(r.counted()?),
            ACK_FREQUENCY => Self::AckFrequency(AckFrequency {
                sequence: r.varint()?,
                threshold: r.varint()?,
                max_delay: r.varint()?,
                reordering: r.varint()?,
            }),
            _ => return Ok(PathFrame::decode(ty, r)?.map(|(path, frame)| Self::Path(path, frame))),
        }))
    }
}

fn dir_of(ty: u64) -> Dir {
    if ty & 1 == 0 { Dir::Bi } else { Dir::Uni }
}

fn not_empty(bytes: &[u8]) -> Result<&[u8], Malformed> {
    if bytes.is_empty() { Err(Malformed) } else { Ok(bytes) }
}

fn skip_zeros<'a, R: Reader<'a>>(r: &mut R) -> Result<usize, Malformed> {
    // Most of a client's first datagram is padding, so whole words go first.
    let is_zero = |word: &&[u8]| **word == [0; 8];
    let words = match R::REVERSED {
        true => r.rest().rchunks_exact(8).take_while(is_zero).count(),
        false => r.rest().chunks_exact(8).take_while(is_zero).count(),
    };
    let skipped = r.bytes(8 * words)?.len();
    let zeros = match R::REVERSED {
        true => r.rest().iter().rev().take_while(|&&byte| byte == 0).count(),
        false => r.rest().iter().take_while(|&&byte| byte == 0).count(),
    };
    Ok(skipped + r.bytes(zeros)?.len())
}

impl Encode for Frame<'_> {
    fn encode<W: Writer>(&self, w: &mut W) {
        match *self {
            Self::Padding(len) => (0..len).for_each(|_| w.varint(PADDING)),
            Self::Ping => w.varint(PING),
            Self::Ack(ack) => {
                let Ack { delay, ecn, .. } = ack;
                OutgoingAck { path: None, ranges: ack.ranges(), delay, ecn }.encode(w);
            }
            Self::ResetStream { id, code, final_size } => {
                w.varints([RESET_STREAM, id.0, code.0, final_size]);
            }
            Self::ResetStreamAt { id, code, final_size, reliable_size } => {
                w.varints([RESET_STREAM_AT, id.0, code.0, final_size, reliable_size]);
            }
            Self::StopSending { id, code } => w.varints([STOP_SENDING, id.0, code.0]),
            Self::Crypto { offset, data } => {
                CryptoFields { offset, len: data.len() }.encode(w);
                w.bytes(data);
            }
            Self::NewToken(token) => {
                w.varint(NEW_TOKEN);
                w.counted(token);
            }
            Self::Stream(span, data) => {
                StreamFields { span, with_len: true }.encode(w);
                w.bytes(data);
            }
            Self::MaxData(limit) => w.varints([MAX_DATA, limit]),
            Self::MaxStreamData { id, limit } => w.varints([MAX_STREAM_DATA, id.0, limit]),
            Self::MaxStreams { dir, limit } => w.varints([MAX_STREAMS_BI + dir as u64, limit]),
            Self::DataBlocked(limit) => w.varints([DATA_BLOCKED, limit]),
            Self::StreamDataBlocked { id, limit } => w.varints([STREAM_DATA_BLOCKED, id.0, limit]),
            Self::StreamsBlocked { dir, limit } => {
                w.varints([STREAMS_BLOCKED_BI + dir as u64, limit]);
            }
            Self::NewConnectionId { sequence, retire_prior_to, id, reset_token } => {
                w.varints([NEW_CONNECTION_ID, sequence, retire_prior_to]);
                w.short_counted(&id);
                w.bytes(&reset_token);
            }
            Self::RetireConnectionId(sequence) => w.varints([RETIRE_CONNECTION_ID, sequence]),
            Self::PathChallenge(data) => {
                w.varint(PATH_CHALLENGE);
                w.bytes(&data);
            }
            Self::PathResponse(data) => {
                w.varint(PATH_RESPONSE);
                w.bytes(&data);
            }
            Self::TransportClose { code, frame_type, reason } => {
                w.varints([TRANSPORT_CLOSE, code.0, frame_type]);
                w.counted(reason);
            }
            Self::ApplicationClose { code, reason } => {
                w.varints([APPLICATION_CLOSE, code.0]);
                w.counted(reason);
            }
            Self::HandshakeDone => w.varint(HANDSHAKE_DONE),
            Self::ImmediateAck => w.varint(IMMEDIATE_ACK),
            Self::Datagram(data) => {
                w.varint(DATAGRAM_LEN);
                w.counted(data);
            }
            Self::AckFrequency(AckFrequency { sequence, threshold, max_delay, reordering }) => {
                w.varints([ACK_FREQUENCY, sequence, threshold, max_delay, reordering]);
            }
            Self::Path(path, frame) => frame.encode(path, w),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::ack::EcnCounts;
    use crate::wire::cursor::{Append, Backward, Forward, Prepend};
    use hex_literal::hex;
    use proptest::prelude::*;

    fn decode_all<'a, R: Reader<'a>>(wire: &'a [u8]) -> Vec<Frame<'a>> {
        let mut reader = R::new(wire);
        std::iter::from_fn(|| Frame::decode(&mut reader).ok()).collect()
    }

    fn encode(frame: &impl Encode, reversed: bool) -> Vec<u8> {
        let mut wire = vec![0xff; frame.encoded_len()];
        match reversed {
            true => frame.encode(&mut Prepend(&mut wire)),
            false => frame.encode(&mut Append(&mut wire)),
        }
        wire
    }

    #[test]
    fn reversed_frames_match_the_vreverso_vectors() {
        let span = StreamSpan { id: StreamId(4), offset: 0, len: 5, fin: true };
        let wire = hex!("68656c6c6f 0015 00 10 3c");
        assert_eq!(decode_all::<Backward<'_>>(&wire), [Frame::Stream(span, b"hello")]);

        let wire = hex!("101112131415161718191a1b1c1d1e1f 0102030405060708 08 00 04 60");
        let frame = Frame::NewConnectionId {
            sequence: 1,
            retire_prior_to: 0,
            id: hex!("0102030405060708").into(),
            reset_token: hex!("101112131415161718191a1b1c1d1e1f"),
        };
        assert_eq!(decode_all::<Backward<'_>>(&wire), [frame]);
        assert_eq!(encode(&frame, true), wire);

        let wire = hex!("4242 0009 c4 41 0005 c4");
        let datagrams = [Frame::Datagram(b"A"), Frame::Datagram(b"BB")];
        assert_eq!(decode_all::<Backward<'_>>(&wire), datagrams);

        let wire = hex!("627965 0c 00 28 70 0000");
        let close = Frame::TransportClose { code: ErrorCode(10), frame_type: 0, reason: b"bye" };
        assert_eq!(decode_all::<Backward<'_>>(&wire), [Frame::Padding(2), close]);
        assert_eq!(encode(&close, true), wire[..7]);
    }

    #[test]
    fn reversed_acks_match_the_vreverso_vectors() {
        let counts = Some(EcnCounts { ect0: 7, ect1: 0, ce: 1 });
        let vectors = [
            (&hex!("00 04 08 08 04 08 10 28 08")[..], vec![9..11, 3..6, 0..1], 4, None),
            (&hex!("04 00 1c 10 0c 08 04 14 0191 0c")[..], vec![98..101, 89..94], 5, counts),
        ];
        for (wire, ranges, delay, ecn) in vectors {
            let [Frame::Ack(ack)] = decode_all::<Backward<'_>>(wire)[..] else { panic!() };
            assert_eq!(ack.ranges().collect::<Vec<_>>(), ranges);
            assert_eq!((ack.delay, ack.ecn), (delay, ecn));
            assert_eq!(
                encode(&OutgoingAck { path: None, ranges: ranges.into_iter(), delay, ecn }, true),
                wire
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4096))]

        /// Whatever decodes, in either direction, means the same after a trip through the other.
        #[test]
        fn any_frame_survives_both_formats(
            ty in prop_oneof![0..0x32u64, Just(ACK_FREQUENCY), 0x3e..0x40u64, 0x3e75..0x3e7du64],
            fields in prop::collection::vec(prop_oneof![0..9u8, any::<u8>()], 0..60),
        ) {
            let mut wire = Vec::new();
            wire.varint(ty);
            wire.extend(fields);
            let frames = [decode_all::<Forward<'_>>(&wire), decode_all::<Backward<'_>>(&wire)];
            for frame in frames.concat() {
                let reversed = encode(&frame, true);
                let decoded = decode_all::<Backward<'_>>(&reversed);
                prop_assert_eq!(decoded.len(), 1);
                prop_assert_eq!(encode(&decoded[0], false), encode(&frame, false));
                if !matches!(frame, Frame::Ack(_) | Frame::Path(_, PathFrame::Ack(_))) {
                    prop_assert_eq!(decoded[0], frame);
                }
            }
        }
    }
}
