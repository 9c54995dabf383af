//! Where a path runs, whether that is proven, and how it moves (RFC 9000 §8 and §9).

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::validation::{AmplificationLimit, Challenge};
use crate::types::{ConnectionId, MIN_DATAGRAM, Route, earliest};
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
    /// The present route works, and its round trip takes no longer than this.
    Validated(Option<Duration>),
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

pub(crate) struct Addresses {
    pub(super) route: Route,
    /// Where datagrams arrive. It says more than the route of a client bound to any address.
    pub(super) seen_local: SocketAddr,
    pub(super) budget: AmplificationLimit,
    challenge: Option<Challenge>,
    /// The last validated route, while the present one is not.
    fallback: Option<Route>,
    /// The route over the server's preferred address, while it is being tried.
    candidate: Option<(Route, Challenge)>,
    probes: VecDeque<Probe>,
    pub(super) migrations: u64,
}

impl Addresses {
    pub(super) fn new(route: Route, budget: AmplificationLimit) -> Self {
        Self {
            route,
            seen_local: route.local,
            budget,
            challenge: None,
            fallback: None,
            candidate: None,
            probes: VecDeque::new(),
            migrations: 0,
        }
    }

    /// Drops every challenge and answer.
    pub(super) fn fall_silent(&mut self) {
        (self.challenge, self.candidate) = (None, None);
        self.probes.clear();
    }

    /// Whether a client expects the server's packets from `remote` (RFC 9000 §9).
    pub(crate) fn knows_server_at(&self, remote: SocketAddr) -> bool {
        let routes = [Some(self.route), self.fallback, self.candidate.map(|(route, _)| route)];
        routes.into_iter().flatten().any(|route| route.remote == remote)
    }

    pub(crate) fn validate(&mut self) {
        self.budget = AmplificationLimit::Unlimited;
    }

    /// Moves to `route`. Unless the `challenge` is answered there, it will move back.
    pub(crate) fn migrate(
        &mut self,
        route: Route,
        budget: AmplificationLimit,
        challenge: Option<Challenge>,
    ) {
        let is_proven = self.budget == AmplificationLimit::Unlimited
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
    pub(super) fn challenge_on_leaving(&mut self, data: [u8; 8], id: ConnectionId) {
        if self.budget == AmplificationLimit::Unlimited {
            self.queue(Probe {
                route: self.route,
                frame: Frame::PathChallenge(data),
                padded: true,
                id: Some(id),
            });
        }
    }

    /// Whether the peer has been shown to be at `remote` already.
    pub(crate) fn has_validated(&self, remote: SocketAddr) -> bool {
        match self.budget {
            AmplificationLimit::Unlimited => self.route.remote == remote,
            AmplificationLimit::Bytes(_) => {
                self.fallback.is_some_and(|route| route.remote == remote)
            }
        }
    }

    /// Validates `route` before moving there, unless that is under way.
    pub(crate) fn try_route(&mut self, route: Route, challenge: Challenge) {
        if self.candidate.is_none_or(|(tried, _)| tried != route) {
            self.candidate = Some((route, challenge));
        }
    }

    pub(crate) fn set_challenge(&mut self, challenge: Challenge) {
        self.challenge = Some(challenge);
    }

    /// See [`Challenge::persist`].
    pub(crate) fn persist(&mut self) {
        self.challenge.iter_mut().for_each(Challenge::persist);
    }

    /// Answers a challenge that came over `route` (RFC 9000 §8.2.2). `received` is the size of its
    /// datagram, or zero if that has already paid for an answer.
    pub(super) fn on_challenge(&mut self, data: [u8; 8], route: Route, received: usize) {
        let budget = if self.has_validated(route.remote) {
            AmplificationLimit::Unlimited
        } else {
            AmplificationLimit::earned_by(received)
        };
        if budget.available() >= SMALL_PROBE {
            let padded = budget.available() >= MIN_DATAGRAM;
            self.queue(Probe { route, frame: Frame::PathResponse(data), padded, id: None });
        }
    }

    fn queue(&mut self, probe: Probe) {
        if self.probes.len() == MAX_QUEUED_PROBES {
            self.probes.pop_front();
        }
        self.probes.push_back(probe);
    }

    pub(super) fn on_response(&mut self, data: [u8; 8], now: Instant) -> Answer {
        if let Some((route, _)) = self.candidate.take_if(|(_, challenge)| challenge.data == data) {
            return Answer::Candidate(route);
        }
        let Some(challenge) = self.challenge.take_if(|challenge| challenge.data == data) else {
            return Answer::Unrelated;
        };
        (self.budget, self.fallback) = (AmplificationLimit::Unlimited, None);
        if challenge.sent_small {
            Answer::ValidatedSmall
        } else {
            Answer::Validated(challenge.round_trip(now))
        }
    }

    #[inline]
    pub(crate) fn next_probe(&mut self, now: Instant) -> Option<Probe> {
        if self.probes.is_empty() && self.challenge.is_none() && self.candidate.is_none() {
            return None;
        }
        let budget = self.budget.available();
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

    pub(super) fn on_timeout(&mut self, is_opening: bool, now: Instant) -> Option<Expiry> {
        self.candidate.take_if(|(_, challenge)| challenge.on_timeout(now));
        self.challenge.take_if(|challenge| challenge.on_timeout(now))?;
        if is_opening {
            return Some(Expiry::NeverOpened);
        }
        (self.route, self.budget) = (self.fallback.take()?, AmplificationLimit::Unlimited);
        self.migrations += 1;
        Some(Expiry::MovedBack)
    }
}
