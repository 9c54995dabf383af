//! Acts on the frames of one authentic packet.

mod extended;

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::setup;
use super::state::State;
use crate::error::{ConnectionError, ErrorCode, TransportError};
use crate::event::{Event, push_event};
use crate::handshake::Stage;
use crate::path::Path;
use crate::recovery::Report;
use crate::space::frequency::AckNeeds;
use crate::types::{Epoch, PacketKind, PathId, Route, Side};
use crate::wire::ack::Ack;
use crate::wire::cursor::Reader;
use crate::wire::frame::Frame;
use crate::wire::path_frame::PathFrame;

/// What the frames of a packet amount to.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    pub(super) ack_eliciting: bool,
    pub(super) non_probing: bool,
    pub(super) new_keys: bool,
}

pub(super) struct FrameHandler<'a> {
    pub(super) state: &'a mut State,
    pub(super) now: Instant,
    pub(super) kind: PacketKind,
    /// The indices of the packet's path and number space.
    pub(super) path: usize,
    pub(super) space: usize,
    pub(super) route: Route,
    pub(super) datagram_size: usize,
    pub(super) summary: Summary,
}

fn violation(reason: &'static str) -> Result<(), TransportError> {
    Err(ErrorCode::PROTOCOL_VIOLATION.because(reason))
}

