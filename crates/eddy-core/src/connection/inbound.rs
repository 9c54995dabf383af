//! Takes in one batch of datagrams: finds the packets, opens them, and has their frames handled.
//!
//! What does not change between packets is done once for the batch.

use std::time::Instant;

use super::frames::{FrameHandler, Summary};
use super::state::State;
use super::{migration, setup};
use crate::crypto::keyring::Generation;
use crate::crypto::keys::{BadTag, PacketId, PacketKey};
use crate::error::{ConnectionError, ErrorCode, TransportError};
use crate::handshake::Stage;
use crate::ids::RemoteIds;
use crate::io::Batch;
use crate::observe::{Observation, Packet};
use crate::packet::numbering::{self, Unmasked};
use crate::packet::open::{Plaintext, Sealed, is_authentic_initial};
use crate::stream::Streams;
use crate::types::{ConnectionId, Ecn, Epoch, MIN_DATAGRAM, PacketKind, ResetToken, Route, Side};
use crate::version::Version;
use crate::wire::cursor::{Backward, Forward};
use crate::wire::header::{self, Invariant, KEY_PHASE, LongHeader};

/// How many bytes of packets are kept until their keys come: a first window of them.
const MAX_EARLY_BYTES: usize = 16 << 10;
const MAX_EARLY_PACKETS: usize = 16;
/// RFC 9000 §10.3.
const MIN_STATELESS_RESET: usize = 21;

/// Why a packet was not processed.
enum Refusal {
    Drop(&'static str),
    /// Its keys may still come.
    TooEarly,
    Fault(TransportError),
}

impl From<TransportError> for Refusal {
    fn from(error: TransportError) -> Self {
        Self::Fault(error)
    }
}

const TOO_SHORT: Refusal = Refusal::Drop("too short");
const FORGED: Refusal = Refusal::Drop("not authentic");

/// An authentic packet.
struct Opened<'a> {
    kind: PacketKind,
    version: Version,
    header: Unmasked,
    number: u64,
    size: usize,
    plaintext: Plaintext<'a>,
}

impl Opened<'_> {
    fn observed(&self) -> Packet<'_> {
        let Self { kind, number, size, plaintext: Plaintext { placed, frames }, .. } = *self;
        Packet { kind, number, size, reversed: self.version.is_reversed(), frames, tail: placed }
    }
}

pub(super) struct Inbound<'a> {
    state: &'a mut State,
    now: Instant,
    route: Route,
    ecn: Option<Ecn>,
    datagram_size: usize,
    /// Whether the batch came over the path's present route.
    on_path: bool,
    any_authentic: bool,
    new_keys: bool,
}

