//! Makes one burst: decides how many datagrams may go, and which packets share each.

use std::time::Instant;

use super::frame_sources::{Context, FrameScope};
use super::packer::{Contents, Packer, Padding};
use super::state::State;
use crate::config::MAX_DATAGRAM;
use crate::error::ErrorCode;
use crate::handshake::Stage;
use crate::io::Transmit;
use crate::observe::Observation;
use crate::packet::builder::PacketBuilder;
use crate::path::{Path, Probe};
use crate::types::{Ecn, Epoch, MIN_DATAGRAM, PacketKind, Route, Side};

/// The next burst, on whichever path has one.
pub(super) fn transmit(
    state: &mut State,
    buf: &mut [u8],
    max_datagrams: usize,
    now: Instant,
) -> Option<Transmit> {
    if buf.len() < MIN_DATAGRAM {
        return None;
    }
    maybe_update_keys(state, now);
    if !state.lifecycle.is_open() {
        let index = state.paths.last_heard();
        return Outbound::send(state, index, FrameScope::Connection, now, |outbound| {
            outbound.close_frame(buf)
        });
    }
    for index in 0..state.paths.len() {
        if let Some(probe) = state.paths[index].addresses.next_probe(now) {
            return Outbound::send(state, index, FrameScope::PathOnly, now, |it| {
                it.path_probe(probe, buf)
            });
        }
    }
    let mut burst = |state: &mut State, index, scope| {
        Outbound::send(state, index, scope, now, |it| it.burst(buf, max_datagrams.max(1)))
    };
    if let Some(index) = state.paths.only_open() {
        state.paths[index].on_chosen();
        return burst(state, index, FrameScope::Connection);
    }
    // What only one path can send goes first, or a path that is always ready would starve it.
    let (first, count) = (state.extension.as_ref().map_or(0, |link| link.turn), state.paths.len());
    for index in (0..count).map(|offset| (first % count + offset) % count) {
        if state.paths[index].is_open()
            && let Some(transmit) = burst(state, index, FrameScope::PathOnly)
        {
            return Some(transmit);
        }
    }
    let chosen = choose_path(state, now)?;
    burst(state, chosen, FrameScope::Connection)
}

/// Which of several paths takes the connection's frames. If none does, the controllers of those
/// that could have sent are told that their window is not the limit.
fn choose_path(state: &mut State, now: Instant) -> Option<usize> {
    let has_frames = state.has_frames(PacketKind::OneRtt);
    let State { scheduler, paths, path_ids, streams, .. } = state;
    if let Some(chosen) = scheduler.as_mut()?.choose(paths, path_ids, streams, has_frames, now) {
        return Some(chosen);
    }
    for index in 0..state.paths.len() {
        let is_busy = (has_frames && state.scheduler.as_ref()?.was_full(index))
            || state.has_eliciting(&state.paths[index], PacketKind::OneRtt, FrameScope::PathOnly);
        let recovery = &mut state.paths[index].recovery;
        if !is_busy && recovery.mtu_probe_due(now).is_none() {
            recovery.send_gate.on_idle(now);
        }
    }
    None
}

/// A burst on one path.
struct Outbound<'a> {
    packer: Packer<'a>,
    /// The ack-eliciting bytes of this burst.
    in_flight: u64,
}

impl<'a> Outbound<'a> {
    #[inline]
    fn send(
        state: &'a mut State,
        index: usize,
        scope: FrameScope,
        now: Instant,
        write: impl FnOnce(&mut Self) -> Option<Transmit>,
    ) -> Option<Transmit> {
        let mut outbound = Self { packer: Packer::new(state, index, scope, now)?, in_flight: 0 };
        let transmit = write(&mut outbound)?;
        let state = outbound.packer.state;
        let path = &mut state.paths[index];
        if transmit.route == path.route() {
            path.on_sent(transmit.len);
        }
        if outbound.in_flight > 0 {
            path.recovery.send_gate.on_burst_sent(outbound.in_flight, now);
            state.lifecycle.on_eliciting_sent(now);
        }
        // RFC 9001 §4.9.1
        if state.stage() != Stage::Confirmed
            && state.side() == Side::Client
            && state.spaces.of_handshake(Epoch::Handshake).is_some_and(|it| it.has_sent())
        {
            state.discard(Epoch::Initial, now);
        }
        Some(transmit)
    }

    fn state(&self) -> &State {
        self.packer.state
    }

    fn path(&self) -> &Path {
        &self.packer.state.paths[self.packer.context.path]
    }

    fn path_mut(&mut self) -> &mut Path {
        &mut self.packer.state.paths[self.packer.context.path]
    }

    fn describe(&self, route: Route, len: usize, segment_size: usize) -> Option<Transmit> {
        let ecn = self.packer.ecn_marked.then_some(Ecn::Ect0);
        (len > 0).then_some(Transmit { route, ecn, len, segment_size: segment_size.min(len) })
    }

