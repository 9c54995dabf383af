//! Moving a connection to other addresses (RFC 9000 §9).

use std::net::SocketAddr;
use std::time::Duration;

use super::PathManager;
use crate::cid::RemoteCids;
use crate::connection::state::HANDSHAKE_PATH;
use crate::handshake::{Handshake, Role, Stage};
use crate::observe::Observation;
use crate::path::validation::{AmplificationLimit, Challenge};
use crate::path::{Answer, Path};
use crate::rtt::Rtt;
use crate::types::{Route, Side};

/// Why a client cannot move to another local address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MigrateError {
    /// Only clients migrate.
    #[error("a server cannot migrate")]
    NotClient,
    /// The handshake is not confirmed, or the connection is closed.
    #[error("the connection is not established")]
    NotEstablished,
    /// The server has asked clients to stay where they are.
    #[error("the server does not allow migration")]
    Disallowed,
    /// The server has not issued an unused connection ID yet.
    #[error("there is no unused connection ID")]
    NoConnectionId,
    /// The endpoint has no socket on that address which can reach the server.
    #[error("the endpoint has no socket on that address that can reach the server")]
    InvalidAddress,
}

impl PathManager<'_> {
    /// A challenge that is repeated at the pace of the path at `index`.
    pub(super) fn challenge(&self, index: usize) -> Challenge {
        // RFC 9000 §8.2.4: never less than kInitialRtt, or a long path could never be validated.
        let assumed =
            self.config.initial_rtt.clamp(Duration::from_millis(333), Duration::from_secs(60));
        let (pto, unknown_path) =
            (self.paths[index].recovery.pto(), Rtt::new(assumed).probe_timeout());
        Challenge::new(self.registration.registry.random(), pto, unknown_path, self.now)
    }

    /// Moves a path to a route that is validated already or, with a `budget`, is still to be.
    fn migrate(&mut self, index: usize, route: Route, budget: Option<AmplificationLimit>) {
        let challenge = budget.map(|_| self.challenge(index));
        self.paths[index].addresses.migrate(
            route,
            budget.unwrap_or(AmplificationLimit::Unlimited),
            challenge,
        );
        self.on_moved(index);
    }

    pub(in crate::connection) fn on_moved(&mut self, index: usize) {
        let (id, route) = (self.paths[index].id, self.paths[index].route());
        tracing::debug!(connection = %self.handshake.ids.local, path = %id, %route.local, %route.remote, "moved");
        self.hook.emit(self.now, || Observation::RouteChosen(id, route));
        // RFC 9000 §9.5: a new ID keeps an observer from linking the two routes.
        self.path_ids.with_remote(id, |ids| ids.rotate(route, self.registration));
        // Only a packet that is not a probe makes the peer follow.
        self.paths[index].ping = true;
        self.reset_if_network_changed(index);
    }

    /// What is still in flight on the old network is sent again.
    fn reset_if_network_changed(&mut self, index: usize) {
        if self.paths[index].take_network_change() && self.paths[index].is_open() {
            self.reset_recovery(index);
        }
    }

    /// RFC 9000 §9.4.
    fn reset_recovery(&mut self, index: usize) {
        self.resend(index);
        self.paths[index].recovery.on_new_network(self.config, self.now);
    }

    /// Moves a client's failing path to another source address, which its route does not show since
    /// its local IP is unspecified. Returns whether the path has moved.
    pub(in crate::connection) fn change_source(&mut self, index: usize) -> bool {
        let path = &self.paths[index];
        let (id, route, recovery) = (path.id, path.route(), &path.recovery);
        // A server that forbids migration may still follow, as after a NAT rebinding. That is worth a
        // try only if nothing can be sent from the old address.
        let is_allowed =
            !self.peer.disable_active_migration || route.remote != self.paths.first_remote;
        let is_failing =
            recovery.has_send_failed() || (is_allowed && recovery.is_overdue(self.now));
        let can_move = self.handshake.side() == Side::Client
            && self.handshake.stage == Stage::Confirmed
            && self.path_ids.remote(id).is_some_and(RemoteCids::can_rotate);
        if can_move && !path.is_open() {
            // A path that is being opened has a challenge already, and has learnt nothing yet.
            self.on_moved(index);
        } else if can_move && is_failing {
            self.reset_recovery(index);
            self.migrate(index, route, Some(AmplificationLimit::Unlimited));
        } else {
            return false;
        }
        true
    }

    /// RFC 9000 §9.2.
    pub(in crate::connection) fn move_client(
        &mut self,
        local: SocketAddr,
    ) -> Result<(), MigrateError> {
        let (index, path) = (self.paths.primary_index(), self.paths.primary());
        let at_first_address = path.route().remote == self.paths.first_remote;
        if self.handshake.side() != Side::Client {
            Err(MigrateError::NotClient)
        } else if self.handshake.stage != Stage::Confirmed || !self.is_open() || !path.is_open() {
            Err(MigrateError::NotEstablished)
        } else if self.peer.disable_active_migration && at_first_address {
            Err(MigrateError::Disallowed)
        } else if !self.path_ids.remote(path.id).is_some_and(RemoteCids::can_rotate) {
            Err(MigrateError::NoConnectionId)
        } else {
            self.migrate(
                index,
                Route { local, ..path.route() },
                Some(AmplificationLimit::Unlimited),
            );
            Ok(())
        }
    }

    /// A server follows the client's newest packet, which came in a datagram of `size` (§9.3).
    pub(in crate::connection) fn follow_client(&mut self, index: usize, route: Route, size: usize) {
        let path = &self.paths[index];
        let Some(ids) = self.path_ids.remote(path.id) else { return };
        if !path.addresses.has_validated(route.remote) {
            // These bytes must say nothing about the other challenge: the client gets to see them.
            let (data, id) = (self.registration.registry.random(), *ids.current());
            self.paths[index].challenge_on_leaving(data, id);
            self.migrate(index, route, Some(AmplificationLimit::earned_by(size)));
        } else if !path.is_open() {
            // Its validation must not be cut short.
        } else if route.local != path.route().local {
            // §9.6.2
            let challenge = self.challenge(index);
            self.paths[index].addresses.try_route(route, challenge);
        } else {
            self.migrate(index, route, None);
        }
    }

    /// RFC 9000 §9.6.1.
    pub(in crate::connection) fn try_preferred_address(&mut self) {
        let (Some(preferred), route) =
            (self.peer.preferred_address.as_deref().copied(), self.paths[HANDSHAKE_PATH].route())
        else {
            return;
        };
        let in_our_family = match route.remote {
            SocketAddr::V4(_) => preferred.v4.map(Into::into),
            SocketAddr::V6(_) => preferred.v6.map(Into::into),
        };
        // A remote server must not aim us at this machine's own services (RFC 9000 §21.5.6).
        let is_plausible = |address: &SocketAddr| {
            let ip = address.ip().to_canonical();
            *address != route.remote
                && !ip.is_multicast()
                && (!ip.is_loopback() || route.remote.ip().is_loopback())
        };
        if let Some(remote) = in_our_family.filter(is_plausible) {
            let challenge = self.challenge(HANDSHAKE_PATH);
            self.paths[HANDSHAKE_PATH].addresses.try_route(Route { remote, ..route }, challenge);
        }
    }

    /// A PATH_RESPONSE counts for its path wherever it arrives (RFC 9000 §8.2.2).
    pub(in crate::connection) fn on_path_response(&mut self, data: [u8; 8]) {
        (0..self.paths.len()).for_each(|index| self.apply_response(index, data));
    }

    fn apply_response(&mut self, index: usize, data: [u8; 8]) {
        let answer = self.paths[index].on_response(data, self.now);
        match answer {
            Answer::Unrelated | Answer::Validated(_) | Answer::Opened => {}
            Answer::ValidatedSmall => {
                let challenge = self.challenge(index);
                self.paths[index].addresses.set_challenge(challenge);
            }
            Answer::Candidate(route) => self.migrate(index, route, None),
        }
        self.reset_if_network_changed(index);
        if answer == Answer::Opened {
            self.on_opened(index);
        }
    }
}

/// Whether a server takes packets that come over another route than the path's.
pub(in crate::connection) fn server_accepts(
    handshake: &Handshake,
    path: &Path,
    route: Route,
) -> bool {
    let Role::Server(config) = &handshake.role else { return false };
    // A NAT may change the port even of a client that stays where it is.
    handshake.stage == Stage::Confirmed
        && (config.migration || route.remote.ip() == path.route().remote.ip())
}
