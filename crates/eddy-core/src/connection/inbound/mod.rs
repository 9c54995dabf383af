//! Takes in one batch of datagrams: finds the packets, opens them, and has their frames handled.
//!
//! What does not change between packets is done once for the batch.

mod long;
mod opened;
mod train;

use std::time::Instant;

use super::frames::{FrameHandler, Summary};
use super::path_manager;
use super::state::State;
use crate::crypto::keyring::Generation;
use crate::error::{ConnectionError, ErrorCode, TransportError};
use crate::handshake::Stage;
use crate::io::Batch;
use crate::observe::Observation;
use crate::packet::numbering;
use crate::packet::open::Plaintext;
use crate::packet::train::Segments;
use crate::types::{Ecn, MIN_STATELESS_RESET, PacketKind, ResetToken, Route, Side};
use crate::wire::cursor::{Backward, Forward};
use crate::wire::header::{self, KEY_PHASE, LongHeader};
use opened::{FORGED, Opened, PacketDropReason, TOO_SHORT, open};

pub(super) struct Inbound<'a> {
    state: &'a mut State,
    now: Instant,
    /// The indices of the batch's path, and of its space for 1-RTT packets.
    path: usize,
    space: usize,
    route: Route,
    ecn: Option<Ecn>,
    datagram_size: usize,
    /// Whether the batch came over the path's present route.
    on_path: bool,
    /// One more than the largest number that has come on the path.
    received_end: u64,
    any_authentic: bool,
    new_keys: bool,
}

impl<'a> Inbound<'a> {
    /// Returns whether any packet was authentic.
    pub(super) fn receive(state: &'a mut State, batch: Batch<'_>, now: Instant) -> bool {
        let id = path_manager::path_of(
            &state.paths,
            &state.path_ids,
            state.handshake.ids.local.len(),
            &batch,
        );
        if let Some(path) = state.paths.index_of(id) {
            return Self::receive_on(state, path, batch, now);
        }
        let Some(path) =
            state.manage_paths(now, |manager| manager.add_tentative_path(id, batch.route))
        else {
            return false;
        };
        let is_authentic = Inbound::receive_on(state, path, batch, now);
        match is_authentic {
            true => state.manage_paths(now, |manager| manager.commit_path(path)),
            false => state.manage_paths(now, |manager| manager.roll_back_path(path)),
        }
        is_authentic
    }

    fn receive_on(state: &'a mut State, path: usize, batch: Batch<'_>, now: Instant) -> bool {
        let (route, current, id) = (batch.route, state.paths[path].route(), state.paths[path].id);
        // A client answers from its own side of the route, wherever the packet reached it.
        let (route, acceptable) = match state.side() {
            Side::Client => (
                Route { remote: route.remote, ..current },
                state.paths[path].addresses.knows_server_at(route.remote),
            ),
            Side::Server => (
                route,
                route == current
                    || path_manager::server_accepts(&state.handshake, &state.paths[path], route),
            ),
        };
        let space = state.spaces.index_of(id);
        let Some(space) = space.filter(|_| acceptable && state.lifecycle.is_listening()) else {
            return false;
        };
        state.expire_previous_keys(now);
        let on_path = route == current;
        if on_path {
            state.paths[path].on_received(batch.data.len(), batch.route.local);
        }
        let (ecn, datagram_size, any_authentic, new_keys) = (batch.ecn, 0, false, false);
        let received_end = state.paths[path].received_end;
        let mut inbound = Self {
            state,
            now,
            path,
            space,
            route,
            ecn,
            datagram_size,
            on_path,
            received_end,
            any_authentic,
            new_keys,
        };
        inbound.take_all(Segments::new(batch.data, batch.segment_size));
        inbound.finish()
    }

    #[inline]
    fn take_all(&mut self, mut datagrams: Segments<'_>) {
        loop {
            while self.train(&mut datagrams) {}
            let Some(datagram) = datagrams.next() else { return };
            self.datagram_size = datagram.len();
            self.datagram(datagram);
            if self.new_keys {
                self.retry_undecryptable();
            }
        }
    }