    fn close_frame(&mut self, buf: &mut [u8]) -> Option<Transmit> {
        let close_frame = self.packer.state.lifecycle.take_close_frame()?;
        if self.path().budget() < MIN_DATAGRAM {
            return None;
        }
        // RFC 9000 §10.2.3: in every epoch, since we cannot know which keys the peer has.
        let len = self.coalesce(Contents::CloseFrame(&close_frame), &mut buf[..MIN_DATAGRAM]);
        self.describe(self.path().route(), len, len)
    }

    fn path_probe(&mut self, probe: Probe, buf: &mut [u8]) -> Option<Transmit> {
        let (path, is_elsewhere) = (self.path().id, probe.route != self.path().route());
        let path_ids = &mut self.packer.state.path_ids;
        let lend = || path_ids.with_remote(path, |ids| ids.lend(probe.route));
        let id = probe.id.or_else(|| is_elsewhere.then(lend)?);
        self.packer.destination = id.unwrap_or(self.packer.destination);
        let padding = if probe.padded { Padding::Always } else { Padding::Optional };
        let contents = Contents::PathProbe(probe.frame);
        let len = self.packer.pack(Epoch::Data, contents, padding, &mut buf[..MIN_DATAGRAM])?.len;
        self.describe(probe.route, len, len)
    }

