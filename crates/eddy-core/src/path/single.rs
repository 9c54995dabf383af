//! A path: its addresses, its recovery, and its life among other paths.
//!
//! A path outlives a change of addresses, and its packet numbers go on.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use super::addresses::{Addresses, Answer, Expiry};
use super::pinned_data::PinnedData;
use super::validation::{AmplificationLimit, Challenge};
use crate::config::TransportConfig;
use crate::multipath::{CloseReason, PathEvent, PathState};
use crate::packet::train::PlacementPredictor;
use crate::recovery::Recovery;
use crate::rtt::Rtt;
use crate::stats::PathStats;
use crate::types::{ConnectionId, MIN_DATAGRAM, PathId, PathStatus, Route};

pub(crate) struct Path {
    pub(crate) id: PathId,
    state: PathState,
    /// When it was last heard from or, if it is stalled, since when it has been.
    since: Instant,
    /// Whether it is stalled with data in flight that no other path has been given yet.
    needs_rescue: bool,
    /// Whether the application has given up its route, so that it stays only while it is needed.
    pub(crate) is_released: bool,
    /// Whether to send a PING on this path in particular.
    pub(crate) ping: bool,
    pub(crate) pinned_data: PinnedData,
    /// One more than the largest number of the 1-RTT packets that have come on it.
    pub(crate) received_end: u64,
    pub(crate) guess: PlacementPredictor,
    pub(crate) addresses: Addresses,
    /// The local and remote IP that `recovery` has learnt about.
    network: (IpAddr, IpAddr),
    pub(crate) recovery: Recovery,
    bytes_received: u64,
    bytes_sent: u64,
}

fn network_of(route: Route) -> (IpAddr, IpAddr) {
    (route.local.ip(), route.remote.ip())
}

/// Its life among other paths.
impl Path {
    pub(crate) fn new(
        id: PathId,
        route: Route,
        budget: AmplificationLimit,
        config: &TransportConfig,
        now: Instant,
    ) -> Self {
        Self {
            id,
            state: PathState::Open,
            since: now,
            needs_rescue: false,
            is_released: false,
            ping: false,
            pinned_data: PinnedData::default(),
            received_end: 0,
            guess: PlacementPredictor::default(),
            addresses: Addresses::new(route, budget),
            network: network_of(route),
            recovery: Recovery::new(config, now),
            bytes_received: 0,
            bytes_sent: 0,
        }
    }

    #[inline]
    pub(crate) fn state(&self) -> PathState {
        self.state
    }

    /// Whether it has been validated and not closed.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, PathState::Open | PathState::Stalled)
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.state, PathState::Closed(_))
    }

    /// It carries nothing but probes until the `challenge` is answered.
    pub(crate) fn begin_opening(&mut self, challenge: Challenge) {
        self.state = PathState::Opening;
        self.addresses.set_challenge(challenge);
    }

    /// It sends nothing more.
    pub(crate) fn close(&mut self, reason: CloseReason) {
        (self.state, self.ping, self.needs_rescue) = (PathState::Closed(reason), false, false);
        self.addresses.fall_silent();
    }

    /// An overdue acknowledgement stalls a path that `has_others`, and the next one revives it.
    pub(crate) fn check_progress(&mut self, has_others: bool, now: Instant) -> Option<PathEvent> {
        let (state, event) = match (self.state, self.recovery.is_overdue(now)) {
            (PathState::Open, true) if has_others => {
                (PathState::Stalled, PathEvent::Stalled(self.id))
            }
            (PathState::Stalled, false) => (PathState::Open, PathEvent::Recovered(self.id)),
            _ => return None,
        };
        (self.state, self.since, self.needs_rescue) = (state, now, state == PathState::Stalled);
        Some(event)
    }

    /// Time in which no path has worked does not count against a stalled one.
    pub(crate) fn excuse(&mut self, now: Instant) {
        self.since = now;
    }

    pub(crate) fn take_rescue(&mut self) -> bool {
        std::mem::take(&mut self.needs_rescue)
    }

    /// The scheduler gives data to a stalled path if there is no other.
    pub(crate) fn on_chosen(&mut self) {
        self.needs_rescue = self.state == PathState::Stalled;
    }

    /// Authentic packets have arrived on it.
    pub(crate) fn on_packet_received(&mut self, received_end: u64, now: Instant) {
        self.received_end = received_end;
        if self.state != PathState::Stalled {
            self.since = now;
        }
    }

    pub(crate) fn last_heard(&self) -> Instant {
        self.since
    }

    pub(crate) fn stalled_since(&self) -> Option<Instant> {
        (self.state == PathState::Stalled).then_some(self.since)
    }

    /// Since when it has been open with nothing under way.
    pub(crate) fn quiet_since(&self) -> Option<Instant> {
        let settled = self.recovery.settled_since();
        settled.filter(|_| self.state == PathState::Open && !self.ping).map(|at| at.max(self.since))
    }

    /// How many bytes its window, its pacer and its budget let it send now.
    pub(crate) fn room(&mut self, now: Instant) -> u64 {
        let (budget, recovery) = (self.budget(), &mut self.recovery);
        let bytes = recovery.allowance(now).saturating_mul(recovery.mtu());
        if budget < MIN_DATAGRAM { 0 } else { bytes.min(budget) as u64 }
    }
}

