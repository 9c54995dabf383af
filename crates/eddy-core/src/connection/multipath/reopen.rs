//! A client keeps a path on each wanted route, for as long as the connection lives.
//!
//! A path ID can be replaced only over a path that works, so during an outage the IDs would run
//! out. An attempt therefore keeps its ID, and repeats its PATH_CHALLENGE until that is answered.
//! It ends only if the peer abandons it, or if another route needs the ID.

use std::time::{Duration, Instant};

use super::{abandon, begin, check_route};
use crate::connection::migration;
use crate::connection::state::State;
use crate::handshake::Stage;
use crate::multipath::{CloseReason, PathError, PathState};
use crate::path::WantedRoute;
use crate::types::{PathId, PathStatus, Route, Side};

/// An attempt has its path ID for this long before another route may take its turn.
const MIN_ATTEMPT: Duration = Duration::from_secs(3);

/// A path that has been stalled this long may have been abandoned by the peer.
const SUSPECT_STALL: Duration = Duration::from_secs(2);

/// Adds a wanted route.
pub(in crate::connection) fn keep(
    state: &mut State,
    route: Route,
    status: PathStatus,
    now: Instant,
) -> Result<(), PathError> {
    check_route(state, route)?;
    if state.paths.wanted.iter().any(|wanted| wanted.route == route) {
        return Ok(());
    } else if state.paths.wanted.is_full() {
        return Err(PathError::TooMany);
    }
    let mut wanted = WantedRoute::new(route, status, now);
    if let Some(path) = state.paths.iter_mut().find(|it| it.route() == route && !it.is_closed()) {
        path.is_released = false;
        wanted.on_begun(path.id, now);
    }
    state.paths.wanted.push(wanted);
    expire(state, now);
    Ok(())
}

/// Removes a wanted route. Its paths are abandoned as soon as the connection can do without them.
pub(in crate::connection) fn release(state: &mut State, route: Route, now: Instant) {
    while state.paths.wanted.take(|wanted| wanted.route == route).is_some() {}
    let on_route = state.paths.iter_mut().filter(|path| path.route() == route);
    on_route.for_each(|path| path.is_released = true);
    if state.lifecycle.is_open() {
        abandon_released(state, now);
    }
}

pub(super) fn abandon_released(state: &mut State, now: Instant) {
    for index in 0..state.paths.len() {
        let path = &state.paths[index];
        if !path.is_released || path.is_closed() {
            continue;
        }
        let can_go = match path.is_open() {
            true => state.paths.live().iter().any(|&live| live != path.id),
            false => state.paths.has_several(),
        };
        if can_go {
            abandon(state, path.id, CloseReason::Application, now);
        }
    }
}

/// The path at `index` is about to be closed. If it is lost, its route waits for another.
pub(super) fn on_closing(state: &mut State, index: usize, reason: CloseReason, now: Instant) {
    let path = &state.paths[index];
    let (id, route, was_open) = (path.id, path.route(), path.is_open());
    let is_lost = reason.is_loss(path.state() == PathState::Stalled) && !path.is_released;
    let known = state.paths.wanted.take(|wanted| wanted.has_path(id));
    if state.side() == Side::Client && is_lost && (was_open || known.is_some()) {
        let [status, _] = state.sources.path_ids.statuses(id);
        let mut wanted = known.unwrap_or(WantedRoute::new(route, status, now));
        (wanted.route, wanted.status, wanted.path) = (route, status, None);
        wanted.due = wanted.due.max(now);
        state.paths.wanted.push(wanted);
    }
}

/// The last live path has stalled. The peer's PATH_ABANDON for a path that stalled well before
/// cannot arrive now, and the peer would never answer there again. So a new ID takes its place.
pub(super) fn replace_suspects(state: &mut State, now: Instant) {
    for index in 0..state.paths.len() {
        let path = &state.paths[index];
        if path.stalled_since().is_some_and(|since| since + SUSPECT_STALL <= now)
            && state.sources.path_ids.has_ready()
            && check_route(state, path.route()).is_ok()
        {
            abandon(state, path.id, CloseReason::TimedOut, now);
            expire(state, now);
        }
    }
}

