//! Makes one packet: chooses its header, has it filled, seals it and records it.

mod extended;
mod train;

use std::time::Instant;

use super::lifecycle::CloseFrame;
use super::sources::{Context, Sources};
use super::state::State;
use crate::multipath::{PathState, Repeat};
use crate::observe::Observation;
use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::recovery::log::SentPacket;
use crate::space::ReturnPaths;
use crate::types::{ConnectionId, Epoch, PacketKind, Side};
use crate::wire::frame::{Frame, StreamSpan};
use crate::wire::header::{FIXED_BIT, HeaderTemplate, KEY_PHASE};

/// A datagram that is short of full by no more than this is padded, so that the burst can go on.
const MAX_FILL: usize = 48;

/// What goes in a packet.
#[derive(Clone, Copy)]
pub(super) enum Contents<'a> {
    /// An acknowledgement if one is owed, and whatever else is waiting.
    Anything,
    AckOnly,
    MtuProbe,
    /// A frame that loss recovery does not follow.
    PathProbe(Frame<'a>),
    CloseFrame(&'a CloseFrame),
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
    /// Pads a packet that ends with `tail`: to its buffer's end if that is called for, and in any
    /// case so that it can be sampled.
    #[inline(always)]
    fn apply(self, packet: &mut PacketBuilder<'_>, tail: Option<StreamSpan>, quiceh_compat: bool) {
        let left = packet.capacity() - packet.len_with(tail);
        let fills = match self {
            Self::Optional => left <= MAX_FILL && !quiceh_compat,
            Self::Always => true,
            Self::UnlessAnotherFits => {
                left < PacketBuilder::MIN_BUFFER + PacketBuilder::MAX_SAMPLE_PADDING
            }
        };
        packet.pad_to(if fills { packet.capacity() } else { 0 }, tail);
    }
}

/// A packet that has been written.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub(super) len: usize,
    pub(super) ack_eliciting: bool,
}

/// Makes packets for one path.
pub(super) struct Packer<'a> {
    pub(super) state: &'a mut State,
    pub(super) now: Instant,
    /// The indices of the path, and of its space for 1-RTT packets.
    pub(super) path: usize,
    space: usize,
    pub(super) destination: ConnectionId,
    /// Whether packets take the connection's frames, or only the path's own.
    pub(super) shares: bool,
    pub(super) ecn_marked: bool,
    /// Nothing arrives during a burst, so only its first 1-RTT packet has acknowledgements to carry.
    acks_written: bool,
}

impl<'a> Packer<'a> {
    /// `None` if the path has been abandoned.
    #[inline]
    pub(super) fn new(
        state: &'a mut State,
        path: usize,
        shares: bool,
        now: Instant,
    ) -> Option<Self> {
        let id = state.paths[path].id;
        let destination = *state.sources.path_ids.remote(id)?.current();
        let space = state.sources.spaces.index_of(id)?;
        Some(Self {
            state,
            now,
            path,
            space,
            destination,
            shares,
            ecn_marked: false,
            acks_written: false,
        })
    }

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
        if self.state.extension.as_ref().is_some_and(|extension| extension.takes_sending()) {
            return self.pack_extended(kind, contents, padding, buf);
        }
        let (flags, context, space) = (self.flags(kind), self.context(epoch), self.space_of(epoch));
        let State { keyring, paths, sources, records, registration, hook, .. } = &mut *self.state;
        let (_, keys) = keyring.writer(epoch, sources.handshake.side())?;
        let quiceh_compat = sources.streams.needs_quiceh_compat();
        let (id, number_len) = sources.upcoming(space);
        let template = template(sources, kind, flags, &self.destination);
        let mut packet = PacketBuilder::new(buf, &template, id, number_len, records);

