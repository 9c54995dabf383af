//! Hands what a connection has learnt of its paths to the next one to the same address.

use crate::config::TransportConfig;
use crate::path::{Path, Paths};
use crate::registry::Registry;

/// The handshake has proved that the peer is at its address. Without pacing, the jump would be one
/// burst (§3.3).
pub(super) fn resume(path: &mut Path, config: &TransportConfig, registry: &Registry) {
    if config.careful_resume.is_some()
        && config.pacing
        && let Some(saved) = registry.saved_paths.get(path.route())
    {
        path.recovery.send_gate.resume(saved);
    }
}

/// The connection has ended or come to rest.
pub(super) fn save(paths: &mut Paths, config: &TransportConfig, registry: &Registry) {
    let Some(lifetime) = config.careful_resume else { return };
    for path in paths.iter_mut() {
        let (route, min_rtt) = (path.route(), path.recovery.rtt.min());
        // A peer must not be able to have a large window sent to someone else, and a wildcard
        // address may stand for another network next time.
        if path.addresses.has_validated(route.remote)
            && !route.local.ip().is_unspecified()
            && let Some(saved) = path.recovery.send_gate.take_saved_path(min_rtt, lifetime)
        {
            registry.saved_paths.insert(route, saved);
        }
    }
}