    fn finish(self) -> bool {
        let Self { state, now, path, space, received_end, any_authentic, .. } = self;
        state.expire_previous_keys(now);
        if any_authentic {
            state.paths[path].on_packet_received(received_end, now);
            state.spaces[space].home = state.paths[path].id;
            state.lifecycle.on_received(now);
            state.streams.recv_streams.arm_sweep(now);
            if state.scheduler.is_some() {
                state.manage_paths(now, |manager| manager.update_path_states());
            }
        } else {
            state.lifecycle.on_unauthenticated(now);
        }
        any_authentic
    }

    /// RFC 9000 §12.2: long-header packets may be followed by others.
    #[inline]
    fn datagram(&mut self, mut rest: &mut [u8]) {
        let end = rest.last_chunk::<16>().copied().filter(|_| rest.len() >= MIN_STATELESS_RESET);
        while header::is_long(rest) {
            let (packet, later) =
                rest.split_at_mut(LongHeader::decode(rest).map_or(rest.len(), |h| h.packet_len));
            if let Err(refusal) = self.long_packet(packet) {
                self.refuse(refusal, packet, end);
            }
            rest = later;
        }
        if !rest.is_empty()
            && let Err(refusal) = self.short_packet(rest)
        {
            self.refuse(refusal, rest, end);
        }
    }

    #[cold]
    fn refuse(
        &mut self,
        refusal: PacketDropReason,
        packet: &[u8],
        datagram_end: Option<ResetToken>,
    ) {
        let state = &mut *self.state;
        let is_handshaking = state.stage() == Stage::Running;
        let reason = match refusal {
            PacketDropReason::Fault(error) => return state.fail(error, self.now),
            // quiceh pads its datagrams with zeros after the last packet.
            PacketDropReason::TooEarly if packet.iter().all(|&byte| byte == 0) => return,
            PacketDropReason::TooEarly
                if is_handshaking && state.undecryptable.keep(packet, self.ecn) =>
            {
                return;
            }
            PacketDropReason::TooEarly => "no keys",
            PacketDropReason::Drop(reason) => reason,
        };
        tracing::trace!(connection = %state.handshake.ids.local, reason, "dropped a packet");
        state.hook.emit(self.now, || Observation::PacketDropped { size: packet.len(), reason });
        if datagram_end.is_some_and(|end| state.path_ids.is_stateless_reset(&end)) {
            state.close(ConnectionError::Reset, None, self.now);
            state.lifecycle.drain();
        }
    }

    #[cold]
    fn retry_undecryptable(&mut self) {
        let ecn = self.ecn;
        while std::mem::take(&mut self.new_keys) {
            for (mut packet, ecn) in self.state.undecryptable.take() {
                self.ecn = ecn;
                self.datagram(&mut packet);
            }
        }
        self.ecn = ecn;
    }

    #[inline]
    fn short_packet(&mut self, packet: &mut [u8]) -> Result<(), PacketDropReason> {
        let State { keyring, handshake, spaces, streams, hook, .. } = &mut *self.state;
        // RFC 9001 §5.7: a server has these keys before it may use them.
        let keys = keyring.one_rtt.as_mut().filter(|_| handshake.stage > Stage::Running);
        let keys = keys.ok_or(PacketDropReason::TooEarly)?;
        let (kind, version, size) = (PacketKind::OneRtt, handshake.version(), packet.len());
        let number_offset = 1 + handshake.ids.local.len();
        let header = numbering::unmask(
            keys.header_reader(),
            packet,
            number_offset,
            version.extends_header(kind),
        );
        let header = header.ok_or(TOO_SHORT)?;
        let space = &mut spaces[self.space];
        let id = space.packet_id(header.number.expand(space.received.expected()));
        let (generation, key) = keys.reader(header.first & KEY_PHASE != 0, id.number, &space.phase);
        let Ok(plaintext) = open(packet, &header, id, key, &mut streams.recv_streams) else {
            keys.on_forgery()?;
            return Err(FORGED);
        };
        keys.on_opened(generation, id.number, &mut space.phase);
        if generation == Generation::Next {
            hook.emit(self.now, || Observation::KeysUpdated(keys.updates()));
        }
        // RFC 9001 §4.9.3
        if !self.any_authentic {
            keyring.set_zero_rtt(None);
        }
        let (number, is_committed) = (id.number, false);
        let opened = Opened { kind, version, header, number, size, plaintext, is_committed };
        self.process(self.space, opened)
    }