impl<'a> Inbound<'a> {
    /// Returns whether any packet was authentic.
    pub(super) fn receive(state: &'a mut State, batch: Batch<'_>, now: Instant) -> bool {
        let (route, current) = (batch.route, state.path.route());
        // A client answers from its own side of the route, wherever the packet reached it.
        let (route, acceptable) = match state.side() {
            Side::Client => (
                Route { remote: route.remote, ..current },
                state.path.knows_server_at(route.remote),
            ),
            Side::Server => (route, route == current || migration::server_accepts(state, route)),
        };
        if !acceptable || !state.lifecycle.is_listening() {
            return false;
        }
        let on_path = route == current;
        if on_path {
            state.path.on_received(batch.data.len(), batch.route.local);
        }
        let (ecn, any_authentic, new_keys) = (batch.ecn, false, false);
        let mut inbound =
            Self { state, now, route, ecn, datagram_size: 0, on_path, any_authentic, new_keys };
        for datagram in batch.data.chunks_mut(batch.segment_size.max(1)) {
            inbound.datagram_size = datagram.len();
            inbound.datagram(datagram);
            if inbound.new_keys {
                inbound.replay_early_packets();
            }
        }
        if inbound.any_authentic {
            inbound.state.lifecycle.on_received(now);
            inbound.state.sources.streams.on_batch(now);
        }
        inbound.any_authentic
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
    fn refuse(&mut self, refusal: Refusal, packet: &[u8], datagram_end: Option<ResetToken>) {
        let state = &mut *self.state;
        let held: usize = state.early_packets.iter().map(|(packet, _)| packet.len()).sum();
        let has_room =
            held + packet.len() <= MAX_EARLY_BYTES && state.early_packets.len() < MAX_EARLY_PACKETS;
        let reason = match refusal {
            Refusal::Fault(error) => return state.fail(error, self.now),
            // quiceh pads its datagrams with zeros after the last packet.
            Refusal::TooEarly if packet.iter().all(|&byte| byte == 0) => return,
            Refusal::TooEarly if has_room && state.stage() == Stage::Running => {
                return state.early_packets.push((packet.to_vec(), self.ecn));
            }
            Refusal::TooEarly => "no keys",
            Refusal::Drop(reason) => reason,
        };
        tracing::trace!(connection = %state.sources.handshake.ids.local, reason, "dropped a packet");
        state.hook.emit(self.now, || Observation::PacketDropped { size: packet.len(), reason });
        if datagram_end.is_some_and(|end| state.sources.remote_ids.is_stateless_reset(&end)) {
            state.close(ConnectionError::Reset, None, self.now);
            state.lifecycle.drain();
        }
    }

    #[cold]
    fn replay_early_packets(&mut self) {
        let ecn = self.ecn;
        while std::mem::take(&mut self.new_keys) {
            for (mut packet, ecn) in std::mem::take(&mut self.state.early_packets) {
                self.ecn = ecn;
                self.datagram(&mut packet);
            }
        }
        self.ecn = ecn;
    }

    #[inline]
    fn short_packet(&mut self, packet: &mut [u8]) -> Result<(), Refusal> {
        let State { keyring, sources, hook, .. } = &mut *self.state;
        // RFC 9001 §5.7: a server has these keys before it may use them.
        let keys = keyring.one_rtt.as_mut().filter(|_| sources.handshake.stage > Stage::Running);
        let keys = keys.ok_or(Refusal::TooEarly)?;
        let (kind, version, size) = (PacketKind::OneRtt, sources.handshake.version(), packet.len());
        let number_offset = 1 + ConnectionId::LOCAL_LEN;
        let header = numbering::unmask(
            keys.header_reader(),
            packet,
            number_offset,
            version.extends_header(kind),
        );
        let header = header.ok_or(TOO_SHORT)?;
        let space = &sources.spaces[Epoch::Data];
        let id = space.packet_id(header.number.expand(space.received.expected()));
        let (generation, key) = keys.reader(header.first & KEY_PHASE != 0, id.number);
        let Ok(plaintext) = open(packet, &header, id, key, &mut sources.streams) else {
            keys.on_forgery()?;
            return Err(FORGED);
        };
        keys.on_opened(generation, id.number);
        if generation == Generation::Next {
            hook.emit(self.now, || Observation::KeysUpdated(keys.updates()));
        }
        // RFC 9001 §4.9.3
        if !self.any_authentic {
            keyring.set_zero_rtt(None);
        }
        self.process(Opened { kind, version, header, number: id.number, size, plaintext })
    }

    #[inline(never)]
    fn long_packet(&mut self, packet: &mut [u8]) -> Result<(), Refusal> {
        let Ok(long) = LongHeader::decode(packet) else {
            let list = Invariant::decode(packet).ok().filter(Invariant::is_version_negotiation);
            setup::on_version_negotiation(
                self.state,
                &list.ok_or(Refusal::Drop("malformed"))?,
                self.now,
            );
            return Ok(());
        };
        let Some(kind) = long.kind else {
            setup::on_retry(self.state, &long, packet, self.now);
            return Ok(());
        };
        self.screen(&long, kind, packet)?;
        let LongHeader { version, source, number_offset, .. } = long;

        let State { keyring, sources, .. } = &mut *self.state;
        let too_late = kind == PacketKind::Initial || sources.handshake.stage > Stage::Running;
        let no_keys = if too_late { Refusal::Drop("keys discarded") } else { Refusal::TooEarly };
        let (keys, size) = (keyring.long_reader(kind, version).ok_or(no_keys)?, packet.len());
        let header =
            numbering::unmask(&keys.header, packet, number_offset, version.extends_header(kind));
        let header = header.ok_or(TOO_SHORT)?;
        let space = &sources.spaces[kind.epoch()];
        let id = space.packet_id(header.number.expand(space.received.expected()));
        let plaintext = open(packet, &header, id, &keys.packet, &mut sources.streams)
            .map_err(|BadTag| FORGED)?;

        // RFC 9000 §7.2
        if sources.handshake.ids.remote.is_none() {
            (sources.handshake.ids.remote, sources.remote_ids) =
                (Some(source), RemoteIds::new(source));
        }
        // RFC 9000 §8.1, RFC 9001 §4.9.1
        if kind == PacketKind::Handshake && self.state.side() == Side::Server {
            self.state.path.validate();
            self.state.discard(Epoch::Initial, self.now);
        }
        self.process(Opened { kind, version, header, number: id.number, size, plaintext })
    }

    /// Refuses a long-header packet that does not belong, and follows a switch of version.
    fn screen(
        &mut self,
        long: &LongHeader<'_>,
        kind: PacketKind,
        packet: &[u8],
    ) -> Result<(), Refusal> {
        let (side, handshake) = (self.state.side(), &mut self.state.sources.handshake);
        if !self.on_path || handshake.ids.remote.is_some_and(|remote| remote != long.source) {
            return Err(Refusal::Drop("from another source"));
        }
        match (kind, side) {
            (PacketKind::ZeroRtt, Side::Client) => Err(Refusal::Drop("early data from a server")),
            // RFC 9000 §14.1 and §17.2.2
            (PacketKind::Initial, Side::Server) if self.datagram_size < MIN_DATAGRAM => {
                Err(TOO_SHORT)
            }
            (PacketKind::Initial, Side::Client) if !long.token.is_empty() => {
                Err(Refusal::Drop("a token from a server"))
            }
            _ if long.version == handshake.version_of(kind) => Ok(()),
            (PacketKind::Initial, _) if long.version == handshake.versions.first => Ok(()),
            (_, _) if !handshake.may_switch_to(long.version) => {
                Err(Refusal::Drop("another version"))
            }
            (PacketKind::Initial, _)
                if is_authentic_initial(
                    long,
                    packet,
                    &handshake.ids.initial_key_id(),
                    Side::Server,
                ) =>
            {
                handshake.switch_to(long.version, &mut self.state.keyring);
                Ok(())
            }
            (PacketKind::Initial, _) => Err(FORGED),
            _ => Err(Refusal::TooEarly),
        }
    }

    #[inline(always)]
    fn process(&mut self, opened: Opened<'_>) -> Result<(), Refusal> {
        let (epoch, number) = (opened.kind.epoch(), opened.number);
        let received = &self.state.sources.spaces[epoch].received;
        let is_newest = number >= received.expected();
        if !is_newest && received.is_duplicate(number) {
            return Err(Refusal::Drop("duplicate"));
        }
        self.any_authentic = true;
        self.state.hook.emit(self.now, || Observation::PacketReceived(opened.observed()));
        let summary = self.handle_frames(&opened)?;
        self.new_keys |= summary.new_keys;
        // What comes after the close is not acted on, so the close must not acknowledge it.
        if !self.state.lifecycle.is_open() {
            return Ok(());
        }
        let received = &mut self.state.sources.spaces[epoch].received;
        received.insert(number, summary.ack_eliciting, self.ecn, self.now);
        if !self.on_path && is_newest && summary.non_probing && self.state.side() == Side::Server {
            migration::follow_client(self.state, self.route, self.datagram_size, self.now);
            self.on_path = self.route == self.state.path.route();
        }
        Ok(())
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
        let mut summary = Summary::default();
        // First, before another frame can move the stream's memory.
        if let Some(span) = placed.filter(|_| self.state.lifecycle.is_open()) {
            self.state.sources.streams.on_data(span, None, kind == PacketKind::ZeroRtt)?;
            (summary.ack_eliciting, summary.non_probing) = (true, true);
        }
        if frames.is_empty() {
            return Ok(summary);
        }
        let Self { now, route, datagram_size, .. } = *self;
        let handler = FrameHandler { state: self.state, now, kind, route, datagram_size, summary };
        match opened.version.is_reversed() {
            true => handler.handle_all::<Backward<'_>>(frames),
            false => handler.handle_all::<Forward<'_>>(frames),
        }
    }
}

/// Decrypts a packet to the place that its header names if that is usable, and otherwise in place.
#[inline(always)]
fn open<'p>(
    packet: &'p mut [u8],
    header: &Unmasked,
    id: PacketId,
    key: &PacketKey,
    streams: &mut Streams,
) -> Result<Plaintext<'p>, BadTag> {
    let (associated, payload) = packet.split_at_mut(header.header_len);
    let sealed = Sealed { id, header: associated, payload };
    if let Some((stream, offset)) = header.hint
        && let Some(place) = streams.destination(stream, offset, sealed.plaintext_len())
    {
        return sealed.open_at(key, place.landing, (stream, place.offset), place.copied);
    }
    sealed.open(key)
}
