//! Eddy's frames and packets in the terms of Core QUIC.

use eddy_core::extension::Arrival;
use eddy_core::multipath::PathId;
use eddy_core::observe::{Ack, Frame, PathFrame};
use eddy_core::{Dir, PacketKind, Version};
use eddy_plugin::abi::{self, Bytes, Header, HeaderExtras, PacketType};

pub(crate) const ACK: u64 = 0x02;
const STREAM: u64 = 0x08;
const DATAGRAM: u64 = 0x30;

pub(crate) fn packet_type(kind: PacketKind) -> PacketType {
    match kind {
        PacketKind::Initial => PacketType::Initial,
        PacketKind::ZeroRtt => PacketType::ZeroRtt,
        PacketKind::Handshake => PacketType::Handshake,
        PacketKind::OneRtt => PacketType::Short,
    }
}

/// The number in the names of a frame's routines. Each family of types has one.
pub(crate) fn routine_number(frame: &Frame<'_>) -> u64 {
    match frame {
        Frame::Ack(_) | Frame::Path(_, PathFrame::Ack(_)) => ACK,
        Frame::Stream(..) => STREAM,
        Frame::Datagram(_) => DATAGRAM,
        Frame::Padding(_) => 0,
        _ => frame.frame_type(),
    }
}

/// The path that an acknowledgement is for, and otherwise the one that the frame came `over`.
pub(crate) fn path_of(frame: &Frame<'_>, over: PathId) -> PathId {
    if let Frame::Path(path, PathFrame::Ack(_)) = frame { *path } else { over }
}

/// The connection IDs are left out: they are fields.
pub(crate) fn header(packet: &Arrival, version: Version) -> Header {
    let (first, is_short) = (packet.first_byte, packet.kind == PacketKind::OneRtt);
    Header {
        first,
        version: (!is_short).then(|| version.number()),
        destination: Bytes::NONE,
        source: None,
        supported_versions: None,
        extras: Some(HeaderExtras {
            packet_number: Some(packet.number),
            packet_number_len: Some((first & 0x03) + 1),
            token: None,
            key_phase: is_short.then_some(first & 0x04 != 0),
        }),
    }
}

/// `lend` makes the frame's strings readable. Stream data and datagrams are never lent.
pub(crate) fn convert(frame: Frame<'_>, mut lend: impl FnMut(&[u8]) -> Bytes) -> abi::Frame {
    use abi::Frame as To;
    let len = |bytes: &[u8]| bytes.len() as u64;
    match frame {
        Frame::Padding(len) => To::Padding(len as u64),
        Frame::Ping => To::Ping,
        Frame::Ack(ack) | Frame::Path(_, PathFrame::Ack(ack)) => convert_ack(&ack),
        Frame::ResetStream { id, code, final_size } => {
            To::ResetStream { id: id.into(), code: code.into(), final_size }
        }
        Frame::StopSending { id, code } => To::StopSending { id: id.into(), code: code.into() },
        Frame::Crypto { offset, data } => To::Crypto { offset, len: len(data), data: lend(data) },
        Frame::NewToken(token) => To::NewToken { len: len(token), token: lend(token) },
        Frame::Stream(span, _) => {
            let (offset, len) = (Some(span.offset), Some(span.len.into()));
            To::Stream { id: span.id.into(), offset, len, fin: span.fin, data: Bytes::NONE }
        }
        Frame::MaxData(limit) => To::MaxData(limit),
        Frame::MaxStreamData { id, limit } => To::MaxStreamData { id: id.into(), limit },
        Frame::MaxStreams { dir, limit } => To::MaxStreams { uni: dir == Dir::Uni, limit },
        Frame::DataBlocked(limit) => To::DataBlocked(limit),
        Frame::StreamDataBlocked { id, limit } => To::StreamDataBlocked { id: id.into(), limit },
        Frame::StreamsBlocked { dir, limit } => To::StreamsBlocked { uni: dir == Dir::Uni, limit },
        Frame::NewConnectionId { sequence, retire_prior_to, id, reset_token } => {
            let (len, id, reset_token) = (id.len() as u8, lend(&id), lend(&reset_token));
            To::NewConnectionId { sequence, retire_prior_to, len, id, reset_token }
        }
        Frame::RetireConnectionId(sequence) => To::RetireConnectionId(sequence),
        Frame::PathChallenge(data) => To::PathChallenge(u64::from_be_bytes(data)),
        Frame::PathResponse(data) => To::PathResponse(u64::from_be_bytes(data)),
        Frame::TransportClose { code, frame_type, reason } => {
            let (code, frame_type) = (code.into(), Some(frame_type));
            To::ConnectionClose { code, frame_type, reason_len: len(reason), reason: lend(reason) }
        }
        Frame::ApplicationClose { code, reason } => {
            let (code, frame_type) = (code.into(), None);
            To::ConnectionClose { code, frame_type, reason_len: len(reason), reason: lend(reason) }
        }
        Frame::HandshakeDone => To::HandshakeDone,
        _ => To::Extension { ty: routine_number(&frame), tag: 0 },
    }
}

fn convert_ack(ack: &Ack<'_>) -> abi::Frame {
    let mut ranges = ack.ranges();
    abi::Frame::Ack {
        largest: ack.largest,
        delay: ack.delay,
        first_range: ranges.next().map_or(0, |first| ack.largest - first.start),
        range_count: ranges.count() as u64,
        ranges: Bytes::NONE,
        ecn: ack.ecn.map(|it| abi::EcnCounts { ect0: it.ect0, ect1: it.ect1, ce: it.ce }),
    }
}