        let (path, live) = paths.with_live(self.path);
        let (returns, mut tail, mut is_copy) = (ReturnPaths { this: path.id, live }, None, false);
        match contents {
            Contents::Anything => {
                if !self.acks_written {
                    sources.write_acks(&mut packet, returns, self.now);
                    self.acks_written = kind == PacketKind::OneRtt;
                }
                is_copy = path.pinned_data.prepare(&sources.streams.send_streams);
                path.ping = path.ping && !packet.push(Frame::Ping);
                sources.fill_control(&mut packet, &context, registration);
                tail = sources.fill_data(&mut packet, &context, &mut path.pinned_data);
            }
            Contents::AckOnly => sources.write_acks(&mut packet, returns, self.now),
            Contents::MtuProbe => _ = packet.push(Frame::Ping),
            Contents::PathProbe(frame) => _ = packet.push(frame),
            Contents::CloseFrame(close_frame) => {
                sources.write_farewell(&mut packet, close_frame, self.now)
            }
        }
        let span = tail.map(|tail| tail.span);
        if packet.is_empty() && tail.is_none() && padding != Padding::Always {
            return None;
        }
        let ack_eliciting = packet.is_ack_eliciting() || tail.is_some();
        padding.apply(&mut packet, span, quiceh_compat);
        hook.emit(self.now, || Observation::PacketSent(packet.observed(path.id, span)));
        let packed = Packed { len: packet.seal(keys, tail), ack_eliciting };
        self.record(kind, (space, id.number), contents, packed);
        self.repeat(is_copy);
        Some(packed)
    }

    /// The index of the path's number space in `epoch`.
    #[inline]
    fn space_of(&self, epoch: Epoch) -> usize {
        if epoch == Epoch::Data { self.space } else { epoch as usize }
    }

    /// Under [`Repeat::Always`], has the other paths send the last packet's data too.
    #[inline]
    fn repeat(&mut self, is_copy: bool) {
        if self.state.scheduler.as_ref().is_some_and(|it| it.repeats == Repeat::Always && !is_copy)
        {
            self.copy_to_other_paths();
        }
    }

    #[inline]
    fn context(&self, epoch: Epoch) -> Context {
        let (state, recovery) = (&*self.state, &self.state.paths[self.path].recovery);
        let has_datagrams = state.sources.datagrams.has_frames();
        Context {
            now: self.now,
            max_datagram_len: has_datagrams.then(|| state.max_datagram_len()).flatten(),
            is_probe: recovery.probes(epoch) > 0,
            shares: self.shares,
        }
    }

    #[inline]
    fn flags(&mut self, kind: PacketKind) -> u8 {
        let state = &mut *self.state;
        let Some(keys) = state.keyring.one_rtt.as_ref().filter(|_| kind == PacketKind::OneRtt)
        else {
            return FIXED_BIT;
        };
        short_flags(&mut state.fixed_bits, keys.phase_bit())
    }

    /// Uses up the packet's number, and logs it for loss recovery.
    #[inline(always)]
    fn record(
        &mut self,
        kind: PacketKind,
        (space, number): (usize, u64),
        contents: Contents<'_>,
        packed: Packed,
    ) {
        let State { keyring, sources, records, paths, registration, .. } = &mut *self.state;
        let space = &mut sources.spaces[space];
        space.advance(1, || u64::from_le_bytes(registration.registry.random()));
        if let (PacketKind::OneRtt, Some(keys)) = (kind, &mut keyring.one_rtt) {
            keys.on_sealed(number, 1, &mut space.phase);
        }
        if !matches!(contents, Contents::PathProbe(..) | Contents::CloseFrame(_)) {
            let packet = SentPacket {
                number,
                time: self.now,
                size: if packed.ack_eliciting { packed.len as u16 } else { 0 },
                ack_eliciting: packed.ack_eliciting,
                ecn_marked: self.ecn_marked,
                mtu_probe: matches!(contents, Contents::MtuProbe),
            };
            paths[self.path].recovery.on_sent(kind.epoch(), packet, records);
        }
    }

    /// Has every other live path that is no backup send the last packet's stream data too.
    #[inline(never)]
    fn copy_to_other_paths(&mut self) {
        let State { sources, records, paths, .. } = &mut *self.state;
        for (index, path) in paths.iter_mut().enumerate() {
            if index == self.path
                || path.state() != PathState::Open
                || sources.path_ids.is_backup(path.id)
            {
                continue;
            }
            for record in records.iter() {
                if let SentFrame::Stream(span) = *record {
                    path.pinned_data.add_copy(span);
                }
            }
        }
    }
}

/// The first byte of the next short header, but for the length of its number.
#[inline]
fn short_flags(fixed_bits: &mut u64, phase_bit: bool) -> u8 {
    *fixed_bits = fixed_bits.rotate_left(1);
    *fixed_bits as u8 & FIXED_BIT | if phase_bit { KEY_PHASE } else { 0 }
}

#[inline]
fn template<'a>(
    sources: &'a Sources,
    kind: PacketKind,
    flags: u8,
    destination: &'a ConnectionId,
) -> HeaderTemplate<'a> {
    let handshake = &sources.handshake;
    HeaderTemplate {
        version: handshake.version_of(kind),
        kind,
        destination,
        source: &handshake.ids.local,
        token: if handshake.side() == Side::Client { &handshake.token } else { &[] },
        flags,
    }
}
