//! Acts on the frames of one authentic packet.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::state::State;
use super::{migration, setup};
use crate::error::{ConnectionError, ErrorCode, TransportError};
use crate::event::Event;
use crate::handshake::Stage;
use crate::ids::RemoteId;
use crate::types::{Epoch, PacketKind, Route, Side};
use crate::wire::ack::Ack;
use crate::wire::cursor::Reader;
use crate::wire::frame::Frame;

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
            if !frame.is_allowed_in(self.kind) {
                violation("a frame that this kind of packet must not carry")?;
            }
            self.summary.ack_eliciting |= frame.is_ack_eliciting();
            self.summary.non_probing |= !frame.is_probing();
            match frame {
                Frame::TransportClose { .. } | Frame::ApplicationClose { .. } => {
                    self.on_close(frame)
                }
                _ if !self.state.lifecycle.is_open() => {}
                Frame::Stream(span, data) => {
                    self.state.sources.streams.on_data(
                        span,
                        Some(data),
                        self.kind == PacketKind::ZeroRtt,
                    )?;
                }
                _ => self.handle(frame)?,
            }
        }
        Ok(self.summary)
    }

    #[inline(never)]
    fn handle(&mut self, frame: Frame<'_>) -> Result<(), TransportError> {
        let (state, now) = (&mut *self.state, self.now);
        let sources = &mut state.sources;
        match frame {
            Frame::Padding(_) | Frame::Ping => {}
            Frame::Ack(ack) => self.on_ack(&ack)?,
            // An earlier frame of this packet has ended the handshake, and the stream is gone.
            Frame::Crypto { .. }
                if self.kind != PacketKind::OneRtt
                    && sources.handshake.stage == Stage::Confirmed => {}
            Frame::Crypto { offset, data } => {
                self.summary.new_keys |=
                    setup::on_crypto(state, self.kind.epoch(), offset, data, now)?;
            }
            Frame::HandshakeDone | Frame::NewToken(_)
                if sources.handshake.side() == Side::Server =>
            {
                violation("a client sent a server's frame")?;
            }
            Frame::HandshakeDone => setup::confirm(state, now),
            Frame::NewToken(token) => sources.handshake.on_new_token(token),
            Frame::NewConnectionId { sequence, retire_prior_to, id, reset_token } => {
                let new = RemoteId { sequence, id, reset_token: Some(reset_token) };
                sources.remote_ids.on_new(new, retire_prior_to, &mut state.membership)?;
            }
            Frame::RetireConnectionId(sequence) => {
                sources.local_ids.on_retire(sequence, &mut state.membership)?
            }
            Frame::PathChallenge(data) => {
                state.path.on_challenge(data, self.route, std::mem::take(&mut self.datagram_size))
            }
            Frame::PathResponse(data) => migration::on_path_response(state, data, now),
            Frame::ImmediateAck => sources.spaces[Epoch::Data].received.hurry(now),
            Frame::AckFrequency(request) => {
                sources.spaces[Epoch::Data].received.on_ack_frequency(request)?
            }
            Frame::Datagram(data) => {
                if sources.datagrams.on_received(data)? {
                    state.tell_app(Event::DatagramReceived);
                }
            }
            _ => sources.streams.on_control(frame, self.kind == PacketKind::ZeroRtt)?,
        }
        Ok(())
    }

    fn on_ack(&mut self, ack: &Ack<'_>) -> Result<(), TransportError> {
        let (epoch, delay, now) = (self.kind.epoch(), self.ack_delay(ack), self.now);
        let state = &mut *self.state;
        state.sources.spaces[epoch].on_ack(ack)?;
        state.peer_validated_us |= epoch != Epoch::Initial;
        let (path, mut owner) = state.path_and_owner(now);
        if !path.recovery.on_ack(epoch, ack, delay, now, &mut owner) {
            return Ok(());
        }
        let recovery = &mut state.path.recovery;
        if state.peer_validated_us {
            recovery.reset_backoff();
        }
        if let (Epoch::Data, Some(keys)) = (epoch, &mut state.keyring.one_rtt) {
            keys.on_acknowledged(ack.largest, now, recovery.pto());
            let window_packets = recovery.throttle.window() / recovery.mtu() as u64;
            state.sources.ack_requests.update(window_packets, recovery.rtt.smoothed());
        }
        state.observe_path(now);
        Ok(())
    }

    /// RFC 9002 §5.3.
    fn ack_delay(&self, ack: &Ack<'_>) -> Duration {
        let delay = Duration::from_micros(
            ack.delay.saturating_mul(1 << self.state.peer.limits.ack_delay_exponent),
        );
        match (self.kind, self.state.stage()) {
            (PacketKind::Initial, _) => Duration::ZERO,
            (_, Stage::Confirmed) => delay.min(self.state.path.recovery.peer_max_ack_delay),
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
        self.state.withdraw(error, self.now);
        self.state.lifecycle.drain();
    }
}
