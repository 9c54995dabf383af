//! The plugins' part in packets that are received.

use std::net::SocketAddr;

use bytes::Buf;
use eddy_plugin::abi::{self, Bytes, PacketType, Routine, Value};
use eddy_plugin::{Fault, Inputs, Session, Stack};
use tracing::debug;

use super::fields::Fields;
use crate::coding::BufExt;
use crate::frame::{self, Frame};
use crate::packet::{Packet, SpaceId};
use crate::{Connection, Instant, TransportError};

/// A packet whose frames are being processed.
pub(in crate::connection) struct Arrival {
    now: Instant,
    ty: PacketType,
    first_byte: u8,
    remote: SocketAddr,
    payload_len: usize,
    number: u64,
    /// The last frame that quinn was given, whose `after` hooks are still to run.
    entered: Option<(u64, abi::Frame)>,
}

impl Arrival {
    pub(in crate::connection) fn new(
        now: Instant,
        packet: &Packet,
        remote: SocketAddr,
        number: u64,
    ) -> Self {
        let ty = match packet.header.space() {
            SpaceId::Initial => PacketType::Initial,
            SpaceId::Handshake => PacketType::Handshake,
            SpaceId::Data if packet.header.is_0rtt() => PacketType::ZeroRtt,
            SpaceId::Data => PacketType::Short,
        };
        let (first_byte, payload_len) = (packet.header_data[0], packet.payload.len());
        Self { now, ty, first_byte, remote, payload_len, number, entered: None }
    }

    /// The inputs of `process_frame`.
    fn inputs(&self, stack: &Fields<'_>, frame: abi::Frame) -> impl FnOnce(&mut Inputs<'_>) {
        let header = abi::Header {
            first: self.first_byte,
            version: None,
            destination: Bytes::NONE,
            source: None,
            supported_versions: None,
            extras: None,
        };
        let values: [Value; 8] = [
            frame.into(),
            header.into(),
            Value::Usize(0),
            self.ty.space().into(),
            stack.now().into(),
            self.remote.into(),
            self.payload_len.into(),
            self.number.into(),
        ];
        move |inputs| inputs.extend(values)
    }

    /// Has a plugin parse and process the next frame, if one knows its type.
    fn take_own_frame(
        &self,
        session: &mut Session,
        stack: &mut Fields<'_>,
        payload: &mut bytes::Bytes,
    ) -> Result<bool, Fault> {
        let mut body = &payload[..];
        let Ok(ty) = body.get_var() else { return Ok(false) };
        if !session.defines(Routine::ParseFrame(ty)) {
            return Ok(false);
        }
        let Some((frame, len)) = session.parse(stack, ty, self.ty, body)? else { return Ok(false) };
        payload.advance(payload.len() - body.len() + len);
        if let Some(text) = session.describe(stack, ty, frame)? {
            debug!("received a plugin's frame: {text}");
        }
        let inputs = self.inputs(stack, frame);
        session.enter(stack, Routine::ProcessFrame(ty), inputs)?;
        Ok(true)
    }
}

impl Connection {
    /// The next frame for quinn to process. One that a plugin has processed comes as a PING, which
    /// only draws an acknowledgement.
    pub(in crate::connection) fn next_frame(
        &mut self,
        frames: &mut frame::Iter,
        packet: &mut Arrival,
    ) -> Result<Option<Frame>, TransportError> {
        let is_taken = self.try_plugins(packet.now, |host, stack| {
            if let Some((ty, frame)) = packet.entered.take() {
                let inputs = packet.inputs(stack, frame);
                host.session.leave(stack, Routine::ProcessFrame(ty), inputs)?;
            }
            packet.take_own_frame(&mut host.session, stack, frames.rest())
        })?;
        if is_taken {
            return Ok(Some(Frame::Ping));
        }
        let Some(frame) = frames.next().transpose()? else { return Ok(None) };
        let Some((ty, converted)) = convert(&frame) else { return Ok(Some(frame)) };
        let is_replaced = self.try_plugins(packet.now, |host, stack| {
            let inputs = packet.inputs(stack, converted);
            host.session.enter(stack, Routine::ProcessFrame(ty), inputs)
        })?;
        packet.entered = (!is_replaced).then_some((ty, converted));
        Ok(Some(match is_replaced {
            true if frame.is_ack_eliciting() => Frame::Ping,
            true => Frame::Padding,
            false => frame,
        }))
    }
}

/// The frames of quinn's that plugins can hook, with the number in their routines' names.
fn convert(frame: &Frame) -> Option<(u64, abi::Frame)> {
    use abi::Frame as To;
    Some(match *frame {
        Frame::Ping => (0x01, To::Ping),
        Frame::Ack(ref ack) => (0x02, convert_ack(ack)),
        Frame::Stream(ref it) => {
            let (offset, len) = (Some(it.offset), Some(it.data.len() as u64));
            (0x08, To::Stream { id: it.id.into(), offset, len, fin: it.fin, data: Bytes::NONE })
        }
        Frame::MaxData(limit) => (0x10, To::MaxData(limit.into())),
        Frame::MaxStreamData { id, offset } => {
            (0x11, To::MaxStreamData { id: id.into(), limit: offset })
        }
        Frame::PathChallenge(data) => (0x1a, To::PathChallenge(data)),
        Frame::PathResponse(data) => (0x1b, To::PathResponse(data)),
        Frame::HandshakeDone => (0x1e, To::HandshakeDone),
        _ => return None,
    })
}

fn convert_ack(ack: &frame::Ack) -> abi::Frame {
    let mut ranges = ack.iter();
    abi::Frame::Ack {
        largest: ack.largest,
        delay: ack.delay,
        first_range: ranges.next().map_or(0, |first| ack.largest - first.start()),
        range_count: ranges.count() as u64,
        ranges: Bytes::NONE,
        ecn: ack.ecn.map(|it| abi::EcnCounts { ect0: it.ect0, ect1: it.ect1, ce: it.ce }),
    }
}
