//! The life of a connection's paths: opening, stalling, abandoning (multipath §3).

mod failover;
mod reopen;

use std::time::{Duration, Instant};

use super::migration;
use super::scheduling::PathScheduler;
use super::state::State;
use crate::error::{ErrorCode, TransportError};
use crate::event::Event;
use crate::handshake::Stage;
use crate::io::Batch;
use crate::multipath::{CloseReason, PathError, PathEvent, PathState};
use crate::observe::Observation;
use crate::path::validation::AmplificationLimit;
use crate::path::{Path, PathFrameOutcome};
use crate::types::{Epoch, PathId, PathStatus, Route, Side, earliest};
use crate::wire::header;
use crate::wire::params::TransportParameters;
use crate::wire::path_frame::PathFrame;
pub(super) use reopen::{keep, release};

/// A server gives up a new path only if it has heard the client on another within this time.
const RECENTLY: Duration = Duration::from_secs(3);

/// Turns multipath on if both ends have offered it (multipath §2.1).
pub(super) fn negotiate(
    state: &mut State,
    peer: &TransportParameters,
) -> Result<(), TransportError> {
    let Some((ours, theirs)) = state.config.multipath.max_path_id().zip(peer.max_path_id) else {
        return Ok(());
    };
    if peer.initial_source_id.is_none_or(|id| id.is_empty()) {
        return Err(ErrorCode::PROTOCOL_VIOLATION.because("multipath with an empty connection ID"));
    }
    state.sources.path_ids.negotiate(ours, theirs);
    if peer.shared_numbers && state.config.multipath.shares_numbers() {
        state.sources.spaces.share();
    }
    Ok(())
}

/// The application has a client begin a path.
pub(super) fn open(
    state: &mut State,
    route: Route,
    status: PathStatus,
    now: Instant,
) -> Result<PathId, PathError> {
    check_route(state, route)?;
    if let Some(index) = reopen::hand_over(state, route, now) {
        let id = state.paths[index].id;
        return set_status(state, id, status).map(|()| id);
    }
    let id = match begin(state, route, status, now) {
        Ok(index) => state.paths[index].id,
        Err(PathError::TooMany) if reopen::make_way(state, now) => return Err(PathError::Blocked),
        Err(error) => return Err(error),
    };
    reopen::on_begun(state, id, route, now);
    Ok(id)
}

/// Fails if there can never be a new path on `route`.
fn check_route(state: &State, route: Route) -> Result<(), PathError> {
    let is_barred = state.peer.disable_active_migration && route.remote == state.paths.first_remote;
    if state.side() != Side::Client {
        Err(PathError::NotClient)
    } else if !state.lifecycle.is_open() {
        Err(PathError::ConnectionClosed)
    } else if !route.has_remote() {
        Err(PathError::InvalidAddress)
    } else if state.stage() > Stage::Running && !state.sources.path_ids.is_multipath() {
        Err(PathError::Unsupported)
    } else if state.stage() > Stage::Running && is_barred {
        Err(PathError::Disallowed)
    } else {
        Ok(())
    }
}

/// Multipath §3.1. Returns the new path's index.
fn begin(
    state: &mut State,
    route: Route,
    status: PathStatus,
    now: Instant,
) -> Result<usize, PathError> {
    if state.stage() != Stage::Confirmed {
        return Err(PathError::Blocked);
    }
    let existing = state.paths.iter().filter(|path| !path.is_closed()).count();
    let id = state.sources.path_ids.next_ready(existing)?;
    let index = add(state, id, route, AmplificationLimit::Unlimited, now);
    adopt(state, index, now);
    state.sources.path_ids.set_status(id, status);
    Ok(index)
}

pub(super) fn set_status(
    state: &mut State,
    id: PathId,
    status: PathStatus,
) -> Result<(), PathError> {
    find(state, id)?;
    state.sources.path_ids.set_status(id, status);
    failover::update(state);
    Ok(())
}

/// The connection ID names the path (multipath §3.2). A stateless reset has none of ours.
#[inline]
pub(super) fn path_of(state: &State, batch: &Batch<'_>) -> PathId {
    let (path_ids, id_len) = (&state.sources.path_ids, state.sources.handshake.ids.local.len());
    let Some(id) =
        header::short_destination(batch.data, id_len).filter(|_| path_ids.is_multipath())
    else {
        return PathId::FIRST;
    };
    path_ids.path_of(id).unwrap_or_else(|| {
        let by_route = state.paths.open().find(|path| path.route().remote == batch.route.remote);
        by_route.unwrap_or(state.paths.primary()).id
    })
}

