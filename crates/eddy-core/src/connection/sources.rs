//! Everything that has frames to send, and that hears what became of them.

use std::time::Instant;

use super::lifecycle::CloseFrame;
use crate::crypto::keys::PacketId;
use crate::datagram::Datagrams;
use crate::handshake::{Handshake, Stage};
use crate::observe::{Hook, Observation};
use crate::packet::builder::{FinalStreamFrame, PacketBuilder};
use crate::packet::record::SentFrame;
use crate::path::{PathIds, PinnedData};
use crate::recovery::AckLossHandler;
use crate::registry::Registration;
use crate::space::frequency::AckRequests;
use crate::space::{ReturnPaths, Spaces};
use crate::stream::Streams;
use crate::types::{Epoch, PacketKind, PathId};
use crate::wire::frame::Frame;

pub(super) struct Sources {
    pub(super) spaces: Spaces,
    pub(super) handshake: Handshake,
    pub(super) path_ids: PathIds,
    pub(super) ack_requests: AckRequests,
    pub(super) datagrams: Datagrams,
    pub(super) streams: Streams,
    pub(super) ping: bool,
    /// Whether the extension has asked for a packet.
    pub(super) extension_waits: bool,
    /// The outcomes of the extension's frames that it has not been told: a token, and whether lost.
    pub(super) extension_outcomes: Vec<(u64, bool)>,
}

/// What frames may need to know as they are written.
pub(super) struct Context {
    pub(super) now: Instant,
    pub(super) max_datagram_len: Option<usize>,
    /// Whether the packet must draw an acknowledgement, whatever else is in it.
    pub(super) is_probe: bool,
    /// Whether the packet takes the connection's frames, or only those of its own path.
    pub(super) shares: bool,
}

impl Sources {
    /// Whether a packet of this kind would have anything in it that the window applies to.
    #[inline]
    pub(super) fn has_frames(&self, kind: PacketKind) -> bool {
        self.has_control(kind) || (kind.epoch() == Epoch::Data && self.streams.has_data())
    }

    /// Like [`has_frames`](Self::has_frames), but without stream data.
    #[inline]
    pub(super) fn has_control(&self, kind: PacketKind) -> bool {
        let application = || self.ping || self.streams.has_control() || self.datagrams.has_frames();
        match kind {
            PacketKind::Initial | PacketKind::Handshake => self.handshake.has_frames(kind.epoch()),
            PacketKind::ZeroRtt => application(),
            PacketKind::OneRtt => {
                application()
                    || self.extension_waits
                    || self.handshake.has_frames(Epoch::Data)
                    || self.ack_requests.has_frames()
                    || (self.handshake.stage > Stage::Running && self.path_ids.has_frames())
            }
        }
    }

    /// Whether an acknowledgement is worth a packet of its own.
    #[inline]
    pub(super) fn is_ack_due(&self, kind: PacketKind, paths: ReturnPaths<'_>) -> bool {
        match kind {
            PacketKind::OneRtt => self.spaces.is_ack_due(paths),
            PacketKind::ZeroRtt => false,
            _ => self.spaces.of_handshake(kind.epoch()).is_some_and(|it| it.received.is_ack_due()),
        }
    }

    #[inline]
    pub(super) fn write_acks(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        paths: ReturnPaths<'_>,
        now: Instant,
    ) {
        match packet.kind() {
            PacketKind::OneRtt => self.spaces.write_acks(packet, paths, now),
            PacketKind::ZeroRtt => {}
            kind => {
                let Some(space) = self.spaces.of_handshake_mut(kind.epoch()) else { return };
                _ = space.received.is_owed() && space.write_ack(packet, false, now);
            }
        }
    }

    #[inline]
    pub(super) fn write_farewell(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        close_frame: &CloseFrame,
        now: Instant,
    ) {
        // The peer learns that its last bytes did arrive, on whichever path.
        if packet.kind() == PacketKind::OneRtt {
            self.write_acks(packet, ReturnPaths::FOR_ALL, now);
        }
        packet.push(close_frame.frame(packet.kind()));
    }

    /// The number of the next packet in the space at `index`, and how many bytes it takes.
    #[inline]
    pub(super) fn upcoming(&self, index: usize) -> (PacketId, usize) {
        let (id, number_len) = self.spaces[index].upcoming();
        // quiceh needs a frame resent whole, so the header must not grow in between.
        (id, if self.streams.needs_quiceh_compat() { 4 } else { number_len })
    }

