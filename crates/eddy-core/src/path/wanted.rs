//! The routes on which a client keeps a path: those of lost paths, and those that the application
//! has asked it to keep.

use std::time::{Duration, Instant};

use crate::types::{PathId, PathStatus, Route};

/// As many as a connection can have paths.
const MAX_ROUTES: usize = 32;

/// The time from one path's beginning to the next one's on the same route doubles between these.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
pub(crate) struct WantedRoute {
    pub(crate) route: Route,
    pub(crate) status: PathStatus,
    /// The route's path, opening or open, and when it was begun. `None` while the route waits.
    pub(crate) path: Option<(PathId, Instant)>,
    /// The earliest time for its next path.
    pub(crate) due: Instant,
    /// Whether it was due, and no path ID was ready.
    pub(crate) is_blocked: bool,
    backoff: Duration,
}

impl WantedRoute {
    pub(crate) fn new(route: Route, status: PathStatus, now: Instant) -> Self {
        Self { route, status, path: None, due: now, is_blocked: false, backoff: FIRST_BACKOFF }
    }

    pub(crate) fn on_begun(&mut self, id: PathId, now: Instant) {
        (self.path, self.due, self.is_blocked) = (Some((id, now)), now + self.backoff, false);
        self.backoff = MAX_BACKOFF.min(2 * self.backoff);
    }

    pub(crate) fn has_path(&self, id: PathId) -> bool {
        self.path.is_some_and(|(path, _)| path == id)
    }
}

#[derive(Default)]
pub(crate) struct WantedRoutes(Vec<WantedRoute>);

impl WantedRoutes {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= MAX_ROUTES
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &WantedRoute> {
        self.0.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut WantedRoute> {
        self.0.iter_mut()
    }

    /// If the list is full, the route that has been due for longest makes way.
    pub(crate) fn push(&mut self, wanted: WantedRoute) {
        if self.is_full() {
            self.take_next();
        }
        self.0.push(wanted);
    }

    pub(crate) fn take(&mut self, matches: impl Fn(&WantedRoute) -> bool) -> Option<WantedRoute> {
        self.0.iter().position(matches).map(|index| self.0.remove(index))
    }

    /// The waiting route that is due first.
    pub(crate) fn next(&self) -> Option<&WantedRoute> {
        self.next_index().map(|index| &self.0[index])
    }

    pub(crate) fn take_next(&mut self) -> Option<WantedRoute> {
        self.next_index().map(|index| self.0.remove(index))
    }

    fn next_index(&self) -> Option<usize> {
        let waiting = (0..self.0.len()).filter(|&index| self.0[index].path.is_none());
        waiting.min_by_key(|&index| self.0[index].due)
    }
}
