//! A path: its addresses, whether they are proven, and how it moves (RFC 9000 §8 and §9).
//!
//! A path outlives a change of addresses, and its packet numbers go on.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use super::backlog::Backlog;
use super::validation::{Budget, Challenge};
use crate::config::TransportConfig;
use crate::multipath::{CloseReason, PathEvent, PathState};
use crate::packet::train::Guess;
use crate::recovery::Recovery;
use crate::rtt::Rtt;
use crate::stats::PathStats;
use crate::types::{ConnectionId, MIN_DATAGRAM, PathId, PathStatus, Route, earliest};
use crate::wire::frame::Frame;

/// How many answers to challenges may wait. The oldest makes way; its sender will ask again.
const MAX_QUEUED_PROBES: usize = 4;
/// Enough for a short header with any connection ID, one probing frame and the tag.
const SMALL_PROBE: usize = 56;

/// A datagram that holds one PATH_CHALLENGE or PATH_RESPONSE.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe {
    pub(crate) route: Route,
    pub(crate) frame: Frame<'static>,
    /// Whether the budget allows padding it to the minimum datagram size.
    pub(crate) padded: bool,
    /// The connection ID to send to, if the route has had one before.
    pub(crate) id: Option<ConnectionId>,
}

/// What the answer to a challenge has shown.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Unrelated,
    Validated,
    /// A new path has been validated.
    Opened,
    /// The peer is there, but a full-sized datagram has yet to get through (RFC 9000 §8.2.1).
    ValidatedSmall,
    /// A route that was being tried works.
    Candidate(Route),
}

/// What came of a validation that was not answered in time.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Expiry {
    /// RFC 9000 §9.3.2.
    MovedBack,
    NeverOpened,
}

pub(crate) struct Path {
    pub(crate) id: PathId,
    state: PathState,
    /// When it was last heard from or, if it is stalled, since when it has been.
    since: Instant,
    /// Whether it is stalled with data in flight that no other path has been given yet.
    needs_rescue: bool,
    /// Whether to send a PING on this path in particular.
    pub(crate) ping: bool,
    pub(crate) backlog: Backlog,
    /// One more than the largest number of the 1-RTT packets that have come on it.
    pub(crate) received_end: u64,
    pub(crate) guess: Guess,
    route: Route,
    /// Where datagrams arrive. It says more than the route of a client bound to any address.
    seen_local: SocketAddr,
    /// The local and remote IP that `recovery` has learnt about.
    network: (IpAddr, IpAddr),
    budget: Budget,
    challenge: Option<Challenge>,
    /// The last validated route, while the present one is not.
    fallback: Option<Route>,
    /// The route over the server's preferred address, while it is being tried.
    candidate: Option<(Route, Challenge)>,
    probes: VecDeque<Probe>,
    pub(crate) recovery: Recovery,
    bytes_received: u64,
    bytes_sent: u64,
    migrations: u64,
}

fn network_of(route: Route) -> (IpAddr, IpAddr) {
    (route.local.ip(), route.remote.ip())
}

