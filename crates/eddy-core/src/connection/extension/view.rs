//! What an extension can read and change.

use std::fmt;
use std::time::{Duration, Instant};

use super::{RecoveryState, Rejected};
use crate::connection::state::State;
use crate::error::ConnectionError;
use crate::handshake::Stage;
use crate::recovery::Recovery;
use crate::registry::ConnectionHandle;
use crate::rtt::Rtt;
use crate::stats::ZeroRtt;
use crate::types::{ConnectionId, Epoch, PacketKind, PathId, Route, Side};
use crate::version::Version;

/// A connection, and one of its paths: that of the packet at hand, or else the primary one.
pub struct View<'a> {
    pub(super) state: &'a mut State,
    pub(super) path: usize,
    pub(super) now: Instant,
    pub(super) starting: bool,
    pub(super) occasions: u64,
}

/// A packet number space of the view's path.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SpaceState {
    /// The number of the next packet to be sent.
    pub next_number: u64,
    /// The largest number that the peer has acknowledged.
    pub largest_acked: Option<u64>,
    /// The largest number that has arrived.
    pub largest_received: Option<u64>,
    /// Whether some ack-eliciting packet has not been acknowledged.
    pub owes_ack: bool,
    /// Whether that is worth a packet of its own.
    pub is_ack_due: bool,
    /// Whether there are keys to send with.
    pub has_keys: bool,
    /// Whether frames wait to be sent.
    pub has_frames: bool,
}

/// The connection.
impl View<'_> {
    /// The time.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Which end this is.
    pub fn side(&self) -> Side {
        self.state.side()
    }

    /// The name of the connection at its endpoint.
    pub fn handle(&self) -> ConnectionHandle {
        self.state.membership.handle
    }

    /// The version in use.
    pub fn version(&self) -> Version {
        self.state.sources.handshake.version()
    }

    /// Whether the handshake has been completed.
    pub fn is_connected(&self) -> bool {
        self.state.stage() > Stage::Running
    }

    /// What has become of early data.
    pub fn zero_rtt(&self) -> ZeroRtt {
        self.state.sources.handshake.zero_rtt
    }

    /// The kind of packet in which TLS writes next.
    pub fn handshake_level(&self) -> PacketKind {
        match self.state.sources.handshake.write_epoch() {
            Epoch::Initial => PacketKind::Initial,
            Epoch::Handshake => PacketKind::Handshake,
            Epoch::Data => PacketKind::OneRtt,
        }
    }

    /// What a client puts in its Initial packets, or what a server has given for next time.
    pub fn token(&self) -> &[u8] {
        &self.state.sources.handshake.token
    }

    /// Why the connection has ended, if it has.
    pub fn error(&self) -> Option<&ConnectionError> {
        self.state.lifecycle.error()
    }

    /// The `ack_delay_exponent` of one end.
    pub fn ack_delay_exponent(&self, side: Side) -> u64 {
        let ours = crate::space::received::ACK_DELAY_EXPONENT.into();
        if side == self.side() { ours } else { self.state.peer.limits.ack_delay_exponent }
    }

    /// The largest UDP payload that both ends allow.
    pub fn max_udp_payload(&self) -> usize {
        let peers = self.state.peer.limits.max_udp_payload_size.try_into().unwrap_or(usize::MAX);
        self.state.config.max_datagram().min(peers)
    }

    /// The paths that are not closed.
    pub fn routes(&self) -> impl Iterator<Item = (PathId, Route)> {
        self.state.paths.iter().filter(|path| !path.is_closed()).map(|path| (path.id, path.route()))
    }

    /// Adds a transport parameter, given as its ID, length and value.
    pub fn add_parameter(&mut self, encoded: &[u8]) -> Result<(), Rejected> {
        match self.starting && self.state.sources.handshake.add_parameter(encoded) {
            true => Ok(()),
            false => Err(Rejected("a malformed, repeated or late transport parameter")),
        }
    }

    /// Has one 1-RTT packet offered to an extension that is interested in sending, even if the
    /// connection has nothing to send.
    pub fn want_packet(&mut self) {
        self.state.sources.extension_waits = true;
    }

    /// A count to ration work by: the packets that the extension has seen leave or arrive, and the
    /// polls for a packet that its own timer did not cause.
    pub fn occasions(&self) -> u64 {
        self.occasions
    }
}