    /// The epochs that may still have keys.
    fn epochs(&self) -> &'static [Epoch] {
        if self.state().stage() == Stage::Confirmed { &[Epoch::Data] } else { &Epoch::ALL }
    }

    /// Whether a packet in `epoch` would have such `contents`.
    fn has_packet(&self, epoch: Epoch, contents: Contents<'_>) -> bool {
        let (state, path) = (self.state(), self.path());
        let Some(kind) = state.sendable(epoch) else { return false };
        let ack_due = state.is_ack_due(path, kind);
        match contents {
            Contents::Anything => {
                ack_due || state.has_eliciting(path, kind, FrameScope::Connection)
            }
            Contents::AckOnly => ack_due,
            _ => kind != PacketKind::ZeroRtt,
        }
    }

    /// How many full datagrams of what size may go now. With none, acknowledgements still may.
    fn allowance(&mut self) -> (usize, usize) {
        let with_keys = || self.epochs().iter().filter_map(|&epoch| self.state().sendable(epoch));
        let probes =
            with_keys().map(|kind| self.path().recovery.probes(kind.epoch())).max().unwrap_or(0);
        // Probes are small, so that they get through a path whose MTU has fallen.
        if probes > 0 {
            return (probes.into(), MIN_DATAGRAM);
        }
        let (state, Context { scope, now, .. }) = (self.state(), self.packer.context);
        let has_frames = with_keys().any(|kind| state.has_eliciting(self.path(), kind, scope));
        // Early data may fill the window, and cannot be acknowledged before the handshake goes on.
        let handshake_starves = self.path().recovery.is_full_of_early_data()
            && with_keys().any(|kind| kind.epoch() != Epoch::Data && state.has_frames(kind));
        if handshake_starves {
            return (2, MIN_DATAGRAM);
        }
        let path = self.path_mut();
        if !has_frames && path.recovery.mtu_probe_due(now).is_none() {
            if scope == FrameScope::Connection {
                path.recovery.send_gate.on_idle(now);
            }
            // An extension may pad an acknowledgement to the path's size.
            let mtu = path.recovery.mtu();
            return (0, if self.state().extension.is_some() { mtu } else { MIN_DATAGRAM });
        }
        let recovery = &mut path.recovery;
        (recovery.allowance(now), recovery.mtu())
    }

    fn burst(&mut self, buf: &mut [u8], max_datagrams: usize) -> Option<Transmit> {
        let (route, room) =
            (self.path().route(), buf.len().min(self.path().budget()).min(MAX_DATAGRAM));
        if room < MIN_DATAGRAM {
            return None;
        }
        let (allowed, size) = self.allowance();
        let contents = if allowed > 0 { Contents::Anything } else { Contents::AckOnly };
        if allowed == 0 && !self.epochs().iter().any(|&epoch| self.has_packet(epoch, contents)) {
            return None;
        }
        let recovery = &mut self.packer.state.paths[self.packer.context.path].recovery;
        if allowed > 0
            && recovery.probes(Epoch::Data) == 0
            && let Some(size) =
                recovery.mtu_probe_due(self.packer.context.now).filter(|&size| size <= room)
        {
            let len =
                self.packet(Epoch::Data, Contents::MtuProbe, Padding::Always, &mut buf[..size]);
            return self.describe(route, len, len);
        }
        // Nothing would notice that a path has begun to drop marked acknowledgements.
        self.packer.ecn_marked = allowed > 0 && recovery.marks_ecn();
        let size = size.min(room);
        let count = allowed.clamp(1, max_datagrams).min(room / size);
        let len = self.fill(contents, &mut buf[..count * size], size);
        if (size / 2..size).contains(&len) && allowed > 1 && self.has_more_datagrams() {
            let total = len + self.fill_with_datagrams(&mut buf[len..count * len], len);
            return self.describe(route, total, len);
        }
        self.describe(route, len, size)
    }

    /// Whether unreliable datagrams wait, and may go in packets that are smaller than the MTU.
    #[inline]
    fn has_more_datagrams(&self) -> bool {
        let state = self.state();
        state.datagrams.has_frames()
            && self.packer.context.scope == FrameScope::Connection
            && state.stage() == Stage::Confirmed
            && state.extension.is_none()
            && !state.streams.needs_quiceh_compat()
    }

    /// A DATAGRAM frame cannot be cut to fill a packet, and GSO needs packets of one size. So a burst
    /// of them goes on at the `size` that its first packet happens to have.
    #[inline(never)]
    fn fill_with_datagrams(&mut self, buf: &mut [u8], size: usize) -> usize {
        let mut len = 0;
        for packet in buf.chunks_exact_mut(size) {
            let written = self.packet(Epoch::Data, Contents::Anything, Padding::Optional, packet);
            len += written;
            if written < size || !self.state().datagrams.has_frames() {
                break;
            }
        }
        len
    }

    /// Fills `buf` with datagrams of `size` bytes, as far as there is something to say.
    #[inline]
    fn fill(&mut self, contents: Contents<'_>, buf: &mut [u8], size: usize) -> usize {
        let established = self.state().stage() == Stage::Confirmed;
        let takes_trains = established && matches!(contents, Contents::Anything);
        let mut len = 0;
        while len < buf.len() {
            let train = if takes_trains { self.packer.train(&mut buf[len..], size) } else { 0 };
            if train > 0 {
                (len, self.in_flight) = (len + train, self.in_flight + train as u64);
                continue;
            }
            let datagram = &mut buf[len..len + size];
            let written = match established {
                true => self.packet(Epoch::Data, contents, Padding::Optional, datagram),
                false => self.coalesce(contents, datagram),
            };
            len += written;
            // Only the last datagram of a burst may be short.
            if written < size || self.state().extension.as_ref().is_some_and(|link| link.halted) {
                break;
            }
        }
        len
    }

    #[inline]
    fn packet(
        &mut self,
        epoch: Epoch,
        contents: Contents<'_>,
        padding: Padding,
        buf: &mut [u8],
    ) -> usize {
        let Some(packed) = self.packer.pack(epoch, contents, padding, buf) else { return 0 };
        self.in_flight += if packed.ack_eliciting { packed.len as u64 } else { 0 };
        packed.len
    }

    /// Fills a datagram with a packet of each epoch that has one (RFC 9000 §12.2).
    #[inline(never)]
    fn coalesce(&mut self, contents: Contents<'_>, datagram: &mut [u8]) -> usize {
        let ready = Epoch::ALL.map(|epoch| self.has_packet(epoch, contents));
        let (mut len, mut owes_padding) = (0, false);
        for epoch in Epoch::ALL.into_iter().filter(|&epoch| ready[epoch as usize]) {
            if datagram.len() - len < PacketBuilder::MIN_BUFFER {
                break;
            }
            let is_last = !ready[epoch as usize + 1..].contains(&true);
            // A server need not pad an Initial that only acknowledges, and its budget is tight.
            let elicits = matches!(contents, Contents::Anything) && self.initial_elicits();
            owes_padding |=
                epoch == Epoch::Initial && (self.state().side() == Side::Client || elicits);
            let padding = match (owes_padding, is_last) {
                (false, _) => Padding::Optional,
                (true, true) => Padding::Always,
                (true, false) => Padding::UnlessAnotherFits,
            };
            len += self.packet(epoch, contents, padding, &mut datagram[len..]);
            // An extension may have withheld all that the Initial was for.
            owes_padding &= len > 0;
        }
        len
    }

    fn initial_elicits(&self) -> bool {
        self.state().has_eliciting(self.path(), PacketKind::Initial, FrameScope::Connection)
    }
}

/// RFC 9001 §6.6.
fn maybe_update_keys(state: &mut State, now: Instant) {
    let (interval, confirmed) =
        (state.config.key_update_interval.unwrap_or(u64::MAX), state.stage() == Stage::Confirmed);
    let Some(keys) = state.keyring.one_rtt.as_mut().filter(|keys| keys.needs_key_update(interval))
    else {
        return;
    };
    if confirmed && keys.try_update(now, state.paths.largest_pto()) {
        state.hook.emit(now, || Observation::KeysUpdated(keys.updates()));
    } else if keys.is_exhausted() {
        state.fail(
            ErrorCode::AEAD_LIMIT_REACHED.because("the keys could not be updated in time"),
            now,
        );
    } else {
        // An end that only acknowledges must ask for the acknowledgement that allows an update.
        state.ping |= keys.take_ack_request();
    }
}