/// Its life among other paths.
impl Path {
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
        (self.state, self.challenge) = (PathState::Opening, Some(challenge));
    }

    /// It sends nothing more.
    pub(crate) fn close(&mut self, reason: CloseReason) {
        (self.state, self.ping, self.needs_rescue) = (PathState::Closed(reason), false, false);
        (self.challenge, self.candidate) = (None, None);
        self.probes.clear();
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
    pub(crate) fn on_heard(&mut self, received_end: u64, now: Instant) {
        self.received_end = received_end;
        if self.state != PathState::Stalled {
            self.since = now;
        }
    }

    pub(super) fn last_heard(&self) -> Instant {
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

    /// Whether it has something to send within its window that no other path can send for it.
    #[inline]
    pub(crate) fn has_own_frames(&mut self, now: Instant) -> bool {
        self.ping || !self.backlog.is_empty() || self.recovery.mtu_probe_due(now).is_some()
    }
}

/// Its addresses.
impl Path {
    pub(crate) fn new(
        id: PathId,
        route: Route,
        budget: Budget,
        config: &TransportConfig,
        now: Instant,
    ) -> Self {
        Self {
            id,
            state: PathState::Open,
            since: now,
            needs_rescue: false,
            ping: false,
            backlog: Backlog::default(),
            received_end: 0,
            guess: Guess::default(),
            route,
            seen_local: route.local,
            network: network_of(route),
            budget,
            challenge: None,
            fallback: None,
            candidate: None,
            probes: VecDeque::new(),
            recovery: Recovery::new(config, now),
            bytes_received: 0,
            bytes_sent: 0,
            migrations: 0,
        }
    }

    pub(crate) fn route(&self) -> Route {
        self.route
    }

    /// Whether a client expects the server's packets from `remote` (RFC 9000 §9).
    pub(crate) fn knows_server_at(&self, remote: SocketAddr) -> bool {
        let routes = [Some(self.route), self.fallback, self.candidate.map(|(route, _)| route)];
        routes.into_iter().flatten().any(|route| route.remote == remote)
    }

    /// How many bytes the amplification limit allows.
    pub(crate) fn budget(&self) -> usize {
        self.budget.available()
    }

    pub(crate) fn validate(&mut self) {
        self.budget = Budget::Unlimited;
    }

    pub(crate) fn on_received(&mut self, bytes: usize, local: SocketAddr) {
        self.bytes_received += bytes as u64;
        self.seen_local = local;
        self.budget.on_received(bytes);
    }

    pub(crate) fn on_sent(&mut self, bytes: usize) {
        self.bytes_sent += bytes as u64;
        self.budget.on_sent(bytes);
    }

    /// Moves to `route`. Unless the `challenge` is answered there, it will move back.
    pub(crate) fn migrate(&mut self, route: Route, budget: Budget, challenge: Option<Challenge>) {
        let is_proven = self.budget == Budget::Unlimited
            && (self.challenge.is_none() || self.fallback.is_none());
        if is_proven || challenge.is_none() {
            self.fallback = Some(self.route);
        }
        (self.route, self.budget, self.challenge, self.candidate) =
            (route, budget, challenge, None);
        self.migrations += 1;
    }

    /// Challenges the present route as the path leaves it. If an attacker has forwarded a packet,
    /// this makes the peer speak again from its true address (RFC 9000 §9.3.3).
    pub(crate) fn challenge_on_leaving(&mut self, data: [u8; 8], id: ConnectionId) {
        if self.budget == Budget::Unlimited {
            self.queue(Probe {
                route: self.route,
                frame: Frame::PathChallenge(data),
                padded: true,
                id: Some(id),
            });
        }
    }

    /// Whether what recovery has learnt is about another network (RFC 9000 §9.4). True once.
    ///
    /// A new port alone is a NAT's doing, and an address that is not validated may be forged.
    pub(crate) fn take_network_change(&mut self) -> bool {
        let network = network_of(self.route);
        self.budget == Budget::Unlimited && std::mem::replace(&mut self.network, network) != network
    }

    /// Whether the peer has been shown to be at `remote` already.
    pub(crate) fn has_validated(&self, remote: SocketAddr) -> bool {
        match self.budget {
            Budget::Unlimited => self.route.remote == remote,
            Budget::Bytes(_) => self.fallback.is_some_and(|route| route.remote == remote),
        }
    }

    /// Validates `route` before moving there, unless that is under way.
    pub(crate) fn try_route(&mut self, route: Route, challenge: Challenge) {
        if self.candidate.is_none_or(|(tried, _)| tried != route) {
            self.candidate = Some((route, challenge));
        }
    }

    pub(crate) fn challenge_again(&mut self, challenge: Challenge) {
        self.challenge = Some(challenge);
    }

    /// Answers a challenge that came over `route` (RFC 9000 §8.2.2). `received` is the size of its
    /// datagram, or zero if that has already paid for an answer.
    pub(crate) fn on_challenge(&mut self, data: [u8; 8], route: Route, received: usize) {
        let budget = if self.has_validated(route.remote) {
            Budget::Unlimited
        } else {
            Budget::earned_by(received)
        };
        if budget.available() >= SMALL_PROBE {
            let padded = budget.available() >= MIN_DATAGRAM;
            self.queue(Probe { route, frame: Frame::PathResponse(data), padded, id: None });
        }
    }

    fn queue(&mut self, probe: Probe) {
        if self.is_closed() {
            return;
        }
        if self.probes.len() == MAX_QUEUED_PROBES {
            self.probes.pop_front();
        }
        self.probes.push_back(probe);
    }

    pub(crate) fn on_response(&mut self, data: [u8; 8], now: Instant) -> Answer {
        if let Some((route, _)) = self.candidate.take_if(|(_, challenge)| challenge.data == data) {
            return Answer::Candidate(route);
        }
        let Some(challenge) = self.challenge.take_if(|challenge| challenge.data == data) else {
            return Answer::Unrelated;
        };
        (self.budget, self.fallback) = (Budget::Unlimited, None);
        if challenge.sent_small {
            return Answer::ValidatedSmall;
        } else if self.state != PathState::Opening {
            return Answer::Validated;
        }
        // RFC 9002 §6.2.2: good enough to begin with, but not a sample.
        self.recovery.rtt = challenge.round_trip(now).map_or(self.recovery.rtt, Rtt::new);
        self.state = PathState::Open;
        Answer::Opened
    }

    #[inline]
    pub(crate) fn next_probe(&mut self, now: Instant) -> Option<Probe> {
        if self.probes.is_empty() && self.challenge.is_none() && self.candidate.is_none() {
            return None;
        }
        let budget = self.budget();
        while let Some(probe) = self.probes.pop_front() {
            match probe.route == self.route {
                true if budget < SMALL_PROBE => continue,
                true => return Some(Probe { padded: budget >= MIN_DATAGRAM, ..probe }),
                false => return Some(probe),
            }
        }
        let current =
            self.challenge.as_mut().filter(|_| budget >= SMALL_PROBE).map(|c| (self.route, c));
        let candidate = self.candidate.as_mut().map(|(route, challenge)| (*route, challenge));
        let (route, challenge) =
            [current, candidate].into_iter().flatten().find(|(_, c)| c.is_due())?;
        let padded = budget >= MIN_DATAGRAM;
        challenge.on_sent(!padded, now);
        Some(Probe { route, frame: Frame::PathChallenge(challenge.data), padded, id: None })
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        earliest(
            self.challenge.as_ref().map(Challenge::deadline),
            self.candidate.as_ref().map(|(_, challenge)| challenge.deadline()),
        )
    }

    pub(crate) fn on_timeout(&mut self, now: Instant) -> Option<Expiry> {
        self.candidate.take_if(|(_, challenge)| challenge.on_timeout(now));
        self.challenge.take_if(|challenge| challenge.on_timeout(now))?;
        if self.state == PathState::Opening {
            return Some(Expiry::NeverOpened);
        }
        (self.route, self.budget) = (self.fallback.take()?, Budget::Unlimited);
        self.migrations += 1;
        Some(Expiry::MovedBack)
    }

    pub(crate) fn stats(&self, [status, peer_status]: [PathStatus; 2]) -> PathStats {
        let recovery = &self.recovery;
        PathStats {
            id: self.id,
            state: self.state,
            status,
            peer_status,
            local: self.seen_local,
            remote: self.route.remote,
            bytes_received: self.bytes_received,
            bytes_sent: self.bytes_sent,
            migrations: self.migrations,
            rtt: recovery.rtt.smoothed(),
            min_rtt: recovery.rtt.min(),
            window: recovery.throttle.window(),
            in_flight: recovery.throttle.in_flight(),
            mtu: recovery.mtu() as u16,
            ecn: recovery.has_ecn(),
            packets: recovery.counts,
        }
    }
}