    /// Adds whatever is waiting, but for acknowledgements and stream data.
    #[inline]
    pub(super) fn fill_control(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        context: &Context,
        registration: &Registration,
    ) {
        let kind = packet.kind();
        if context.is_probe {
            let hurries = kind == PacketKind::OneRtt && self.ack_requests.is_enabled();
            packet.push(if hurries { Frame::ImmediateAck } else { Frame::Ping });
        }
        if context.shares && self.has_control(kind) {
            self.write_control(packet, context, registration);
        }
    }

    /// Adds stream data, and returns the STREAM frame that is to end the packet.
    #[inline]
    pub(super) fn fill_data(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        context: &Context,
        pinned_data: &mut PinnedData,
    ) -> Option<FinalStreamFrame<'_>> {
        if !pinned_data.is_empty() {
            pinned_data.write(packet, &mut self.streams.send_streams)
        } else if context.shares && packet.kind().epoch() == Epoch::Data {
            self.streams.write_data(packet)
        } else {
            None
        }
    }

    /// Adds all but acknowledgements and stream data, the most urgent first.
    #[inline(never)]
    fn write_control(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        context: &Context,
        registration: &Registration,
    ) {
        if packet.kind() != PacketKind::ZeroRtt {
            self.handshake.write_frames(packet);
        }
        if packet.kind() == PacketKind::OneRtt {
            self.path_ids.write_frames(packet, registration);
            self.ack_requests.write_frames(packet);
        }
        if packet.kind().epoch() == Epoch::Data {
            self.streams.write_control(packet);
            self.datagrams.write_frames(packet, context.max_datagram_len);
            self.ping = self.ping && !packet.is_ack_eliciting() && !packet.push(Frame::Ping);
        }
    }
}

/// Reports each acknowledged or lost frame to the part that sent it.
pub(super) struct SentFrameRouter<'a> {
    pub(super) path: PathId,
    pub(super) sources: &'a mut Sources,
    pub(super) hook: &'a mut Hook,
    pub(super) now: Instant,
}

impl AckLossHandler for SentFrameRouter<'_> {
    #[inline]
    fn on_acked(&mut self, epoch: Epoch, frame: SentFrame) {
        let sources = &mut *self.sources;
        match frame {
            SentFrame::Stream(span) => sources.streams.on_data_acked(span),
            SentFrame::StreamControl(control) => sources.streams.on_control_acked(control),
            SentFrame::Ack { space, largest } => {
                if let Some(index) = sources.spaces.index_in(epoch, space) {
                    sources.spaces[index].received.on_ack_acked(largest);
                }
            }
            SentFrame::Crypto { offset, len } => {
                sources.handshake.streams.on_acked(epoch, offset, len)
            }
            SentFrame::Path(path, control) => sources.path_ids.on_acked(path, control),
            SentFrame::Extension(token) => sources.extension_outcomes.push((token, false)),
            SentFrame::MaxPathId(_)
            | SentFrame::HandshakeDone
            | SentFrame::NewToken
            | SentFrame::AckFrequency => {}
        }
    }

    /// RFC 9000 §13.3.
    fn on_lost(&mut self, epoch: Epoch, frame: SentFrame) {
        let sources = &mut *self.sources;
        match frame {
            SentFrame::Stream(span) => sources.streams.send_streams.on_lost(span),
            SentFrame::StreamControl(control) => sources.streams.on_control_lost(control),
            SentFrame::Ack { .. } => {}
            SentFrame::Crypto { .. } | SentFrame::HandshakeDone | SentFrame::NewToken => {
                sources.handshake.on_lost(epoch, frame)
            }
            SentFrame::Path(path, control) => sources.path_ids.on_lost(path, control),
            SentFrame::MaxPathId(limit) => sources.path_ids.on_limit_lost(limit),
            SentFrame::AckFrequency => sources.ack_requests.on_lost(),
            SentFrame::Extension(token) => sources.extension_outcomes.push((token, true)),
        }
    }

    fn on_packet_lost(&mut self, epoch: Epoch, number: u64) {
        let kind = epoch.packet_kind();
        self.hook.emit(self.now, || Observation::PacketLost { path: self.path, kind, number });
    }
}
