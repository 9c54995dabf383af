//! Makes one packet: chooses its header, has it filled, seals it and records it.

use std::time::Instant;

use super::lifecycle::Farewell;
use super::sources::{Context, Sources};
use super::state::State;
use crate::observe::Observation;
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
    /// The datagram must be padded (RFC 9000 §14.1), but a later packet will do that if it fits.
    UnlessAnotherFits,
}

impl Padding {
    /// Whether to pad a packet that leaves `left` bytes of its buffer.
    #[inline]
    fn applies(self, left: usize, cautious: bool) -> bool {
        match self {
            Self::Optional => left <= MAX_FILL && !cautious,
            Self::Always => true,
            Self::UnlessAnotherFits => {
                left < PacketBuilder::MIN_BUFFER + PacketBuilder::MAX_SAMPLE_PADDING
            }
        }
    }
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
        let kind = self.state.sendable(epoch)?;
        let (flags, context) = (self.flags(kind), self.context(epoch));
        let State { keyring, sources, records, membership, hook, .. } = &mut *self.state;
        let (_, keys) = keyring.writer(epoch, sources.handshake.side())?;
        let (capacity, cautious) = (buf.len(), sources.streams.is_cautious());
        let (id, number_len) = sources.spaces[epoch].upcoming();
        // quiceh needs a frame resent whole, so the header must not grow in between.
        let number_len = if cautious { 4 } else { number_len };
        let envelope = envelope(sources, kind, flags, &contents);
        let mut packet = PacketBuilder::new(buf, &envelope, id, number_len, records);

        let mut tail = None;
        match contents {
            Contents::Anything => tail = sources.fill(&mut packet, &context, membership),
            Contents::AckOnly => sources.write_ack(&mut packet, self.now),
            Contents::MtuProbe => _ = packet.push(Frame::Ping),
            Contents::PathProbe(frame, _) => _ = packet.push(frame),
            Contents::Farewell(farewell) => {
                // The peer learns that its last bytes did arrive.
                if kind == PacketKind::OneRtt {
                    sources.write_ack(&mut packet, self.now);
                }
                packet.push(farewell.frame(kind));
            }
        }
        let span = tail.map(|tail| tail.span);
        if packet.is_empty() && tail.is_none() && padding != Padding::Always {
            return None;
        }
        let ack_eliciting = packet.is_ack_eliciting() || tail.is_some();
        let pads = padding.applies(capacity - packet.len_with(span), cautious);
        packet.pad_to(if pads { capacity } else { 0 }, span);
        hook.emit(self.now, || Observation::PacketSent(packet.observed(span)));
        let packed = Packed { len: packet.seal(keys, tail), ack_eliciting };
        self.record(kind, id.number, contents, packed);
        Some(packed)
    }

    #[inline]
    fn context(&self, epoch: Epoch) -> Context {
        let (state, recovery) = (&*self.state, &self.state.path.recovery);
        let has_datagrams = state.sources.datagrams.has_frames();
        Context {
            now: self.now,
            rtt: recovery.rtt.smoothed(),
            max_datagram_len: has_datagrams.then(|| state.max_datagram_len()).flatten(),
            is_probe: recovery.probes(epoch) > 0,
        }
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

#[inline]
fn envelope<'a>(
    sources: &'a Sources,
    kind: PacketKind,
    flags: u8,
    contents: &'a Contents<'_>,
) -> Envelope<'a> {
    let handshake = &sources.handshake;
    Envelope {
        version: handshake.version_of(kind),
        kind,
        destination: match contents {
            Contents::PathProbe(_, id) => id,
            _ => sources.remote_ids.current(),
        },
        source: &handshake.ids.local,
        token: if handshake.side() == Side::Client { &handshake.token } else { &[] },
        flags,
    }
}
