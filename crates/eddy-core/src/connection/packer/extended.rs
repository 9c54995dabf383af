//! Makes a packet that an extension has a say in.

use super::{Contents, Packed, Packer, Padding, template};
use crate::connection::extension::{call, count_packet, take_back};
use crate::connection::sources::Context;
use crate::connection::state::State;
use crate::extension::{Extension, ExtensionError, Flow, Outgoing, Position, View};
use crate::multipath::PathState;
use crate::observe::{Observation, decode_frames};
use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::space::ReturnPaths;
use crate::types::PacketKind;
use crate::wire::frame::{Frame, StreamSpan};

const POSITIONS: [Position; 4] =
    [Position::First, Position::AfterAck, Position::BeforeStream, Position::End];

impl Packer<'_> {
    /// Like [`pack`](Self::pack), with the connection free to be viewed between the steps.
    #[inline(never)]
    pub(super) fn pack_extended(
        &mut self,
        kind: PacketKind,
        contents: Contents<'_>,
        padding: Padding,
        buf: &mut [u8],
    ) -> Option<Packed> {
        let is_optional = padding == Padding::Optional
            && matches!(contents, Contents::Anything | Contents::AckOnly);
        if is_optional && !self.has_reason(kind, contents) {
            return None;
        }
        let mut records = std::mem::take(&mut self.state.records);
        let space = self.space_of(kind.epoch());
        let is_copy = self.state.paths[self.path]
            .pinned_data
            .prepare(&self.state.sources.streams.send_streams);
        let (id, number_len) = self.state.sources.upcoming(space);
        let flags = self.flags(kind);
        let template = template(&self.state.sources, kind, flags, &self.destination);
        let packet = PacketBuilder::new(buf, &template, id, number_len, &mut records);
        let mut draft = self.draft(packet, contents, is_optional);
        let packed = draft.fill(contents).then(|| draft.seal(padding)).flatten();
        self.state.records = records;
        match packed {
            Some(packed) => {
                self.record(kind, (space, id.number), contents, packed);
                self.repeat(is_copy);
                count_packet(self.state);
            }
            None => take_back(self.state, self.now),
        }
        packed
    }

    /// No packet is begun for the extension alone, unless it has asked for one.
    fn has_reason(&self, kind: PacketKind, contents: Contents<'_>) -> bool {
        let (state, path) = (&*self.state, &self.state.paths[self.path]);
        let has_own = kind == PacketKind::OneRtt && (path.ping || !path.pinned_data.is_empty());
        let has_frames = has_own
            || path.recovery.probes(kind.epoch()) > 0
            || (self.shares && state.sources.has_frames(kind));
        state.sources.is_ack_due(kind, ReturnPaths { this: path.id, live: state.paths.live() })
            || (has_frames && matches!(contents, Contents::Anything))
    }

    fn draft<'a, 'b>(
        &'a mut self,
        packet: PacketBuilder<'b>,
        contents: Contents<'_>,
        is_optional: bool,
    ) -> HookedPacketBuilder<'a, 'b> {
        let (kind, context) = (packet.kind(), self.context(packet.kind().epoch()));
        let State { paths, sources, .. } = &mut *self.state;
        let (path, streams) = (&paths[self.path], &sources.streams);
        let send_gate = &path.recovery.send_gate;
        let may_elicit = match contents {
            // For quiceh, stream data goes only in a packet that has nothing else.
            _ if streams.needs_quiceh_compat() && streams.has_data() => false,
            Contents::Anything => true,
            Contents::AckOnly => {
                path.state() == PathState::Open
                    && !sources.path_ids.is_backup(path.id)
                    && send_gate.in_flight() + packet.capacity() as u64 <= send_gate.window()
            }
            _ => false,
        };
        let was_wanted = matches!((contents, kind), (Contents::Anything, PacketKind::OneRtt))
            && std::mem::take(&mut sources.extension_waits);
        HookedPacketBuilder {
            state: self.state,
            path: self.path,
            context,
            packet,
            tail: None,
            closing: matches!(contents, Contents::CloseFrame(_)),
            may_elicit,
            is_optional,
            was_wanted,
            has_own_frames: false,
        }
    }
}

struct HookedPacketBuilder<'a, 'b> {
    state: &'a mut State,
    path: usize,
    context: Context,
    packet: PacketBuilder<'b>,
    tail: Option<StreamSpan>,
    closing: bool,
    may_elicit: bool,
    /// Whether the packet may be held back.
    is_optional: bool,
    /// Whether the extension has asked for it.
    was_wanted: bool,
    /// Whether the connection has put anything in it.
    has_own_frames: bool,
}

impl HookedPacketBuilder<'_, '_> {
    /// Returns whether the packet is to be sent.
    fn fill(&mut self, contents: Contents<'_>) -> bool {
        let only = match contents {
            Contents::MtuProbe => Frame::Ping,
            Contents::PathProbe(frame) => frame,
            _ if self.is_optional => return self.fill_in_turns(contents),
            _ => return self.fill_own_first(contents),
        };
        self.add_own(|draft| _ = draft.packet.push(only));
        true
    }