/// Streams.
impl View<'_> {
    /// The peer's flow-control limit for the connection, and how much of it is left.
    pub fn send_credit(&self) -> (u64, u64) {
        self.state.sources.streams.send_credit()
    }

    /// Replaces that limit. It does not go below what has been written.
    pub fn set_send_limit(&mut self, limit: u64) {
        self.state.sources.streams.set_send_limit(limit);
    }

    /// Whether stream data waits to be sent.
    pub fn has_stream_data(&self) -> bool {
        self.state.sources.streams.has_data()
    }

    /// Whether some stream has used up its own limit.
    pub fn has_blocked_streams(&self) -> bool {
        self.state.sources.streams.has_blocked()
    }

    /// The stream bytes that have arrived.
    pub fn stream_bytes_received(&self) -> u64 {
        self.state.sources.streams.stats().stream_bytes_received
    }
}

/// The path.
impl View<'_> {
    /// Its ID.
    pub fn path(&self) -> PathId {
        self.state.paths[self.path].id
    }

    /// The connection IDs that lead to one end on it, with their sequence numbers.
    pub fn connection_ids(&self, side: Side) -> Vec<(u64, ConnectionId)> {
        self.state.sources.slots.ids(self.path(), side == self.side())
    }

    /// What may be sent until its address is validated. `None` once it is.
    pub fn amplification_budget(&self) -> Option<usize> {
        Some(self.state.paths[self.path].budget()).filter(|&budget| budget < usize::MAX)
    }

    /// The space of packets of this kind.
    pub fn space(&self, kind: PacketKind) -> Option<SpaceState> {
        let (sources, sendable) = (&self.state.sources, self.state.sendable(kind.epoch()));
        let space = &sources.spaces[sources.spaces.index_in(kind.epoch(), self.path())?];
        Some(SpaceState {
            next_number: space.upcoming().0.number,
            largest_acked: space.largest_acked(),
            largest_received: space.received.expected().checked_sub(1),
            owes_ack: sendable.is_some() && space.received.is_owed(),
            is_ack_due: sendable.is_some() && space.received.is_ack_due(),
            has_keys: sendable.is_some(),
            has_frames: sendable.is_some_and(|kind| sources.has_frames(kind)),
        })
    }

    /// Its loss recovery, with the variables of the space of packets of this kind.
    pub fn recovery(&self, kind: PacketKind) -> RecoveryState {
        let path = &self.state.paths[self.path];
        path.recovery.inspect(kind.epoch(), self.state.probe_rules(path))
    }

    fn recovery_mut(&mut self) -> &mut Recovery {
        &mut self.state.paths[self.path].recovery
    }

    /// Sets its congestion window. Returns false if the controller does not allow that.
    pub fn set_window(&mut self, bytes: u64) -> bool {
        self.recovery_mut().throttle.controller().set_window(bytes.min(1 << 40))
    }

    /// Sets its slow-start threshold. Returns false if the controller has none.
    pub fn set_threshold(&mut self, bytes: u64) -> bool {
        self.recovery_mut().throttle.controller().set_threshold(bytes)
    }

    /// Changes its round-trip estimate. `change` gets the latest sample, the smoothed time, the
    /// variation and the minimum, which are then kept between a microsecond and a minute.
    pub fn set_rtt(&mut self, change: impl FnOnce([&mut Duration; 4])) {
        let rtt: &mut Rtt = &mut self.recovery_mut().rtt;
        change(rtt.parts_mut());
        for part in rtt.parts_mut() {
            *part = (*part).clamp(Duration::from_micros(1), Duration::from_secs(60));
        }
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("View").field(&self.handle()).field(&self.path()).finish()
    }
}
