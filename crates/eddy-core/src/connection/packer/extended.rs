//! Fills a packet that an extension has a say in, with its hooks between the frame sources.

use super::{Contents, OpenPacket, Packer};
use crate::connection::extension::call;
use crate::connection::frame_sources::FrameSource;
use crate::connection::state::State;
use crate::extension::{Extension, ExtensionError, Flow, Outgoing, Position, View};
use crate::multipath::PathState;
use crate::observe::decode_frames;
use crate::packet::record::SentFrame;
use crate::types::PacketKind;
use crate::wire::frame::Frame;

const POSITIONS: [Position; 4] =
    [Position::First, Position::AfterAck, Position::BeforeStream, Position::End];

impl Packer<'_> {
    /// No packet is begun for the extension alone, unless it has asked for one.
    pub(super) fn has_reason(&self, kind: PacketKind, contents: Contents<'_>) -> bool {
        let (state, path) = (&*self.state, &self.state.paths[self.context.path]);
        state.is_ack_due(path, kind)
            || (matches!(contents, Contents::Anything)
                && state.has_eliciting(path, kind, self.context.scope))
    }
}

/// Returns whether the packet is to be sent. The extension may hold back one that `is_optional`.
#[inline(never)]
pub(super) fn fill(
    packet: &mut OpenPacket<'_, '_>,
    contents: Contents<'_>,
    is_optional: bool,
) -> bool {
    let State { paths, path_ids, streams, extension_frames, hook, .. } = &mut *packet.state;
    hook.begin_extended_packet();
    let path = &paths[packet.context.path];
    let send_gate = &path.recovery.send_gate;
    let may_elicit = match contents {
        // For quiceh, stream data goes only in a packet that has nothing else.
        _ if streams.needs_quiceh_compat() && streams.has_data() => false,
        Contents::Anything => true,
        Contents::AckOnly => {
            path.state() == PathState::Open
                && !path_ids.is_backup(path.id)
                && send_gate.in_flight() + packet.builder.capacity() as u64 <= send_gate.window()
        }
        _ => false,
    };
    let was_wanted =
        matches!((contents, packet.builder.kind()), (Contents::Anything, PacketKind::OneRtt))
            && std::mem::take(&mut extension_frames.wants_packet);
    let closing = matches!(contents, Contents::CloseFrame(_));
    HookedPacket { packet, closing, may_elicit, is_optional, was_wanted, has_own_frames: false }
        .fill(contents)
}

struct HookedPacket<'p, 'a, 'b> {
    packet: &'p mut OpenPacket<'a, 'b>,
    closing: bool,
    may_elicit: bool,
    /// Whether the packet may be held back.
    is_optional: bool,
    /// Whether the extension has asked for it.
    was_wanted: bool,
    /// Whether the connection has put anything in it.
    has_own_frames: bool,
}

impl HookedPacket<'_, '_, '_> {
    /// Returns whether the packet is to be sent.
    fn fill(&mut self, contents: Contents<'_>) -> bool {
        let only = match contents {
            Contents::MtuProbe => Frame::Ping,
            Contents::PathProbe(frame) => frame,
            _ if self.is_optional => return self.fill_in_turns(contents),
            _ => return self.fill_own_first(contents),
        };
        self.add_own(|hooked| _ = hooked.packet.builder.push(only));
        true
    }

    /// Fills a packet that the extension may hold back.
    fn fill_in_turns(&mut self, contents: Contents<'_>) -> bool {
        for position in POSITIONS {
            self.add_own(|hooked| hooked.write_up_to(position, contents));
            if position == Position::End && self.packet.is_empty() {
                return false;
            }
            if !self.offer(position) {
                return self.has_own_frames;
            }
        }
        let (extension, now) = (self.packet.state.extension.as_mut(), self.packet.context.now);
        self.has_own_frames
            || self.packet.builder.is_ack_eliciting()
            || (self.was_wanted && extension.is_some_and(|extension| extension.admit_passive(now)))
    }

    /// Fills a packet that must go. The extension comes last, or it could leave no room for what
    /// the packet is for, and the same packet would be due again at once.
    fn fill_own_first(&mut self, contents: Contents<'_>) -> bool {
        let kind = self.packet.builder.kind();
        if let Contents::CloseFrame(close_frame) = contents {
            self.add_own(|hooked| _ = hooked.packet.builder.push(close_frame.frame(kind)));
        }
        for position in POSITIONS {
            self.add_own(|hooked| hooked.write_up_to(position, contents));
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
        if let (Some(Flow::Halt), Some(extension)) = (flow, &mut self.packet.state.extension) {
            extension.halted = true;
        }
        flow == Some(Flow::Continue)
    }

    /// Adds the connection's frames that come just before `position`.
    fn write_up_to(&mut self, position: Position, contents: Contents<'_>) {
        match (position, contents) {
            (Position::AfterAck, _) if !self.takes_ack() => {}
            (Position::AfterAck, Contents::CloseFrame(_)) => self.packet.write_last_acks(),
            (_, Contents::Anything) => self.packet.write(|source| source.precedes() == position),
            (Position::AfterAck, _) => self.packet.write(|source| source == FrameSource::Acks),
            _ => {}
        }
    }

    fn takes_ack(&mut self) -> bool {
        match self.packet.builder.kind() {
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
        let (before, had_tail) = (self.packet.builder.frames_len(), self.packet.tail.is_some());
        write(self);
        let tail = self.packet.tail.filter(|_| !had_tail);
        if self.packet.builder.frames_len() == before && tail.is_none() {
            return;
        }
        self.has_own_frames = true;
        let added = self.packet.builder.frames_after(before).to_vec();
        for frame in decode_frames(&added, self.packet.builder.is_reversed(), tail) {
            let token = self.hook(|extension, view, to| extension.on_frame_sent(view, to, frame));
            if let Some(token) = token.flatten() {
                self.packet.builder.record(SentFrame::Extension(token));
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
        let OpenPacket { state, context, builder, tail } = self.packet;
        let (closing, may_elicit) = (self.closing, self.may_elicit);
        let observed_lens = state.hook.is_set().then(Vec::new);
        let mut packet = Outgoing { builder, tail: *tail, closing, may_elicit, observed_lens };
        let result = call(state, context.path, context.now, |it, view| hook(it, view, &mut packet));
        state.hook.add_extension_frames(packet.observed_lens.unwrap_or_default());
        result
    }
}