impl FrameHandler<'_> {
    pub(super) fn handle_all<'f, R: Reader<'f>>(
        mut self,
        frames: &'f [u8],
    ) -> Result<Summary, TransportError> {
        let mut reader = R::new(frames);
        while !reader.rest().is_empty() {
            let frame = Frame::decode(&mut reader)?;
            self.admit(frame)?;
            self.act(frame)?;
        }
        Ok(self.summary)
    }

    #[inline(always)]
    fn admit(&mut self, frame: Frame<'_>) -> Result<(), TransportError> {
        if !frame.is_allowed_in(self.kind) {
            violation("a frame that this kind of packet must not carry")?;
        }
        self.summary.ack_eliciting |= frame.is_ack_eliciting();
        self.summary.non_probing |= !frame.is_probing();
        Ok(())
    }

    #[inline(always)]
    fn act(&mut self, frame: Frame<'_>) -> Result<(), TransportError> {
        match frame {
            Frame::TransportClose { .. } | Frame::ApplicationClose { .. } => self.on_close(frame),
            _ if !self.state.lifecycle.is_open() => {}
            Frame::Stream(span, data) => {
                self.state.streams.on_data(span, Some(data), self.kind == PacketKind::ZeroRtt)?;
            }
            _ => self.handle(frame)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn handle(&mut self, frame: Frame<'_>) -> Result<(), TransportError> {
        let (state, now) = (&mut *self.state, self.now);
        match frame {
            Frame::Padding(_) | Frame::Ping => {}
            Frame::Ack(ack) => self.on_ack(PathId::FIRST, &ack)?,
            Frame::Path(id, frame) => self.on_path_frame(id, frame)?,
            // An earlier frame of this packet has ended the handshake, and the stream is gone.
            Frame::Crypto { .. }
                if self.kind != PacketKind::OneRtt && state.handshake.stage == Stage::Confirmed => {
            }
            Frame::Crypto { offset, data } => {
                self.summary.new_keys |=
                    setup::on_crypto(state, self.kind.epoch(), offset, data, now)?;
            }
            Frame::HandshakeDone | Frame::NewToken(_) if state.handshake.side() == Side::Server => {
                violation("a client sent a server's frame")?;
            }
            Frame::HandshakeDone => setup::confirm(state, now),
            Frame::NewToken(token) => state.handshake.on_new_token(token),
            Frame::NewConnectionId { sequence, retire_prior_to, id, reset_token } => {
                let frame =
                    PathFrame::NewConnectionId { sequence, retire_prior_to, id, reset_token };
                state.manage_paths(now, |manager| manager.on_frame(PathId::FIRST, frame))?;
            }
            Frame::RetireConnectionId(sequence) => {
                let frame = PathFrame::RetireConnectionId(sequence);
                state.manage_paths(now, |manager| manager.on_frame(PathId::FIRST, frame))?;
            }
            Frame::PathChallenge(data) => {
                let paid = std::mem::take(&mut self.datagram_size);
                state.paths[self.path].on_challenge(data, self.route, paid);
            }
            Frame::PathResponse(data) => {
                state.manage_paths(now, |manager| manager.on_path_response(data))
            }
            Frame::ImmediateAck => state.spaces[self.space].received.hurry(now),
            Frame::AckFrequency(request) => state.spaces.on_ack_frequency(request)?,
            Frame::Datagram(data) => {
                if state.datagrams.on_received(data, self.kind == PacketKind::ZeroRtt)? {
                    push_event(&mut state.events, Event::DatagramReceived);
                }
            }
            _ => state.streams.on_control(frame, self.kind == PacketKind::ZeroRtt)?,
        }
        Ok(())
    }

    fn on_path_frame(&mut self, id: PathId, frame: PathFrame<'_>) -> Result<(), TransportError> {
        self.state.path_ids.admit(id, &frame)?;
        match frame {
            PathFrame::Ack(_) if self.state.spaces.is_shared() => {
                violation("PATH_ACK in a shared number space")
            }
            PathFrame::Ack(ack) => self.on_ack(id, &ack),
            _ => self.state.manage_paths(self.now, |manager| manager.on_frame(id, frame)),
        }
    }

    /// Credits every path that sends in the space of path `id`, unless that has been forgotten.
    fn on_ack(&mut self, id: PathId, ack: &Ack<'_>) -> Result<(), TransportError> {
        let (epoch, delay, now) = (self.kind.epoch(), self.ack_delay(ack), self.now);
        let state = &mut *self.state;
        let Some(space) = state.spaces.index_in(epoch, id) else { return Ok(()) };
        state.spaces[space].on_ack(ack)?;
        state.peer_validated_us |= epoch != Epoch::Initial;
        let (via, shared) = (state.paths[self.path].id, state.spaces.is_shared());
        let report = Report { epoch, ack, delay, via, shared };
        let (mut any_news, resets_backoff) = (false, state.peer_validated_us);
        let share = fastest_share(&state.paths);
        for index in 0..state.paths.len() {
            let (path, mut router) = state.path_and_router(index, now);
            path.recovery.send_gate.share = share;
            if (shared || path.id == id) && path.recovery.on_ack(report, now, &mut router) {
                if resets_backoff {
                    path.recovery.reset_backoff();
                }
                any_news = true;
                state.observe_path(index, now);
            }
        }
        if let (true, Epoch::Data, Some(keys)) = (any_news, epoch, &mut state.keyring.one_rtt) {
            keys.on_acknowledged(ack.largest, &state.spaces[space].phase, now);
            // One request holds for all paths, so it suits the one that needs the most.
            let needs = state.paths.open().map(|path| path.recovery.ack_needs());
            if let Some(needs) = needs.reduce(AckNeeds::strictest) {
                state.ack_requests.update(needs);
            }
        }
        Ok(())
    }

    /// RFC 9002 §5.3.
    fn ack_delay(&self, ack: &Ack<'_>) -> Duration {
        let delay = Duration::from_micros(
            ack.delay.saturating_mul(1 << self.state.peer.limits.ack_delay_exponent),
        );
        match (self.kind, self.state.stage()) {
            (PacketKind::Initial, _) => Duration::ZERO,
            (_, Stage::Confirmed) => delay.min(self.state.paths[0].recovery.peer_max_ack_delay),
            _ => delay,
        }
    }

    /// RFC 9000 §10.2.2. The one answer lets the peer stop waiting.
    #[cold]
    fn on_close(&mut self, frame: Frame<'_>) {
        let error = match frame {
            Frame::TransportClose { code, reason, .. } => {
                ConnectionError::PeerTransport { code, reason: Bytes::copy_from_slice(reason) }
            }
            Frame::ApplicationClose { code, reason } => {
                ConnectionError::PeerApplication { code, reason: Bytes::copy_from_slice(reason) }
            }
            _ => return,
        };
        self.state.close_no_error(error, self.now);
        self.state.lifecycle.drain();
    }
}

/// See [`Acked::share`](crate::congestion::Acked::share).
fn fastest_share(paths: &[Path]) -> f64 {
    if paths.len() == 1 {
        return 1.0;
    }
    let rates = paths.iter().filter(|path| path.stalled_since().is_none()).map(|path| {
        let recovery = &path.recovery;
        recovery.send_gate.in_flight() as f64 / recovery.rtt.smoothed().as_secs_f64().max(1e-6)
    });
    let (fastest, sum) = rates.fold((0.0, 0.0), |(max, sum), rate| (rate.max(max), sum + rate));
    if sum > 0.0 { fastest / sum } else { 1.0 }
}
