//! What the application sees of a connection's paths.

use std::time::Instant;

use super::api::Connection;
use super::path_manager;
use crate::multipath::PathError;
use crate::stats::PathStats;
use crate::types::{PathId, PathStatus, Route};

/// Using [several paths](crate::multipath).
impl Connection {
    /// Whether both ends have agreed on multipath. That is known when the handshake is complete.
    pub fn is_multipath(&self) -> bool {
        self.state.path_ids.is_multipath()
    }

    /// Has a client begin another path. [`PathEvent::Opened`] or [`PathEvent::Closed`] will follow.
    ///
    /// If the path opens and is later lost, its route is tried again as with
    /// [`keep_path`](Self::keep_path).
    ///
    /// # Errors
    ///
    /// [`PathError::Blocked`] is worth another try after [`PathEvent::Openable`], and
    /// [`PathError::TooMany`] after a path has closed. The others are final for this route.
    ///
    /// [`PathEvent::Openable`]: crate::multipath::PathEvent::Openable
    /// [`PathEvent::Opened`]: crate::multipath::PathEvent::Opened
    /// [`PathEvent::Closed`]: crate::multipath::PathEvent::Closed
    pub fn open_path(
        &mut self,
        now: Instant,
        route: Route,
        status: PathStatus,
    ) -> Result<PathId, PathError> {
        self.state.manage_paths(now, |manager| manager.open(route, status))
    }

    /// Has a client keep a path on `route`, whether or not the route works now. It is tried as soon
    /// as a path ID is ready, and again whenever its path fails, until either end closes that path
    /// on purpose. Each new path has a new ID. Asking again for the same route changes nothing.
    ///
    /// # Errors
    ///
    /// As for [`open_path`](Self::open_path), but never [`PathError::Blocked`], and
    /// [`PathError::TooMany`] only beyond 32 routes.
    pub fn keep_path(
        &mut self,
        now: Instant,
        route: Route,
        status: PathStatus,
    ) -> Result<(), PathError> {
        self.state.manage_paths(now, |manager| manager.keep(route, status))
    }

    /// Stops trying `route`, for example because its local address is gone. A path on it is
    /// abandoned as soon as another one works.
    pub fn release_path(&mut self, now: Instant, route: Route) {
        self.state.manage_paths(now, |manager| manager.release(route));
    }

    /// Abandons a path for good. Whatever it has not delivered is sent on the others.
    ///
    /// # Errors
    ///
    /// Without multipath, after the connection's end, for an unknown or closed path, and for the
    /// last open one.
    pub fn close_path(&mut self, now: Instant, id: PathId) -> Result<(), PathError> {
        self.state.manage_paths(now, |manager| manager.close(id))
    }

    /// Says how a path is to be used, by this end and by the peer.
    ///
    /// # Errors
    ///
    /// Without multipath, after the connection's end, and for an unknown or closed path.
    pub fn set_path_status(&mut self, id: PathId, status: PathStatus) -> Result<(), PathError> {
        let state = &mut *self.state;
        path_manager::set_status(&state.paths, &mut state.path_ids, &state.lifecycle, id, status)
    }

    /// Every path in the order of their IDs, the last 16 closed ones included.
    pub fn paths(&self) -> Vec<PathStats> {
        let state = &self.state;
        let present = state.paths.iter().map(|path| state.path_stats(path));
        let mut paths: Vec<_> = state.paths.gone().cloned().chain(present).collect();
        paths.sort_unstable_by_key(|path| path.id);
        paths
    }

    /// The addresses of the paths that can carry data.
    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.state.paths.open().map(|path| path.route())
    }
}
