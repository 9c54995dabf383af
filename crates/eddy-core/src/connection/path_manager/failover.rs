//! Tells the peer when this end falls back on a backup path, and when it returns (multipath §3.3).
//!
//! What is announced for that time leaves the application's preference as it is.

use crate::multipath::PathState;
use crate::path::{PathIds, Paths};
use crate::types::PathStatus::{Available, Backup};

/// Follows a change in any path's state or status.
pub(super) fn update(paths: &Paths, path_ids: &mut PathIds) {
    if paths.live().is_empty() {
        return;
    }
    let prefers = |id| path_ids.statuses(id)[0] == Available;
    let uses_backup = paths.live().iter().all(|&id| path_ids.is_backup(id));
    let has_broken = paths.iter().any(|path| path.stalled_since().is_some() && prefers(path.id))
        || paths
            .wanted
            .iter()
            .any(|wanted| wanted.path.map_or(wanted.status == Available, |(id, _)| prefers(id)));
    // The peer's statuses play no part here, or each end's announcement could hold up the other's.
    let promotes = has_broken && !paths.live().iter().any(|&id| prefers(id));
    for path in paths.iter() {
        match path.state() {
            PathState::Open => path_ids.override_status(path.id, promotes.then_some(Available)),
            PathState::Stalled if uses_backup => path_ids.override_status(path.id, Some(Backup)),
            _ => {}
        }
    }
}
