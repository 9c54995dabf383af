//! The one list of all that has frames to send.
//!
//! Every way of making a packet asks this list: the plain one, the one with an extension's hooks,
//! and trains, which go only while no other source has a frame. A new kind of frame needs a
//! variant here and a place in `for_each`; the compiler then asks for the rest.

use std::time::Instant;

use super::state::State;
use crate::extension::Position;
use crate::handshake::Stage;
use crate::packet::builder::PacketBuilder;
use crate::path::Path;
use crate::types::{Epoch, PacketKind};
use crate::wire::frame::{Frame, StreamSpan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameSource {
    Acks,
    /// A PING that must take one particular path.
    PathPing,
    /// The ack-eliciting frame of a PTO probe (RFC 9002 §6.2.4).
    Probe,
    Handshake,
    PathIds,
    AckFrequency,
    StreamControl,
    Datagrams,
    Ping,
    /// An extension's request for a packet. It writes its frames itself, between the other sources.
    Extension,
    /// Stream data that the scheduler has given to one path.
    PinnedData,
    StreamData,
}

/// Whose frames a packet takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameScope {
    /// Only those that no other path can carry.
    PathOnly,
    /// Those of the whole connection too.
    Connection,
}

/// The packet for which the sources are asked.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) now: Instant,
    /// The index of the packet's path.
    pub(super) path: usize,
    pub(super) scope: FrameScope,
    /// Whether the path had pinned data when the packet began. It then takes no other stream data.
    pub(super) has_pinned_data: bool,
}

impl FrameSource {
    /// Visits all in the order of their frames in a packet, the most urgent first. It is no loop, so
    /// that each visit compiles to the code for its source alone.
    #[inline(always)]
    pub(super) fn for_each(mut visit: impl FnMut(Self)) {
        visit(Self::Acks);
        visit(Self::PathPing);
        visit(Self::Probe);
        visit(Self::Handshake);
        visit(Self::PathIds);
        visit(Self::AckFrequency);
        visit(Self::StreamControl);
        visit(Self::Datagrams);
        visit(Self::Ping);
        visit(Self::Extension);
        visit(Self::PinnedData);
        visit(Self::StreamData);
    }

    #[inline(always)]
    pub(super) fn is_in(self, scope: FrameScope) -> bool {
        scope == FrameScope::Connection
            || matches!(self, Self::Acks | Self::PathPing | Self::Probe | Self::PinnedData)
    }

    /// The first position after its frames at which an extension may write.
    pub(super) fn precedes(self) -> Position {
        match self {
            Self::Acks => Position::AfterAck,
            Self::PinnedData | Self::StreamData => Position::End,
            _ => Position::BeforeStream,
        }
    }

    /// Whether it has a frame for a packet of this `kind` on `path`.
    #[inline(always)]
    pub(super) fn is_pending(self, state: &State, path: &Path, kind: PacketKind) -> bool {
        let (is_one_rtt, is_data) = (kind == PacketKind::OneRtt, kind.epoch() == Epoch::Data);
        match self {
            Self::Acks => state.spaces.owes_acks(kind, state.paths.returns(path)),
            Self::PathPing => is_one_rtt && path.ping,
            Self::Probe => path.recovery.probes(kind.epoch()) > 0,
            Self::Handshake => {
                kind != PacketKind::ZeroRtt && state.handshake.has_frames(kind.epoch())
            }
            Self::PathIds => {
                is_one_rtt && state.path_ids.has_frames() && state.stage() > Stage::Running
            }
            Self::AckFrequency => is_one_rtt && state.ack_requests.has_frames(),
            Self::StreamControl => is_data && state.streams.has_control(),
            Self::Datagrams => is_data && state.datagrams.has_frames(),
            Self::Ping => is_data && state.ping,
            Self::Extension => is_one_rtt && state.extension_frames.wants_packet,
            Self::PinnedData => is_one_rtt && !path.pinned_data.is_empty(),
            Self::StreamData => is_data && state.streams.has_data(),
        }
    }

    /// Adds its pending frames, as far as they fit. Returns the STREAM frame that is to end the
    /// packet, whose data is not copied into it.
    #[inline(always)]
    pub(super) fn write(
        self,
        state: &mut State,
        packet: &mut PacketBuilder<'_>,
        context: &Context,
    ) -> Option<StreamSpan> {
        let path = &state.paths[context.path];
        if !(self.is_in(context.scope) && self.is_pending(state, path, packet.kind())) {
            return None;
        }
        match self {
            Self::Acks => state.spaces.write_acks(packet, state.paths.returns(path), context.now),
            Self::PathPing => state.paths[context.path].ping = !packet.push(Frame::Ping),
            Self::Probe
                if packet.kind() == PacketKind::OneRtt && state.ack_requests.is_enabled() =>
            {
                packet.push(Frame::ImmediateAck);
            }
            Self::Probe => _ = packet.push(Frame::Ping),
            Self::Handshake => state.handshake.write_frames(packet),
            Self::PathIds => state.path_ids.write_frames(packet, &state.registration),
            Self::AckFrequency => state.ack_requests.write_frames(packet),
            Self::StreamControl => state.streams.write_control(packet),
            Self::Datagrams if state.datagrams.yields_packet(state.streams.has_data()) => {}
            Self::Datagrams => {
                let max_len = state.max_datagram_len();
                state.datagrams.write_frames(packet, max_len);
            }
            Self::Ping => state.ping = !packet.is_ack_eliciting() && !packet.push(Frame::Ping),
            Self::Extension => {}
            Self::PinnedData => {
                let pinned_data = &mut state.paths[context.path].pinned_data;
                return pinned_data.write(packet, &mut state.streams.send_streams);
            }
            Self::StreamData if context.has_pinned_data => {}
            Self::StreamData => return state.streams.write_data(packet),
        }
        None
    }
}

impl State {
    /// Whether one of the sources that `select` picks has a frame for such a packet.
    #[inline(always)]
    pub(super) fn any_pending(
        &self,
        path: &Path,
        kind: PacketKind,
        select: impl Fn(FrameSource) -> bool,
    ) -> bool {
        let mut any = false;
        FrameSource::for_each(
            #[inline(always)]
            |it| any = any || (select(it) && it.is_pending(self, path, kind)),
        );
        any
    }

    /// Whether there are frames that any path may carry. The congestion window applies to them all.
    pub(super) fn has_frames(&self, kind: PacketKind) -> bool {
        self.any_pending(&self.paths[0], kind, |source| !source.is_in(FrameScope::PathOnly))
    }

    /// Whether `path` has any frame to send in `scope`, other than an acknowledgement.
    pub(super) fn has_eliciting(&self, path: &Path, kind: PacketKind, scope: FrameScope) -> bool {
        self.any_pending(path, kind, |source| source != FrameSource::Acks && source.is_in(scope))
    }

    /// Whether an acknowledgement is worth a packet of its own.
    #[inline]
    pub(super) fn is_ack_due(&self, path: &Path, kind: PacketKind) -> bool {
        self.spaces.is_ack_due(kind, self.paths.returns(path))
    }
}
