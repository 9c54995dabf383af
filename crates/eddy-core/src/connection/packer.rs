//! Makes one packet: chooses its header, has it filled, seals it and records it.

use std::time::Instant;

use super::lifecycle::Farewell;
use super::sources::Context;
use super::state::State;
use crate::observe::{Observation, Packet};
use crate::packet::builder::PacketBuilder;
use crate::recovery::log::SentPacket;
use crate::types::{ConnectionId, Epoch, PacketKind, Side};
use crate::wire::frame::Frame;
use crate::wire::header::{Envelope, FIXED_BIT, KEY_PHASE};

/// A datagram that is short of full by no more than this is padded, so that the burst can go on.
const MAX_FILL: usize = 48;

/// What goes in a packet.
#[derive(Clone, Copy)]
pub(super) enum Contents<'a> {
    /// An acknowledgement if one is owed, and whatever else is waiting.
    Anything,
    AckOnly,
    MtuProbe,
    /// A frame that loss recovery does not follow, to a connection ID of its own.
    PathProbe(Frame<'a>, ConnectionId),
    Farewell(&'a Farewell),
}

/// When a packet is padded to the end of its buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Padding {
    Optional,
    Always,
    /// An Initial needs its datagram padded (RFC 9000 §14.1). If there is room for `next` bytes,
    /// a later packet will do that.
    UnlessRoomFor {
        next: usize,
    },
}

/// A packet that has been written.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub(super) len: usize,
    pub(super) ack_eliciting: bool,
}

pub(super) struct Packer<'a> {
    pub(super) state: &'a mut State,
    pub(super) now: Instant,
    pub(super) ecn_marked: bool,
}

impl Packer<'_> {
    /// `None` if there are no keys or, without padding, nothing to say.
    #[inline]
    pub(super) fn pack(
        &mut self,
        epoch: Epoch,
        contents: Contents<'_>,
        padding: Padding,
        buf: &mut [u8],
    ) -> Option<Packed> {
        let (now, capacity) = (self.now, buf.len());
        let (kind, _) = self.state.keyring.writer(epoch, self.state.side())?;
        let writes_control =
            matches!(contents, Contents::Anything) && self.state.sources.has_control(kind);
        let max_datagram_len = writes_control.then(|| self.state.max_datagram_len()).flatten();
        let flags = self.flags(kind);
        let State { keyring, sources, records, path, membership, hook, .. } = &mut *self.state;
        let (handshake, cautious) = (&sources.handshake, sources.streams.is_cautious());
        let (_, keys) = keyring.writer(epoch, handshake.side())?;
        let version = handshake.version_of(kind);
        let destination = match &contents {
            Contents::PathProbe(_, id) => id,
            _ => sources.remote_ids.current(),
        };
        let token = if handshake.side() == Side::Client { &handshake.token[..] } else { &[] };
        let envelope =
            Envelope { version, kind, destination, source: &handshake.ids.local, token, flags };
        let (id, number_len) = sources.spaces[epoch].upcoming();
        // quiceh needs a frame resent whole, so the header must not grow in between.
        let mut packet =
            PacketBuilder::new(buf, &envelope, id, if cautious { 4 } else { number_len }, records);

        let is_probe = path.recovery.probes(epoch) > 0;
        let mut takes_data = false;
        match contents {
            Contents::Anything | Contents::AckOnly => {
                if kind != PacketKind::ZeroRtt {
                    sources.spaces[epoch].received.write_ack(&mut packet, now);
                }
                if writes_control {
                    let context = Context {
                        now,
                        rtt: path.recovery.rtt.smoothed(),
                        max_datagram_len,
                        membership,
                    };
                    sources.write_control(&mut packet, &context);
                }
                if matches!(contents, Contents::Anything) {
                    if is_probe {
                        let hurries =
                            kind == PacketKind::OneRtt && sources.ack_requests.is_enabled();
                        packet.push(if hurries { Frame::ImmediateAck } else { Frame::Ping });
                    }
                    takes_data = epoch == Epoch::Data;
                }
            }
            Contents::MtuProbe => _ = packet.push(Frame::Ping),
            Contents::PathProbe(frame, _) => _ = packet.push(frame),
            Contents::Farewell(farewell) => _ = packet.push(farewell.frame(kind)),
        }
        let tail = if takes_data { sources.streams.write_data(&mut packet) } else { None };
        let span = tail.map(|tail| tail.span);
        if packet.is_empty() && tail.is_none() && padding != Padding::Always {
            return None;
        }
        let ack_eliciting = packet.is_ack_eliciting() || tail.is_some();
        let left = capacity - packet.len_with(span);
        let pads = match padding {
            Padding::Optional => left <= MAX_FILL && !cautious,
            Padding::Always => true,
            Padding::UnlessRoomFor { next } => {
                left < next.saturating_add(PacketBuilder::MAX_SAMPLE_PADDING)
            }
        };
        packet.pad_to(if pads { capacity } else { 0 }, span);
        hook.emit(now, || {
            let (size, reversed) = (packet.len_with(span), version.is_reversed());
            Observation::PacketSent(Packet {
                kind,
                number: id.number,
                size,
                reversed,
                frames: packet.frames(),
                tail: span,
            })
        });
        let packed = Packed { len: packet.seal(keys, tail), ack_eliciting };
        self.record(kind, id.number, contents, packed);
        Some(packed)
    }

    #[inline]
    fn flags(&mut self, kind: PacketKind) -> u8 {
        let state = &mut *self.state;
        let Some(keys) = state.keyring.one_rtt.as_ref().filter(|_| kind == PacketKind::OneRtt)
        else {
            return FIXED_BIT;
        };
        state.fixed_bits = state.fixed_bits.rotate_left(1);
        state.fixed_bits as u8 & FIXED_BIT | if keys.phase_bit() { KEY_PHASE } else { 0 }
    }

    #[inline]
    fn record(&mut self, kind: PacketKind, number: u64, contents: Contents<'_>, packed: Packed) {
        let State { keyring, sources, records, path, membership, .. } = &mut *self.state;
        sources.spaces[kind.epoch()].advance(|| u64::from_le_bytes(membership.registry.random()));
        if let (PacketKind::OneRtt, Some(keys)) = (kind, &mut keyring.one_rtt) {
            keys.on_sealed(number);
        }
        if !matches!(contents, Contents::PathProbe(..) | Contents::Farewell(_)) {
            let packet = SentPacket {
                number,
                time: self.now,
                size: if packed.ack_eliciting { packed.len as u16 } else { 0 },
                ack_eliciting: packed.ack_eliciting,
                ecn_marked: self.ecn_marked,
                mtu_probe: matches!(contents, Contents::MtuProbe),
            };
            path.recovery.on_sent(kind.epoch(), packet, records);
        }
    }
}