    /// Fills a packet that the extension may hold back.
    fn fill_in_turns(&mut self, contents: Contents<'_>) -> bool {
        for position in POSITIONS {
            self.add_own(|draft| draft.write_up_to(position, contents));
            if position == Position::End && self.packet.is_empty() && self.tail.is_none() {
                return false;
            }
            if !self.offer(position) {
                return self.has_own_frames;
            }
        }
        let (extension, now) = (self.state.extension.as_mut(), self.context.now);
        self.has_own_frames
            || self.packet.is_ack_eliciting()
            || (self.was_wanted && extension.is_some_and(|extension| extension.admit_passive(now)))
    }

    /// Fills a packet that must go. The extension comes last, or it could leave no room for what
    /// the packet is for, and the same packet would be due again at once.
    fn fill_own_first(&mut self, contents: Contents<'_>) -> bool {
        let kind = self.packet.kind();
        if let Contents::CloseFrame(close_frame) = contents {
            self.add_own(|draft| _ = draft.packet.push(close_frame.frame(kind)));
        }
        for position in POSITIONS {
            self.add_own(|draft| draft.write_up_to(position, contents));
        }
        // An Initial leads its datagram, so no earlier packet relies on its padding.
        if kind == PacketKind::Initial && !self.has_own_frames {
            return false;
        }
        for position in POSITIONS {
            self.offer(position);
        }
        true
    }

    /// Lets the extension write at `position`. Returns false if it halts or fails.
    fn offer(&mut self, position: Position) -> bool {
        let flow = self.hook(|extension, view, packet| extension.write(view, position, packet));
        if let (Some(Flow::Halt), Some(extension)) = (flow, &mut self.state.extension) {
            extension.halted = true;
        }
        flow == Some(Flow::Continue)
    }

    /// Adds the connection's frames that come just before `position`.
    fn write_up_to(&mut self, position: Position, contents: Contents<'_>) {
        if position == Position::AfterAck && self.takes_ack() {
            let State { paths, sources, .. } = &mut *self.state;
            let returns = match self.closing {
                true => ReturnPaths::FOR_ALL,
                false => ReturnPaths { this: paths[self.path].id, live: paths.live() },
            };
            sources.write_acks(&mut self.packet, returns, self.context.now);
        }
        let State { paths, sources, registration, .. } = &mut *self.state;
        let (path, packet, context) = (&mut paths[self.path], &mut self.packet, &self.context);
        match (position, contents) {
            (Position::BeforeStream, Contents::Anything) => {
                path.ping = path.ping && !packet.push(Frame::Ping);
                sources.fill_control(packet, context, registration);
            }
            (Position::End, Contents::Anything) => {
                self.tail =
                    sources.fill_data(packet, context, &mut path.pinned_data).map(|it| it.span);
            }
            _ => {}
        }
    }

    fn takes_ack(&mut self) -> bool {
        match self.packet.kind() {
            PacketKind::ZeroRtt => false,
            kind if self.closing => kind == PacketKind::OneRtt,
            _ => {
                self.hook(|extension, view, packet| extension.allows_ack(view, packet))
                    != Some(false)
            }
        }
    }

    /// Runs `write`, and tells the extension of the frames that it has added.
    fn add_own(&mut self, write: impl FnOnce(&mut Self)) {
        let (before, had_tail) = (self.packet.frames_len(), self.tail.is_some());
        write(self);
        let tail = self.tail.filter(|_| !had_tail);
        if self.packet.frames_len() == before && tail.is_none() {
            return;
        }
        self.has_own_frames = true;
        let added = self.packet.frames_after(before).to_vec();
        for frame in decode_frames(&added, self.packet.is_reversed(), tail) {
            let token = self.hook(|extension, view, to| extension.on_frame_sent(view, to, frame));
            if let Some(token) = token.flatten() {
                self.packet.record(SentFrame::Extension(token));
            }
        }
    }

    fn hook<T>(
        &mut self,
        hook: impl FnOnce(
            &mut dyn Extension,
            &mut View<'_>,
            &mut Outgoing<'_, '_>,
        ) -> Result<T, ExtensionError>,
    ) -> Option<T> {
        let Self { tail, closing, may_elicit, .. } = *self;
        let mut packet = Outgoing { builder: &mut self.packet, tail, closing, may_elicit };
        call(self.state, self.path, self.context.now, |it, view| hook(it, view, &mut packet))
    }

    fn seal(mut self, padding: Padding) -> Option<Packed> {
        let (span, epoch, now) = (self.tail, self.packet.kind().epoch(), self.context.now);
        let State { keyring, sources, paths, hook, .. } = &mut *self.state;
        let (_, keys) = keyring.writer(epoch, sources.handshake.side())?;
        let ack_eliciting = self.packet.is_ack_eliciting() || span.is_some();
        padding.apply(&mut self.packet, span, sources.streams.needs_quiceh_compat());
        hook.emit(now, || Observation::PacketSent(self.packet.observed(paths[self.path].id, span)));
        let tail = span.and_then(|span| sources.streams.send_streams.tail(span));
        Some(Packed { len: self.packet.seal(keys, tail), ack_eliciting })
    }
}
