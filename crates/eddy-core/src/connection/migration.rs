//! Moving a connection to other addresses (RFC 9000 §9).

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::state::{HANDSHAKE_PATH, State};
use crate::cid::RemoteCids;
use crate::handshake::{Role, Stage};
use crate::observe::Observation;
use crate::path::Answer;
use crate::path::validation::{AmplificationLimit, Challenge};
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
    /// The endpoint has no socket on that address which can reach the server.
    #[error("the endpoint has no socket on that address that can reach the server")]
    InvalidAddress,
}

/// A challenge that is repeated at the pace of the path at `index`.
pub(super) fn challenge(state: &State, index: usize, now: Instant) -> Challenge {
    // RFC 9000 §8.2.4: never less than kInitialRtt, or a long path could never be validated.
    let assumed =
        state.config.initial_rtt.clamp(Duration::from_millis(333), Duration::from_secs(60));
    let (pto, unknown_path) =
        (state.paths[index].recovery.pto(), Rtt::new(assumed).probe_timeout());
    Challenge::new(state.registration.registry.random(), pto, unknown_path, now)
}

/// Moves a path to a route that is validated already or, with a `budget`, is still to be.
fn migrate(
    state: &mut State,
    index: usize,
    route: Route,
    budget: Option<AmplificationLimit>,
    now: Instant,
) {
    let challenge = budget.map(|_| challenge(state, index, now));
    state.paths[index].addresses.migrate(
        route,
        budget.unwrap_or(AmplificationLimit::Unlimited),
        challenge,
    );
    on_moved(state, index, now);
}

pub(super) fn on_moved(state: &mut State, index: usize, now: Instant) {
    let (id, route) = (state.paths[index].id, state.paths[index].route());
    tracing::debug!(connection = %state.sources.handshake.ids.local, path = %id, %route.local, %route.remote, "moved");
    state.hook.emit(now, || Observation::RouteChosen(id, route));
    // RFC 9000 §9.5: a new ID keeps an observer from linking the two routes.
    state.sources.path_ids.with_remote(id, |ids| ids.rotate(route, &mut state.registration));
    // Only a packet that is not a probe makes the peer follow.
    state.paths[index].ping = true;
    start_afresh_on_a_new_network(state, index, now);
}

/// What is still in flight on the old network is sent again.
fn start_afresh_on_a_new_network(state: &mut State, index: usize, now: Instant) {
    if state.paths[index].take_network_change() && state.paths[index].is_open() {
        reset_recovery(state, index, now);
    }
}

/// RFC 9000 §9.4.
fn reset_recovery(state: &mut State, index: usize, now: Instant) {
    state.resend(index, Epoch::Data, now);
    state.paths[index].recovery.on_new_network(&state.config, now);
}

/// Moves a client's failing path to another source address, which its route does not show since
/// its local IP is unspecified. Returns whether the path has moved.
pub(super) fn change_source(state: &mut State, index: usize, now: Instant) -> bool {
    let path = &state.paths[index];
    let (id, route, recovery) = (path.id, path.route(), &path.recovery);
    // A server that forbids migration may still follow, as after a NAT rebinding. That is worth a
    // try only if nothing can be sent from the old address.
    let is_allowed =
        !state.peer.disable_active_migration || route.remote != state.paths.first_remote;
    let is_failing = recovery.has_send_failed() || (is_allowed && recovery.is_overdue(now));
    let can_move = state.side() == Side::Client
        && state.stage() == Stage::Confirmed
        && state.sources.path_ids.remote(id).is_some_and(RemoteCids::can_rotate);
    if can_move && !path.is_open() {
        // A path that is being opened has a challenge already, and has learnt nothing yet.
        on_moved(state, index, now);
    } else if can_move && is_failing {
        reset_recovery(state, index, now);
        migrate(state, index, route, Some(AmplificationLimit::Unlimited), now);
    } else {
        return false;
    }
    true
}

/// RFC 9000 §9.2.
pub(super) fn move_client(
    state: &mut State,
    local: SocketAddr,
    now: Instant,
) -> Result<(), MigrateError> {
    let (index, path) = (state.paths.primary_index(), state.paths.primary());
    let at_first_address = path.route().remote == state.paths.first_remote;
    if state.side() != Side::Client {
        Err(MigrateError::NotClient)
    } else if state.stage() != Stage::Confirmed || !state.lifecycle.is_open() || !path.is_open() {
        Err(MigrateError::NotEstablished)
    } else if state.peer.disable_active_migration && at_first_address {
        Err(MigrateError::Disallowed)
    } else if !state.sources.path_ids.remote(path.id).is_some_and(RemoteCids::can_rotate) {
        Err(MigrateError::NoConnectionId)
    } else {
        migrate(
            state,
            index,
            Route { local, ..path.route() },
            Some(AmplificationLimit::Unlimited),
            now,
        );
        Ok(())
    }
}

/// Whether a server takes packets that come over another route than the path's.
pub(super) fn server_accepts(state: &State, index: usize, route: Route) -> bool {
    let Role::Server(config) = &state.sources.handshake.role else { return false };
    // A NAT may change the port even of a client that stays where it is.
    state.stage() == Stage::Confirmed
        && (config.migration || route.remote.ip() == state.paths[index].route().remote.ip())
}

/// A server follows the client's newest packet, which came in a datagram of `size` (§9.3).
pub(super) fn follow_client(
    state: &mut State,
    index: usize,
    route: Route,
    size: usize,
    now: Instant,
) {
    let path = &state.paths[index];
    let Some(ids) = state.sources.path_ids.remote(path.id) else { return };
    if !path.addresses.has_validated(route.remote) {
        // These bytes must say nothing about the other challenge: the client gets to see them.
        let (data, id) = (state.registration.registry.random(), *ids.current());
        state.paths[index].challenge_on_leaving(data, id);
        migrate(state, index, route, Some(AmplificationLimit::earned_by(size)), now);
    } else if !path.is_open() {
        // Its validation must not be cut short.
    } else if route.local != path.route().local {
        // §9.6.2
        let challenge = challenge(state, index, now);
        state.paths[index].addresses.try_route(route, challenge);
    } else {
        migrate(state, index, route, None, now);
    }
}

/// RFC 9000 §9.6.1.
pub(super) fn try_preferred_address(state: &mut State, now: Instant) {
    let (Some(preferred), route) =
        (state.peer.preferred_address.as_deref().copied(), state.paths[HANDSHAKE_PATH].route())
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
        let challenge = challenge(state, HANDSHAKE_PATH, now);
        state.paths[HANDSHAKE_PATH].addresses.try_route(Route { remote, ..route }, challenge);
    }
}

/// An answer counts for the path at `index` wherever it arrives (RFC 9000 §8.2.2). Returns whether
/// it has opened that path.
pub(super) fn on_path_response(
    state: &mut State,
    index: usize,
    data: [u8; 8],
    now: Instant,
) -> bool {
    let answer = state.paths[index].on_response(data, now);
    match answer {
        Answer::Unrelated | Answer::Validated(_) | Answer::Opened => {}
        Answer::ValidatedSmall => {
            let challenge = challenge(state, index, now);
            state.paths[index].addresses.set_challenge(challenge);
        }
        Answer::Candidate(route) => migrate(state, index, route, None, now),
    }
    start_afresh_on_a_new_network(state, index, now);
    answer == Answer::Opened
}