/// Its addresses.
impl Path {
    pub(crate) fn route(&self) -> Route {
        self.addresses.route
    }

    /// How many bytes the amplification limit allows.
    pub(crate) fn budget(&self) -> usize {
        self.addresses.budget.available()
    }

    pub(crate) fn on_received(&mut self, bytes: usize, local: SocketAddr) {
        self.bytes_received += bytes as u64;
        self.addresses.seen_local = local;
        self.addresses.budget.on_received(bytes);
    }

    pub(crate) fn on_sent(&mut self, bytes: usize) {
        self.bytes_sent += bytes as u64;
        self.addresses.budget.on_sent(bytes);
    }

    /// Whether what recovery has learnt is about another network (RFC 9000 §9.4). True once.
    ///
    /// A new port alone is a NAT's doing, and an address that is not validated may be forged.
    pub(crate) fn take_network_change(&mut self) -> bool {
        let network = network_of(self.addresses.route);
        self.addresses.budget == AmplificationLimit::Unlimited
            && std::mem::replace(&mut self.network, network) != network
    }

    /// See [`Addresses::challenge_on_leaving`].
    pub(crate) fn challenge_on_leaving(&mut self, data: [u8; 8], id: ConnectionId) {
        if !self.is_closed() {
            self.addresses.challenge_on_leaving(data, id);
        }
    }

    /// See [`Addresses::on_challenge`].
    pub(crate) fn on_challenge(&mut self, data: [u8; 8], route: Route, received: usize) {
        if !self.is_closed() {
            self.addresses.on_challenge(data, route, received);
        }
    }

    pub(crate) fn on_response(&mut self, data: [u8; 8], now: Instant) -> Answer {
        match self.addresses.on_response(data, now) {
            Answer::Validated(round_trip) if self.state == PathState::Opening => {
                // RFC 9002 §6.2.2: good enough to begin with, but not a sample.
                self.recovery.rtt = round_trip.map_or(self.recovery.rtt, Rtt::new);
                self.state = PathState::Open;
                Answer::Opened
            }
            answer => answer,
        }
    }

    pub(crate) fn on_timeout(&mut self, now: Instant) -> Option<Expiry> {
        self.addresses.on_timeout(self.state == PathState::Opening, now)
    }

    pub(crate) fn stats(&self, [status, peer_status]: [PathStatus; 2]) -> PathStats {
        let recovery = &self.recovery;
        PathStats {
            id: self.id,
            state: self.state,
            status,
            peer_status,
            local: self.addresses.seen_local,
            remote: self.addresses.route.remote,
            bytes_received: self.bytes_received,
            bytes_sent: self.bytes_sent,
            migrations: self.addresses.migrations,
            rtt: recovery.rtt.smoothed(),
            min_rtt: recovery.rtt.min(),
            window: recovery.send_gate.window(),
            congestion_state: recovery.send_gate.congestion_state(),
            in_flight: recovery.send_gate.in_flight(),
            mtu: recovery.mtu() as u16,
            ecn: recovery.has_ecn(),
            packets: recovery.counts,
        }
    }
}
