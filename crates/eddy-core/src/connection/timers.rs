//! Each part keeps its own deadlines. This gathers them, and acts on those that have passed.

use std::time::Instant;

use super::lifecycle::Expiry;
use super::migration;
use super::state::State;
use crate::types::{Epoch, earliest};

pub(super) fn next(state: &State) -> Option<Instant> {
    let lifecycle = state.lifecycle.deadline(state.path.recovery.pto());
    if !state.lifecycle.is_open() {
        return lifecycle;
    }
    let others = [
        state.path.recovery.deadline(state.probe_rules()),
        state.path.deadline(),
        state.sources.spaces[Epoch::Data].received.deadline(),
        state.sources.streams.deadline(),
    ];
    others.into_iter().fold(lifecycle, earliest)
}

pub(super) fn expire(state: &mut State, now: Instant) {
    match state.lifecycle.on_timeout(state.path.recovery.pto(), now) {
        Some(Expiry::Dead(error)) => state.close(error, None, now),
        Some(Expiry::KeepAlive) => state.sources.ping = true,
        None => state.leave_if_drained(),
    }
    if !state.lifecycle.is_open() {
        return;
    }
    state.sources.spaces[Epoch::Data].received.on_timeout(now);
    state.sources.streams.on_timeout(now);
    if state.path.on_timeout(now) {
        migration::on_moved(state, now);
    }
    let rules = state.probe_rules();
    let (path, mut owner) = state.path_and_owner(now);
    if path.recovery.on_timeout(rules, now, &mut owner) {
        fill_probes(state, now);
        state.observe_path(now);
    }
}

/// Probes carry new data if there is any, and otherwise the oldest in flight (RFC 9002 §6.2.4).
fn fill_probes(state: &mut State, now: Instant) {
    // A duplicate can corrupt what quiceh delivers, so its probes carry no stream data.
    let resends_data = !state.sources.streams.is_cautious() && !state.sources.streams.has_data();
    let (path, mut owner) = state.path_and_owner(now);
    for epoch in Epoch::ALL {
        let probes = path.recovery.probes(epoch).into();
        if epoch != Epoch::Data || resends_data {
            path.recovery.requeue_oldest(epoch, probes, &mut owner);
        }
    }
}