    #[inline(always)]
    fn process(&mut self, space: usize, opened: Opened<'_>) -> Result<(), PacketDropReason> {
        let (number, received) = (opened.number, &self.state.spaces[space].received);
        if number < received.expected() && received.is_duplicate(number) {
            return Err(PacketDropReason::Drop("duplicate"));
        }
        self.any_authentic = true;
        if opened.kind == PacketKind::OneRtt {
            self.received_end = self.received_end.max(number + 1);
        }
        if self.state.hook.is_set() {
            self.observe_before_frames(&opened);
        }
        let summary = self.handle_frames(&opened)?;
        self.new_keys |= summary.new_keys;
        // What comes after the close is not acted on, so the close must not acknowledge it.
        if !self.state.lifecycle.is_open() {
            return Ok(());
        }
        let received = &mut self.state.spaces[space].received;
        received.insert(number..number + 1, summary.ack_eliciting, self.ecn, self.now);
        if !self.on_path && summary.non_probing && number + 1 == self.received_end {
            self.follow_client();
        }
        Ok(())
    }

    /// A packet that only the extension can take apart is reported once it has done that.
    #[cold]
    fn observe_before_frames(&mut self, opened: &Opened<'_>) {
        let State { hook, paths, extension, .. } = self.state;
        let packet = opened.observed(paths[self.path].id);
        if !(extension.as_ref().is_some_and(|it| it.takes_receiving()) && packet.needs_extension())
        {
            hook.emit(self.now, || Observation::PacketReceived(packet));
        }
    }

    /// A path's newest packet has come over another route (RFC 9000 §9.3).
    #[cold]
    fn follow_client(&mut self) {
        let Self { path, route, datagram_size, now, .. } = *self;
        if self.state.side() == Side::Server {
            self.state
                .manage_paths(now, |manager| manager.follow_client(path, route, datagram_size));
            self.on_path = route == self.state.paths[path].route();
        }
    }

    #[inline(always)]
    fn handle_frames(&mut self, opened: &Opened<'_>) -> Result<Summary, TransportError> {
        let (Plaintext { placed, frames }, kind) = (opened.plaintext, opened.kind);
        if opened.header.has_reserved_bits() {
            return Err(ErrorCode::PROTOCOL_VIOLATION.because("reserved bits are set"));
        }
        if placed.is_none() && frames.is_empty() {
            return Err(ErrorCode::PROTOCOL_VIOLATION.because("a packet without frames"));
        }
        if self.state.extension.as_ref().is_some_and(|link| link.takes_receiving()) {
            return self.handle_extended(opened);
        }
        let mut summary = Summary::default();
        // First, before another frame can move the stream's memory.
        if let Some(span) = placed.filter(|_| self.state.lifecycle.is_open()) {
            if !opened.is_committed {
                self.state.streams.on_data(span, None, kind == PacketKind::ZeroRtt)?;
            }
            (summary.ack_eliciting, summary.non_probing) = (true, true);
        }
        if frames.is_empty() {
            return Ok(summary);
        }
        if opened.version.is_reversed() {
            return self.handler(kind, summary).handle_all::<Backward<'_>>(frames);
        }
        // A late packet says nothing of the next one.
        if self.state.config.speculate && opened.number + 1 == self.received_end {
            self.state.paths[self.path].guess.learn(frames);
        }
        self.handler(kind, summary).handle_all::<Forward<'_>>(frames)
    }

    #[inline(always)]
    fn handle_extended(&mut self, opened: &Opened<'_>) -> Result<Summary, TransportError> {
        let (Plaintext { placed, frames }, header) =
            (opened.plaintext, (opened.header.first, opened.number));
        self.state.hook.begin_extended_packet();
        let packet = opened.observed(self.state.paths[self.path].id);
        let handler = self.handler(opened.kind, Summary::default());
        let summary = match opened.version.is_reversed() {
            true => handler.handle_extended::<Backward<'_>>(header, placed, frames),
            false => handler.handle_extended::<Forward<'_>>(header, placed, frames),
        };
        if self.state.hook.is_set() && packet.needs_extension() {
            self.state.hook.emit_packet(self.now, false, || packet);
        }
        summary
    }

    #[inline(always)]
    fn handler(&mut self, kind: PacketKind, summary: Summary) -> FrameHandler<'_> {
        let Self { now, path, space, route, datagram_size, .. } = *self;
        let state = &mut *self.state;
        FrameHandler { state, now, kind, path, space, route, datagram_size, summary }
    }
}
