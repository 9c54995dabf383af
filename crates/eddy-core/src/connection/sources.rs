//! Everything that has frames to send, and that hears what became of them.

use std::time::{Duration, Instant};

use crate::datagram::Datagrams;
use crate::handshake::{Handshake, Stage};
use crate::ids::{LocalIds, RemoteIds};
use crate::observe::{Hook, Observation};
use crate::packet::builder::{PacketBuilder, Tail};
use crate::packet::record::SentFrame;
use crate::recovery::FrameOwner;
use crate::registry::Membership;
use crate::space::NumberSpace;
use crate::space::frequency::AckRequests;
use crate::stream::Streams;
use crate::types::{Epoch, PacketKind, PerEpoch};
use crate::wire::frame::Frame;

pub(super) struct Sources {
    pub(super) spaces: PerEpoch<NumberSpace>,
    pub(super) handshake: Handshake,
    pub(super) local_ids: LocalIds,
    pub(super) remote_ids: RemoteIds,
    pub(super) ack_requests: AckRequests,
    pub(super) datagrams: Datagrams,
    pub(super) streams: Streams,
    pub(super) ping: bool,
}

/// What frames may need to know as they are written.
pub(super) struct Context {
    pub(super) now: Instant,
    pub(super) rtt: Duration,
    pub(super) max_datagram_len: Option<usize>,
    /// Whether the packet must draw an acknowledgement, whatever else is in it.
    pub(super) is_probe: bool,
}

impl Sources {
    /// Whether a packet of this kind would have anything in it that the window applies to.
    #[inline]
    pub(super) fn has_frames(&self, kind: PacketKind) -> bool {
        self.has_control(kind) || (kind.epoch() == Epoch::Data && self.streams.has_data())
    }

    /// Like [`has_frames`](Self::has_frames), but without stream data.
    #[inline]
    fn has_control(&self, kind: PacketKind) -> bool {
        let application = || self.ping || self.streams.has_control() || self.datagrams.has_frames();
        match kind {
            PacketKind::Initial | PacketKind::Handshake => self.handshake.has_frames(kind.epoch()),
            PacketKind::ZeroRtt => application(),
            PacketKind::OneRtt => {
                application()
                    || self.handshake.has_frames(Epoch::Data)
                    || self.ack_requests.has_frames()
                    || (self.handshake.stage > Stage::Running
                        && (self.local_ids.has_frames() || self.remote_ids.has_frames()))
            }
        }
    }

    #[inline]
    pub(super) fn write_ack(&mut self, packet: &mut PacketBuilder<'_>, now: Instant) {
        if packet.kind() != PacketKind::ZeroRtt {
            self.spaces[packet.kind().epoch()].received.write_ack(packet, now);
        }
    }

    /// Adds whatever is waiting, and returns the STREAM frame that is to end the packet.
    #[inline]
    pub(super) fn fill(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        context: &Context,
        membership: &Membership,
    ) -> Option<Tail<'_>> {
        let kind = packet.kind();
        self.write_ack(packet, context.now);
        if context.is_probe {
            let hurries = kind == PacketKind::OneRtt && self.ack_requests.is_enabled();
            packet.push(if hurries { Frame::ImmediateAck } else { Frame::Ping });
        }
        if self.has_control(kind) {
            self.write_control(packet, context, membership);
        }
        if kind.epoch() == Epoch::Data { self.streams.write_data(packet) } else { None }
    }

    /// Adds all but acknowledgements and stream data, the most urgent first.
    #[inline(never)]
    fn write_control(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        context: &Context,
        membership: &Membership,
    ) {
        if packet.kind() != PacketKind::ZeroRtt {
            self.handshake.write_frames(packet);
        }
        if packet.kind() == PacketKind::OneRtt {
            self.local_ids.write_frames(packet, membership);
            self.remote_ids.write_frames(packet);
            self.ack_requests.write_frames(packet);
        }
        if packet.kind().epoch() == Epoch::Data {
            self.streams.write_control(packet, context.rtt, context.now);
            self.datagrams.write_frames(packet, context.max_datagram_len);
            self.ping = self.ping && !packet.is_ack_eliciting() && !packet.push(Frame::Ping);
        }
    }
}

/// Takes each frame's fate to the part that sent it.
pub(super) struct Dispatcher<'a> {
    pub(super) sources: &'a mut Sources,
    pub(super) hook: &'a mut Hook,
    pub(super) now: Instant,
}

impl FrameOwner for Dispatcher<'_> {
    #[inline]
    fn on_acked(&mut self, epoch: Epoch, frame: SentFrame) {
        let sources = &mut *self.sources;
        match frame {
            SentFrame::Stream(span) => sources.streams.on_data_acked(span),
            SentFrame::StreamControl(control) => sources.streams.on_control_acked(control),
            SentFrame::Ack { largest } => sources.spaces[epoch].received.on_ack_acked(largest),
            SentFrame::Crypto { .. } => sources.handshake.on_acked(epoch, frame),
            SentFrame::RetireConnectionId(sequence) => sources.remote_ids.on_acked(sequence),
            SentFrame::NewConnectionId(_)
            | SentFrame::HandshakeDone
            | SentFrame::NewToken
            | SentFrame::AckFrequency => {}
        }
    }

    /// RFC 9000 §13.3.
    fn on_lost(&mut self, epoch: Epoch, frame: SentFrame) {
        let sources = &mut *self.sources;
        match frame {
            SentFrame::Stream(span) => sources.streams.on_data_lost(span),
            SentFrame::StreamControl(control) => sources.streams.on_control_lost(control),
            SentFrame::Ack { .. } => {}
            SentFrame::Crypto { .. } | SentFrame::HandshakeDone | SentFrame::NewToken => {
                sources.handshake.on_lost(epoch, frame)
            }
            SentFrame::NewConnectionId(sequence) => sources.local_ids.on_lost(sequence),
            SentFrame::RetireConnectionId(sequence) => sources.remote_ids.on_lost(sequence),
            SentFrame::AckFrequency => sources.ack_requests.on_lost(),
        }
    }

    fn on_packet_lost(&mut self, epoch: Epoch, number: u64) {
        let kind = match epoch {
            Epoch::Initial => PacketKind::Initial,
            Epoch::Handshake => PacketKind::Handshake,
            Epoch::Data => PacketKind::OneRtt,
        };
        self.hook.emit(self.now, || Observation::PacketLost { kind, number });
    }
}
