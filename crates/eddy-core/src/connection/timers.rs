//! Each part keeps its own deadlines. This gathers them, and acts on those that have passed.

use std::time::Instant;

use super::lifecycle::Expiry;
use super::state::State;
use super::{careful_resume, extension, path_manager};
use crate::path;
use crate::types::{Epoch, earliest};

pub(super) fn next(state: &State) -> Option<Instant> {
    let lifecycle = state.lifecycle.deadline(state.paths.largest_pto());
    if !state.lifecycle.is_open() {
        return lifecycle;
    }
    let paths = state.paths.iter().map(|path| {
        earliest(path.recovery.deadline(state.probe_rules(path)), path.addresses.deadline())
    });
    let others = [
        state.spaces.deadline(),
        state.streams.recv_streams.deadline(),
        path_manager::deadline(&state.config, &state.paths, &state.path_ids, state.stage()),
        extension::deadline(state),
    ];
    paths.chain(others).fold(lifecycle, earliest)
}

pub(super) fn expire(state: &mut State, now: Instant) {
    match state.lifecycle.on_timeout(state.paths.largest_pto(), now) {
        Some(Expiry::Dead(error)) => state.close(error, None, now),
        Some(Expiry::KeepAlive) => state.ping = true,
        Some(Expiry::Close) => state.close_deferred(now),
        Some(Expiry::Rest) => {
            careful_resume::save(&mut state.paths, &state.config, &state.registration.registry);
            state.shrink_to_fit(now);
        }
        None => state.leave_if_drained(),
    }
    if !state.lifecycle.is_open() {
        return;
    }
    state.spaces.on_timeout(now);
    state.streams.recv_streams.on_timeout(now);
    (0..state.paths.len()).for_each(|index| expire_path(state, index, now));
    state.manage_paths(now, |manager| {
        manager.update_path_states();
        manager.expire();
    });
    extension::expire(state, now);
}

fn expire_path(state: &mut State, index: usize, now: Instant) {
    match state.paths[index].on_timeout(now) {
        Some(path::Expiry::MovedBack) => state.manage_paths(now, |manager| manager.on_moved(index)),
        Some(path::Expiry::NeverOpened) => {
            state.manage_paths(now, |manager| manager.on_unanswered(index))
        }
        None => {}
    }
    let rules = state.probe_rules(&state.paths[index]);
    let (path, mut router) = state.path_and_router(index, now);
    if path.recovery.on_timeout(rules, now, &mut router) {
        // Among several paths, the others take over its data.
        if state.paths.only_open() == Some(index) {
            fill_probes(state, index, now);
        }
        state.observe_path(index, now);
    }
}

/// Probes carry new data if there is any, and otherwise the oldest in flight (RFC 9002 §6.2.4).
fn fill_probes(state: &mut State, index: usize, now: Instant) {
    // A duplicate can corrupt what quiceh delivers, so its probes carry no stream data.
    let resends_data = !state.streams.needs_quiceh_compat() && !state.streams.has_data();
    let (path, mut router) = state.path_and_router(index, now);
    for epoch in Epoch::ALL {
        let probes = path.recovery.probes(epoch).into();
        if epoch != Epoch::Data || resends_data {
            path.recovery.requeue_oldest(epoch, probes, &mut router);
        }
    }
}
