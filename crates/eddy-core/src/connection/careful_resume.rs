//! Hands what a connection has learnt of its paths to the next one to the same address.

use super::state::{HANDSHAKE_PATH, State};

/// The handshake has proved that the peer is at its address. Without pacing, the jump would be one
/// burst (§3.3).
pub(super) fn resume(state: &mut State) {
    let path = &mut state.paths[HANDSHAKE_PATH];
    if state.config.careful_resume.is_some()
        && state.config.pacing
        && let Some(saved) = state.registration.registry.saved_paths.get(path.route())
    {
        path.recovery.send_gate.resume(saved);
    }
}

/// The connection has ended or come to rest.
pub(super) fn save(state: &mut State) {
    let Some(lifetime) = state.config.careful_resume else { return };
    for path in state.paths.iter_mut() {
        let (route, min_rtt) = (path.route(), path.recovery.rtt.min());
        // A peer must not be able to have a large window sent to someone else, and a wildcard
        // address may stand for another network next time.
        if path.addresses.has_validated(route.remote)
            && !route.local.ip().is_unspecified()
            && let Some(saved) = path.recovery.send_gate.take_saved_path(min_rtt, lifetime)
        {
            state.registration.registry.saved_paths.insert(route, saved);
        }
    }
}