/// The application opens a path on `route` itself. An attempt there becomes that path, which can
/// then fail like any other. The route stays wanted. Returns the path's index.
pub(super) fn hand_over(state: &mut State, route: Route, now: Instant) -> Option<usize> {
    let (index, _) = attempts(state).find(|(_, wanted)| wanted.route == route)?;
    let challenge = migration::challenge(state, state.paths.primary_index(), now);
    state.paths[index].begin_opening(challenge);
    Some(index)
}

/// The application has begun path `id` on a route that may have been waiting for one.
pub(super) fn on_begun(state: &mut State, id: PathId, route: Route, now: Instant) {
    let mut waiting = state.paths.wanted.iter_mut().filter(|wanted| wanted.path.is_none());
    if let Some(wanted) = waiting.find(|wanted| wanted.route == route) {
        wanted.on_begun(id, now);
    }
}

/// Frees an attempt's path ID for the application. Returns whether there was an attempt.
pub(super) fn make_way(state: &mut State, now: Instant) -> bool {
    let Some((_, id)) = oldest_attempt(state) else { return false };
    abandon(state, id, CloseReason::Unreachable, now);
    // The application gets the first chance at the new ID.
    let due = now + state.drain_period() + MIN_ATTEMPT;
    state.paths.wanted.iter_mut().for_each(|wanted| wanted.due = wanted.due.max(due));
    true
}

/// The wanted routes whose paths are still opening, each with the path's index.
fn attempts(state: &State) -> impl Iterator<Item = (usize, &WantedRoute)> {
    state.paths.wanted.iter().filter_map(|wanted| {
        let index = state.paths.index_of(wanted.path?.0)?;
        (state.paths[index].state() == PathState::Opening).then_some((index, wanted))
    })
}

/// When it began, and its ID. None is given up unless a live path can bring a new ID for it.
fn oldest_attempt(state: &State) -> Option<(Instant, PathId)> {
    let begun = attempts(state).filter_map(|(_, wanted)| wanted.path).map(|(id, at)| (at, id));
    begun.min().filter(|_| !state.paths.live().is_empty())
}

/// When an attempt has to give its ID to a blocked route, and which.
fn next_turn(state: &State) -> Option<(Instant, PathId)> {
    let (begun, id) = oldest_attempt(state).filter(|_| !state.sources.path_ids.has_abandoned())?;
    Some((begun + MIN_ATTEMPT, id))
}

#[inline]
pub(super) fn deadline(state: &State) -> Option<Instant> {
    if state.paths.wanted.is_empty() || state.stage() != Stage::Confirmed {
        return None;
    }
    let next = state.paths.wanted.next()?;
    match next.is_blocked && !state.sources.path_ids.has_ready() {
        true => next_turn(state).map(|(at, _)| at.max(next.due)),
        false => Some(next.due),
    }
}

/// Begins a path on each route that is due.
pub(super) fn expire(state: &mut State, now: Instant) {
    while state.lifecycle.is_open()
        && deadline(state).is_some_and(|at| at <= now)
        && let Some(mut wanted) = state.paths.wanted.take_next()
    {
        if check_route(state, wanted.route).is_err() {
            continue;
        }
        match begin(state, wanted.route, wanted.status, now) {
            Ok(index) => {
                state.paths[index].addresses.persist();
                wanted.on_begun(state.paths[index].id, now);
            }
            Err(_) => wanted.is_blocked = true,
        }
        state.paths.wanted.push(wanted);
        let turn = next_turn(state).filter(|&(at, _)| wanted.is_blocked && at <= now);
        if let Some((_, id)) = turn {
            abandon(state, id, CloseReason::Unreachable, now);
        }
    }
}
