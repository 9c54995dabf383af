//! Reports each acknowledged or lost frame to the part that sent it.

use std::time::Instant;

use crate::handshake::Handshake;
use crate::observe::{Hook, Observation};
use crate::packet::record::SentFrame;
use crate::path::PathIds;
use crate::recovery::AckLossHandler;
use crate::space::Spaces;
use crate::space::frequency::AckRequests;
use crate::stream::Streams;
use crate::types::{Epoch, PathId};

/// What a connection keeps of its extension's frames.
#[derive(Default)]
pub(super) struct ExtensionFrames {
    pub(super) wants_packet: bool,
    /// The outcomes that the extension has not been told yet: a frame's token, and whether it is lost.
    pub(super) outcomes: Vec<(u64, bool)>,
}

/// The parts that send frames and must learn their outcome.
pub(super) struct SentFrameRouter<'a> {
    pub(super) spaces: &'a mut Spaces,
    pub(super) handshake: &'a mut Handshake,
    pub(super) path_ids: &'a mut PathIds,
    pub(super) ack_requests: &'a mut AckRequests,
    pub(super) streams: &'a mut Streams,
    pub(super) extension_frames: &'a mut ExtensionFrames,
    pub(super) hook: &'a mut Hook,
    /// The path that the packets were sent on.
    pub(super) path: PathId,
    pub(super) now: Instant,
}

/// Borrows a path and a router for its packets, from anything that has the parts as fields.
macro_rules! path_and_router {
    ($parts:expr, $index:expr, $now:expr) => {{
        let path = &mut $parts.paths[$index];
        let router = $crate::connection::sent_frames::SentFrameRouter {
            spaces: &mut $parts.spaces,
            handshake: &mut $parts.handshake,
            path_ids: &mut $parts.path_ids,
            ack_requests: &mut $parts.ack_requests,
            streams: &mut $parts.streams,
            extension_frames: &mut $parts.extension_frames,
            hook: &mut $parts.hook,
            path: path.id,
            now: $now,
        };
        (path, router)
    }};
}
pub(super) use path_and_router;

impl AckLossHandler for SentFrameRouter<'_> {
    #[inline]
    fn on_acked(&mut self, epoch: Epoch, frame: SentFrame) {
        match frame {
            SentFrame::Stream(span) => self.streams.on_data_acked(span),
            SentFrame::StreamControl(control) => self.streams.on_control_acked(control),
            SentFrame::Ack { space, largest } => {
                if let Some(index) = self.spaces.index_in(epoch, space) {
                    self.spaces[index].received.on_ack_acked(largest);
                }
            }
            SentFrame::Crypto { offset, len } => {
                self.handshake.streams.on_acked(epoch, offset, len)
            }
            SentFrame::Path(path, control) => self.path_ids.on_acked(path, control),
            SentFrame::Extension(token) => self.extension_frames.outcomes.push((token, false)),
            SentFrame::MaxPathId(_)
            | SentFrame::HandshakeDone
            | SentFrame::NewToken
            | SentFrame::AckFrequency => {}
        }
    }

    /// RFC 9000 §13.3.
    fn on_lost(&mut self, epoch: Epoch, frame: SentFrame) {
        match frame {
            SentFrame::Stream(span) => self.streams.send_streams.on_lost(span),
            SentFrame::StreamControl(control) => self.streams.on_control_lost(control),
            SentFrame::Ack { .. } => {}
            SentFrame::Crypto { .. } | SentFrame::HandshakeDone | SentFrame::NewToken => {
                self.handshake.on_lost(epoch, frame)
            }
            SentFrame::Path(path, control) => self.path_ids.on_lost(path, control),
            SentFrame::MaxPathId(limit) => self.path_ids.on_limit_lost(limit),
            SentFrame::AckFrequency => self.ack_requests.on_lost(),
            SentFrame::Extension(token) => self.extension_frames.outcomes.push((token, true)),
        }
    }

    fn on_packet_lost(&mut self, epoch: Epoch, number: u64) {
        let kind = epoch.packet_kind();
        self.hook.emit(self.now, || Observation::PacketLost { path: self.path, kind, number });
    }
}
