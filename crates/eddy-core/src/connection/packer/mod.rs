//! Makes one packet: chooses its header, has it filled, seals it and records it.

mod extended;
mod train;

use std::time::Instant;

use super::extension;
use super::frame_sources::{Context, FrameScope, FrameSource};
use super::lifecycle::CloseFrame;
use super::state::State;
use crate::crypto::keys::PacketId;
use crate::multipath::{PathState, Repeat};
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
    pub(super) context: Context,
    /// The index of the path's space for 1-RTT packets.
    space: usize,
    pub(super) destination: ConnectionId,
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
        scope: FrameScope,
        now: Instant,
    ) -> Option<Self> {
        let id = state.paths[path].id;
        let destination = *state.path_ids.remote(id)?.current();
        let space = state.spaces.index_of(id)?;
        let context = Context { now, path, scope, has_pinned_data: false };
        Some(Self { state, context, space, destination, ecn_marked: false, acks_written: false })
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
        let is_hooked = self.state.extension.as_ref().is_some_and(|it| it.takes_sending());
        let is_optional = padding == Padding::Optional
            && matches!(contents, Contents::Anything | Contents::AckOnly);
        if is_hooked && is_optional && !self.has_reason(kind, contents) {
            return None;
        }
        let space = if epoch == Epoch::Data { self.space } else { epoch as usize };
        let State { paths, streams, .. } = &mut *self.state;
        let pinned_data = &mut paths[self.context.path].pinned_data;
        let is_copy = pinned_data.prepare(&streams.send_streams);
        self.context.has_pinned_data = !pinned_data.is_empty();

        let (mut records, acks_written) =
            (std::mem::take(&mut self.state.records), self.acks_written);
        let (id, builder) = self.begin(kind, space, buf, &mut records);
        let mut packet =
            OpenPacket { state: self.state, context: self.context, builder, tail: None };
        let is_sent = match is_hooked {
            true => extended::fill(&mut packet, contents, is_optional),
            false => packet.fill(contents, acks_written) || padding == Padding::Always,
        };
        let packed = is_sent.then(|| packet.seal(padding)).flatten();
        self.state.records = records;
        self.acks_written |= kind == PacketKind::OneRtt && matches!(contents, Contents::Anything);
        if let Some(packed) = packed {
            self.record(kind, (space, id.number), contents, packed);
            if !is_copy && self.repeats_always() {
                self.copy_to_other_paths();
            }
        }
        if is_hooked {
            extension::after_packet(self.state, packed.is_some(), self.context.now);
        }
        packed
    }

    /// Writes the header of the next packet in the space at the index `space`.
    #[inline]
    fn begin<'b>(
        &mut self,
        kind: PacketKind,
        space: usize,
        buf: &'b mut [u8],
        records: &'b mut Vec<SentFrame>,
    ) -> (PacketId, PacketBuilder<'b>) {
        let flags = self.flags(kind);
        let State { handshake, spaces, streams, .. } = &*self.state;
        let template = HeaderTemplate {
            version: handshake.version_of(kind),
            kind,
            destination: &self.destination,
            source: &handshake.ids.local,
            token: if handshake.side() == Side::Client { &handshake.token } else { &[] },
            flags,
        };
        let (id, number_len) = spaces[space].upcoming();
        // quiceh needs a frame resent whole, so the header must not grow in between.
        let number_len = if streams.needs_quiceh_compat() { 4 } else { number_len };
        (id, PacketBuilder::new(buf, &template, id, number_len, records))
    }

    #[inline]
    fn repeats_always(&self) -> bool {
        self.state.scheduler.as_ref().is_some_and(|it| it.repeats == Repeat::Always)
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
        let State { keyring, spaces, records, paths, registration, .. } = &mut *self.state;
        let space = &mut spaces[space];
        space.advance(1, || u64::from_le_bytes(registration.registry.random()));
        if let (PacketKind::OneRtt, Some(keys)) = (kind, &mut keyring.one_rtt) {
            keys.on_sealed(number, 1, &mut space.phase);
        }
        if !matches!(contents, Contents::PathProbe(..) | Contents::CloseFrame(_)) {
            let packet = SentPacket {
                number,
                time: self.context.now,
                size: if packed.ack_eliciting { packed.len as u16 } else { 0 },
                ack_eliciting: packed.ack_eliciting,
                ecn_marked: self.ecn_marked,
                mtu_probe: matches!(contents, Contents::MtuProbe),
            };
            paths[self.context.path].recovery.on_sent(kind.epoch(), packet, records);
        }
    }

    /// Has every other live path that is no backup send the last packet's stream data too.
    #[inline(never)]
    fn copy_to_other_paths(&mut self) {
        let State { path_ids, records, paths, .. } = &mut *self.state;
        for (index, path) in paths.iter_mut().enumerate() {
            if index == self.context.path
                || path.state() != PathState::Open
                || path_ids.is_backup(path.id)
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

/// A packet that has its header, and is being filled.
struct OpenPacket<'a, 'b> {
    state: &'a mut State,
    context: Context,
    builder: PacketBuilder<'b>,
    /// The STREAM frame that is to end it.
    tail: Option<StreamSpan>,
}

impl OpenPacket<'_, '_> {
    /// Returns whether the packet has any frame.
    #[inline]
    fn fill(&mut self, contents: Contents<'_>, acks_written: bool) -> bool {
        match contents {
            Contents::Anything => self.write(|source| source != FrameSource::Acks || !acks_written),
            Contents::AckOnly => self.write(|source| source == FrameSource::Acks),
            Contents::MtuProbe => _ = self.builder.push(Frame::Ping),
            Contents::PathProbe(frame) => _ = self.builder.push(frame),
            Contents::CloseFrame(close_frame) => {
                self.write_last_acks();
                self.builder.push(close_frame.frame(self.builder.kind()));
            }
        }
        !self.is_empty()
    }

    /// Adds the frames of the sources that `select` picks.
    #[inline(always)]
    fn write(&mut self, select: impl Fn(FrameSource) -> bool) {
        FrameSource::for_each(
            #[inline(always)]
            |source| {
                if select(source) {
                    self.tail =
                        source.write(self.state, &mut self.builder, &self.context).or(self.tail);
                }
            },
        );
    }

    /// With a close, the peer learns that its last bytes did arrive, on whichever path.
    fn write_last_acks(&mut self) {
        if self.builder.kind() == PacketKind::OneRtt {
            self.state.spaces.write_acks(&mut self.builder, ReturnPaths::FOR_ALL, self.context.now);
        }
    }

    fn is_empty(&self) -> bool {
        self.builder.is_empty() && self.tail.is_none()
    }

    #[inline]
    fn seal(self, padding: Padding) -> Option<Packed> {
        let Self { state, context, mut builder, tail: span } = self;
        let State { keyring, handshake, streams, paths, hook, .. } = state;
        let (_, keys) = keyring.writer(builder.kind().epoch(), handshake.side())?;
        let ack_eliciting = builder.is_ack_eliciting() || span.is_some();
        padding.apply(&mut builder, span, streams.needs_quiceh_compat());
        let path = paths[context.path].id;
        hook.emit_packet(context.now, true, || builder.observed(path, span));
        let tail = span.and_then(|span| streams.send_streams.tail(span));
        Some(Packed { len: builder.seal(keys, tail), ack_eliciting })
    }
}
