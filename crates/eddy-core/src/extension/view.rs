//! What an extension can read and change.

use std::fmt;
use std::time::{Duration, Instant};

use super::host::{Host, RecoveryState, SpaceState};
use super::outgoing::Rejected;
use crate::error::ConnectionError;
use crate::rtt::RttPart;
use crate::stats::ZeroRtt;
use crate::types::{ConnectionHandle, ConnectionId, PacketKind, PathId, Route, Side};
use crate::version::Version;

/// A connection, and one of its paths: that of the packet at hand, or else the primary one.
pub struct View<'a> {
    pub(super) host: &'a mut (dyn Host + 'static),
    pub(super) path: usize,
    pub(super) now: Instant,
    pub(super) starting: bool,
    pub(super) occasions: u64,
}

/// The connection.
impl View<'_> {
    /// The time.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Which end this is.
    pub fn side(&self) -> Side {
        self.host.side()
    }

    /// The name of the connection at its endpoint.
    pub fn handle(&self) -> ConnectionHandle {
        self.host.facts().handle
    }

    /// The version in use.
    pub fn version(&self) -> Version {
        self.host.version()
    }

    /// Whether the handshake has been completed.
    pub fn is_connected(&self) -> bool {
        self.host.facts().is_connected
    }

    /// What has become of early data.
    pub fn zero_rtt(&self) -> ZeroRtt {
        self.host.facts().zero_rtt
    }

    /// The kind of packet in which TLS writes next.
    pub fn handshake_level(&self) -> PacketKind {
        self.host.facts().handshake_level
    }

    /// What a client puts in its Initial packets, or what a server has given for next time.
    pub fn token(&self) -> &[u8] {
        self.host.facts().token
    }

    /// Why the connection has ended, if it has.
    pub fn error(&self) -> Option<&ConnectionError> {
        self.host.facts().error
    }

    /// The `ack_delay_exponent` of one end.
    pub fn ack_delay_exponent(&self, side: Side) -> u64 {
        let facts = self.host.facts();
        if side == self.side() {
            facts.our_ack_delay_exponent
        } else {
            facts.peer_ack_delay_exponent
        }
    }

    /// The largest UDP payload that both ends allow.
    pub fn max_udp_payload(&self) -> usize {
        self.host.facts().max_udp_payload
    }

    /// The paths that are not closed.
    pub fn routes(&self) -> impl Iterator<Item = (PathId, Route)> {
        let paths = 0..self.host.facts().path_count;
        paths.filter_map(|path| Some((self.host.path_id(path), self.host.route(path)?)))
    }

    /// Adds a transport parameter, given as its ID, length and value.
    ///
    /// # Errors
    ///
    /// Outside [`Extension::start`](super::Extension::start), if a peer would refuse the parameter,
    /// or if all parameters together would exceed 4096 bytes.
    pub fn add_parameter(&mut self, encoded: &[u8]) -> Result<(), Rejected> {
        match self.starting && self.host.add_parameter(encoded) {
            true => Ok(()),
            false => Err(Rejected("a malformed, repeated or late transport parameter")),
        }
    }

    /// Has one 1-RTT packet offered to an extension that is interested in sending, even if the
    /// connection has nothing to send.
    pub fn want_packet(&mut self) {
        self.host.want_packet();
    }

    /// A count to ration work by: the packets that the extension has seen leave or arrive, and the
    /// polls for a packet that its own timer did not cause.
    pub fn occasions(&self) -> u64 {
        self.occasions
    }
}

/// Streams.
impl View<'_> {
    /// How much is left of [`send_limit`](Self::send_limit).
    pub fn send_credit(&self) -> u64 {
        self.host.facts().send_credit
    }

    /// The peer's flow-control limit for the connection.
    pub fn send_limit(&self) -> u64 {
        self.host.facts().send_limit
    }

    /// Replaces that limit. It does not go below what has been written.
    pub fn set_send_limit(&mut self, limit: u64) {
        self.host.set_send_limit(limit);
    }

    /// Whether stream data waits to be sent.
    pub fn has_stream_data(&self) -> bool {
        self.host.facts().has_stream_data
    }

    /// Whether some stream has used up its own limit.
    pub fn has_blocked_streams(&self) -> bool {
        self.host.has_blocked_streams()
    }

    /// The stream bytes that have arrived.
    pub fn stream_bytes_received(&self) -> u64 {
        self.host.facts().stream_bytes_received
    }
}

/// The path.
impl View<'_> {
    /// Its ID.
    pub fn path(&self) -> PathId {
        self.host.path_id(self.path)
    }

    /// The connection IDs that lead to one end on it, with their sequence numbers.
    pub fn connection_ids(&self, side: Side) -> Vec<(u64, ConnectionId)> {
        self.host.connection_ids(self.path, side)
    }

    /// What may be sent until its address is validated. `None` once it is.
    pub fn amplification_budget(&self) -> Option<usize> {
        self.host.amplification_budget(self.path)
    }

    /// The space of packets of this kind. `None` once it has been freed.
    pub fn space(&self, kind: PacketKind) -> Option<SpaceState> {
        self.host.space(self.path, kind)
    }

    /// Its loss recovery, with the variables of the space of packets of this kind.
    pub fn recovery(&self, kind: PacketKind) -> RecoveryState {
        self.host.recovery(self.path, kind)
    }

    /// Sets its congestion window. Returns false if the controller does not allow that.
    pub fn set_window(&mut self, bytes: u64) -> bool {
        self.host.controller(self.path).set_window(bytes.min(1 << 40))
    }

    /// Sets its slow-start threshold. Returns false if the controller has none.
    pub fn set_threshold(&mut self, bytes: u64) -> bool {
        self.host.controller(self.path).set_threshold(bytes)
    }

    /// Sets a part of its round-trip estimate, to between a microsecond and a minute.
    pub fn set_rtt(&mut self, part: RttPart, time: Duration) {
        let time = time.clamp(Duration::from_micros(1), Duration::from_secs(60));
        self.host.rtt(self.path).set(part, time);
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("View").field(&self.handle()).field(&self.path()).finish()
    }
}