/// Makes a server ready for the first packet of a path. What it sets up is then
/// [adopted](adopt) if the packet is authentic, and otherwise [taken back](take_back).
pub(super) fn expect(state: &mut State, id: PathId, route: Route, now: Instant) -> Option<usize> {
    // Multipath §2.2: a server that allows no migration may still be reached at other addresses.
    let welcome = migration::server_accepts(state, state.paths.primary_index(), route)
        || (state.side() == Side::Server && route.local != state.paths.primary().route().local);
    (welcome && state.lifecycle.is_open() && state.sources.path_ids.is_ready(id))
        .then(|| add(state, id, route, AmplificationLimit::Bytes(0), now))
}

fn add(
    state: &mut State,
    id: PathId,
    route: Route,
    budget: AmplificationLimit,
    now: Instant,
) -> usize {
    let mut path = Path::new(id, route, budget, &state.config, now);
    path.recovery.peer_max_ack_delay = state.paths[0].recovery.peer_max_ack_delay;
    path.begin_opening(migration::challenge(state, state.paths.primary_index(), now));
    state.sources.spaces.add(id, state.registration.registry.random::<1>()[0]);
    state.paths.add(path)
}

pub(super) fn adopt(state: &mut State, index: usize, now: Instant) {
    let (id, route) = (state.paths[index].id, state.paths[index].route());
    state.sources.path_ids.begin_using(id, &mut state.registration);
    state.scheduler.get_or_insert_with(|| PathScheduler::new(&state.config.multipath));
    state.hook.emit(now, || Observation::RouteChosen(id, route));
}

pub(super) fn take_back(state: &mut State, index: usize) {
    state.sources.spaces.remove(state.paths[index].id);
    state.paths.undo_add();
}

/// A new path has passed validation.
pub(super) fn on_opened(state: &mut State, index: usize) {
    state.start_mtu_and_ecn_probing(index);
    announce(state, PathEvent::Opened(state.paths[index].id));
}

/// A new path's challenge has not been answered in time.
pub(super) fn on_unanswered(state: &mut State, index: usize, now: Instant) {
    // During an outage the client would not get our PATH_ABANDON, and would go on trying this ID.
    // It may also have left the other paths for this one, which works for it already.
    let is_heard =
        |path: &Path| path.state() == PathState::Open && now < path.last_heard() + RECENTLY;
    if state.side() == Side::Server && !state.paths.iter().any(is_heard) {
        let challenge = migration::challenge(state, state.paths.primary_index(), now);
        state.paths[index].begin_opening(challenge);
    } else {
        abandon(state, state.paths[index].id, CloseReason::Unreachable, now);
    }
}

fn announce(state: &mut State, event: PathEvent) {
    tracing::debug!(connection = %state.sources.handshake.ids.local, ?event, "path");
    state.paths.update_live();
    failover::update(state);
    state.push_event(Event::Path(event));
}

/// Tells a client that it can open a path, if it can.
pub(super) fn offer_path(state: &mut State) {
    let can_open = state.side() == Side::Client && state.stage() == Stage::Confirmed;
    if can_open && state.sources.path_ids.is_multipath() {
        state.push_event(Event::Path(PathEvent::Openable));
    }
}

/// The index of a path that the application names.
fn find(state: &State, id: PathId) -> Result<usize, PathError> {
    if !state.lifecycle.is_open() {
        return Err(PathError::ConnectionClosed);
    } else if !state.sources.path_ids.is_multipath() {
        return Err(PathError::Unsupported);
    }
    let index = state.paths.index_of(id).filter(|&index| !state.paths[index].is_closed());
    index.ok_or(PathError::UnknownPath)
}

pub(super) fn close(state: &mut State, id: PathId, now: Instant) -> Result<(), PathError> {
    find(state, id)?;
    if state.paths.open().all(|path| path.id == id) {
        return Err(PathError::LastPath);
    }
    abandon(state, id, CloseReason::Application, now);
    Ok(())
}

/// Multipath §3.4. The path need never have been used. What it has in flight may still be
/// acknowledged, and is sent again when that is overdue.
pub(super) fn abandon(state: &mut State, id: PathId, reason: CloseReason, now: Instant) {
    if state.paths.iter().all(|path| path.id == id || path.is_closed()) {
        return state.fail(ErrorCode::NO_VIABLE_PATH.because("the last path was abandoned"), now);
    }
    state.sources.path_ids.abandon(id, reason.code(), &mut state.registration);
    if let Some(index) = state.paths.iter().position(|path| path.id == id && !path.is_closed()) {
        reopen::on_closing(state, index, reason, now);
        let path = &mut state.paths[index];
        path.close(reason);
        path.pinned_data.release(&mut state.sources.streams.send_streams);
        announce(state, PathEvent::Closed(id, reason));
    }
}

