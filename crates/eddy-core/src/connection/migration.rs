//! Moving a connection to other addresses (RFC 9000 §9).

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::state::State;
use crate::handshake::{Role, Stage};
use crate::observe::Observation;
use crate::path::Answer;
use crate::path::validation::{Budget, Challenge};
use crate::rtt::Rtt;
use crate::types::{Epoch, Route, Side};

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
}

fn challenge(state: &State, now: Instant) -> Challenge {
    // RFC 9000 §8.2.4: never less than kInitialRtt, or a long path could never be validated.
    let assumed =
        state.config.initial_rtt.clamp(Duration::from_millis(333), Duration::from_secs(60));
    let unknown_path = Rtt::new(assumed).probe_timeout();
    Challenge::new(state.membership.registry.random(), state.path.recovery.pto(), unknown_path, now)
}

fn migrate(
    state: &mut State,
    route: Route,
    budget: Budget,
    challenge: Option<Challenge>,
    now: Instant,
) {
    state.path.migrate(route, budget, challenge);
    on_moved(state, now);
}

pub(super) fn on_moved(state: &mut State, now: Instant) {
    let route = state.path.route();
    tracing::debug!(connection = %state.sources.handshake.ids.local, %route.local, %route.remote, "moved");
    state.hook.emit(now, || Observation::RouteChosen(route));
    // RFC 9000 §9.5: a new ID keeps an observer from linking the two routes.
    state.sources.remote_ids.rotate(route, &mut state.membership);
    // Only a packet that is not a probe makes the peer follow.
    state.sources.ping = true;
    start_afresh_on_a_new_network(state, now);
}

/// What is still in flight on the old network is sent again.
fn start_afresh_on_a_new_network(state: &mut State, now: Instant) {
    if state.path.take_network_change() {
        state.resend(Epoch::Data, now);
        state.path.recovery.on_new_network(&state.config, now);
    }
}

/// RFC 9000 §9.2.
pub(super) fn move_client(
    state: &mut State,
    local: SocketAddr,
    now: Instant,
) -> Result<(), MigrateError> {
    let at_preferred = preferred_address(state) == Some(state.path.route().remote);
    if state.side() != Side::Client {
        Err(MigrateError::NotClient)
    } else if state.stage() != Stage::Confirmed || !state.lifecycle.is_open() {
        Err(MigrateError::NotEstablished)
    } else if state.peer.disable_active_migration && !at_preferred {
        Err(MigrateError::Disallowed)
    } else if !state.sources.remote_ids.can_rotate() {
        Err(MigrateError::NoConnectionId)
    } else {
        let route = Route { local, ..state.path.route() };
        migrate(state, route, Budget::Unlimited, Some(challenge(state, now)), now);
        Ok(())
    }
}

/// Whether a server takes packets that come over another route than the path's.
pub(super) fn server_accepts(state: &State, route: Route) -> bool {
    let Role::Server(config) = &state.sources.handshake.role else { return false };
    // A NAT may change the port even of a client that stays where it is.
    state.stage() == Stage::Confirmed
        && (config.migration || route.remote.ip() == state.path.route().remote.ip())
}

/// A server follows the client's newest packet, which came in a datagram of `size` (§9.3).
pub(super) fn follow_client(state: &mut State, route: Route, size: usize, now: Instant) {
    let challenge = challenge(state, now);
    if !state.path.has_validated(route.remote) {
        // These bytes must say nothing about the other challenge: the client gets to see them.
        let data = state.membership.registry.random();
        state.path.challenge_on_leaving(data, *state.sources.remote_ids.current());
        migrate(state, route, Budget::earned_by(size), Some(challenge), now);
    } else if route.local != state.path.route().local {
        // §9.6.2
        state.path.try_route(route, challenge);
    } else {
        migrate(state, route, Budget::Unlimited, None, now);
    }
}

/// The server's preferred address in the family that is in use.
fn preferred_address(state: &State) -> Option<SocketAddr> {
    let preferred = state.peer.preferred_address?;
    match state.path.route().remote {
        SocketAddr::V4(_) => preferred.v4.map(Into::into),
        SocketAddr::V6(_) => preferred.v6.map(Into::into),
    }
}

/// RFC 9000 §9.6.1.
pub(super) fn try_preferred_address(state: &mut State, now: Instant) {
    let current = state.path.route().remote;
    // A remote server must not aim us at this machine's own services (RFC 9000 §21.5.6).
    let is_plausible = |address: &SocketAddr| {
        let ip = address.ip().to_canonical();
        *address != current
            && !ip.is_multicast()
            && (!ip.is_loopback() || current.ip().is_loopback())
    };
    if let Some(remote) = preferred_address(state).filter(is_plausible) {
        let challenge = challenge(state, now);
        state.path.try_route(Route { remote, ..state.path.route() }, challenge);
    }
}

pub(super) fn on_path_response(state: &mut State, data: [u8; 8], now: Instant) {
    match state.path.on_response(data) {
        Answer::Unrelated | Answer::Validated => {}
        Answer::ValidatedSmall => {
            let challenge = challenge(state, now);
            state.path.challenge_again(challenge);
        }
        Answer::Candidate(route) => migrate(state, route, Budget::Unlimited, None, now),
    }
    start_afresh_on_a_new_network(state, now);
}