/// Takes any multipath frame but PATH_ACK, or a plain frame about connection IDs.
pub(super) fn on_frame(
    state: &mut State,
    id: PathId,
    frame: PathFrame<'_>,
    now: Instant,
) -> Result<(), TransportError> {
    if let PathFrame::Abandon { code } = frame {
        abandon(state, id, CloseReason::Peer(code), now);
        state.sources.path_ids.on_peer_abandon(id, now + state.drain_period());
    }
    match state.sources.path_ids.on_frame(id, frame, &mut state.registration)? {
        PathFrameOutcome::Ready => offer_path(state),
        PathFrameOutcome::Status(status) => announce(state, PathEvent::PeerStatus(id, status)),
        PathFrameOutcome::None => {}
    }
    Ok(())
}

/// Notes which paths have stalled or recovered, and moves data off those that cannot deliver it.
#[inline]
pub(super) fn review(state: &mut State, now: Instant) {
    if state.scheduler.is_some() && state.lifecycle.is_open() {
        review_paths(state, now);
    }
}

fn review_paths(state: &mut State, now: Instant) {
    let (has_others, had_live) = (state.paths.has_several(), !state.paths.live().is_empty());
    if !had_live {
        state.paths.iter_mut().for_each(|path| path.excuse(now));
    }
    for index in 0..state.paths.len() {
        if let Some(event) = state.paths[index].check_progress(has_others, now) {
            announce(state, event);
        }
    }
    let has_live = !state.paths.live().is_empty();
    if had_live && !has_live {
        reopen::replace_suspects(state, now);
    }
    reopen::abandon_released(state, now);
    for index in 0..state.paths.len() {
        let (path, mut owner) = state.path_and_owner(index, now);
        if path.is_closed() && path.recovery.is_overdue(now) {
            path.recovery.abandon(Epoch::Data, &mut owner);
        } else if has_live && path.take_rescue() {
            // Nothing is declared lost without an acknowledgement, so streams would wait for a dead path.
            path.recovery.requeue_oldest(Epoch::Data, usize::MAX, &mut owner);
            path.pinned_data.release(&mut owner.sources.streams.send_streams);
        }
    }
}

/// When a path is to be reviewed, pinged, given up, forgotten or tried again.
#[inline]
pub(super) fn deadline(state: &State) -> Option<Instant> {
    let paths = &state.paths;
    let of_ids = earliest(state.sources.path_ids.deadline(), reopen::deadline(state));
    if paths.len() == 1 {
        return of_ids;
    }
    let has_others = paths.has_several();
    let can_stall =
        |path: &&Path| path.is_closed() || (path.state() == PathState::Open && has_others);
    let reviews = paths.iter().filter(can_stall).filter_map(|path| path.recovery.overdue_at());
    let upkeep = paths.iter().filter_map(|path| upkeep_deadline(state, path));
    reviews.chain(upkeep).chain(of_ids).min()
}

/// Traffic on one path does not keep another's NAT open (multipath §5.9).
fn upkeep_deadline(state: &State, path: &Path) -> Option<Instant> {
    match path.stalled_since() {
        Some(_) if state.paths.live().is_empty() => None,
        Some(since) => since.checked_add(state.config.multipath.path_timeout),
        None => path.quiet_since()?.checked_add(state.config.keep_alive?),
    }
}

pub(super) fn expire(state: &mut State, now: Instant) {
    let watched = if state.paths.len() > 1 { state.paths.len() } else { 0 };
    for index in 0..watched {
        if upkeep_deadline(state, &state.paths[index]).is_some_and(|at| at <= now) {
            match state.paths[index].state() {
                PathState::Open => state.paths[index].ping = true,
                _ => abandon(state, state.paths[index].id, CloseReason::TimedOut, now),
            }
        }
    }
    while let Some(id) = state.sources.path_ids.expired(now) {
        if let Some(index) = state.paths.index_of(id) {
            state.resend(index, Epoch::Data, now);
            state.paths.remove(index, state.path_stats(&state.paths[index]));
            state.sources.spaces.remove(id);
        }
        state.sources.path_ids.forget(id, &mut state.registration);
    }
    reopen::expire(state, now);
}
