//! A client keeps a path on each wanted route, for as long as the connection lives.
//!
//! A path ID can be replaced only over a path that works, so during an outage the IDs would run
//! out. An attempt therefore keeps its ID, and repeats its PATH_CHALLENGE until that is answered.
//! It ends only if the peer abandons it, or if another route needs the ID.

use std::time::{Duration, Instant};

use super::PathManager;
use crate::handshake::Stage;
use crate::multipath::{CloseReason, PathError, PathState};
use crate::path::{PathIds, Paths, WantedRoute};
use crate::types::{PathId, PathStatus, Route, Side};

/// An attempt has its path ID for this long before another route may take its turn.
const MIN_ATTEMPT: Duration = Duration::from_secs(3);

/// A path that has been stalled this long may have been abandoned by the peer.
const SUSPECT_STALL: Duration = Duration::from_secs(2);

impl PathManager<'_> {
    /// Adds a wanted route.
    pub(in crate::connection) fn keep(
        &mut self,
        route: Route,
        status: PathStatus,
    ) -> Result<(), PathError> {
        self.check_route(route)?;
        if self.paths.wanted.iter().any(|wanted| wanted.route == route) {
            return Ok(());
        } else if self.paths.wanted.is_full() {
            return Err(PathError::TooMany);
        }
        let mut wanted = WantedRoute::new(route, status, self.now);
        if let Some(path) = self.paths.iter_mut().find(|it| it.route() == route && !it.is_closed())
        {
            path.is_released = false;
            wanted.on_begun(path.id, self.now);
        }
        self.paths.wanted.push(wanted);
        self.begin_due_paths();
        Ok(())
    }

    /// Removes a wanted route. Its paths are abandoned as soon as the connection can do without them.
    pub(in crate::connection) fn release(&mut self, route: Route) {
        while self.paths.wanted.take(|wanted| wanted.route == route).is_some() {}
        let on_route = self.paths.iter_mut().filter(|path| path.route() == route);
        on_route.for_each(|path| path.is_released = true);
        if self.is_open() {
            self.abandon_released();
        }
    }

    pub(super) fn abandon_released(&mut self) {
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            if !path.is_released || path.is_closed() {
                continue;
            }
            let can_go = match path.is_open() {
                true => self.paths.live().iter().any(|&live| live != path.id),
                false => self.paths.has_several(),
            };
            if can_go {
                self.abandon(path.id, CloseReason::Application);
            }
        }
    }

    /// The path at `index` is about to be closed. If it is lost, its route waits for another.
    pub(super) fn on_closing(&mut self, index: usize, reason: CloseReason) {
        let path = &self.paths[index];
        let (id, route, was_open) = (path.id, path.route(), path.is_open());
        let is_lost = reason.is_loss(path.state() == PathState::Stalled) && !path.is_released;
        let known = self.paths.wanted.take(|wanted| wanted.has_path(id));
        if self.handshake.side() == Side::Client && is_lost && (was_open || known.is_some()) {
            let [status, _] = self.path_ids.statuses(id);
            let mut wanted = known.unwrap_or(WantedRoute::new(route, status, self.now));
            (wanted.route, wanted.status, wanted.path) = (route, status, None);
            wanted.due = wanted.due.max(self.now);
            self.paths.wanted.push(wanted);
        }
    }

    /// The last live path has stalled. The peer's PATH_ABANDON for a path that stalled well before
    /// cannot arrive now, and the peer would never answer there again. So a new ID takes its place.
    pub(super) fn replace_suspects(&mut self) {
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            if path.stalled_since().is_some_and(|since| since + SUSPECT_STALL <= self.now)
                && self.path_ids.has_ready()
                && self.check_route(path.route()).is_ok()
            {
                self.abandon(path.id, CloseReason::TimedOut);
                self.begin_due_paths();
            }
        }
    }

    /// The application opens a path on `route` itself. An attempt there becomes that path, which can
    /// then fail like any other. The route stays wanted. Returns the path's index.
    pub(super) fn hand_over(&mut self, route: Route) -> Option<usize> {
        let (index, _) = attempts(self.paths).find(|(_, wanted)| wanted.route == route)?;
        let challenge = self.challenge(self.paths.primary_index());
        self.paths[index].begin_opening(challenge);
        Some(index)
    }

    /// The application has begun path `id` on a route that may have been waiting for one.
    pub(super) fn on_begun(&mut self, id: PathId, route: Route) {
        let mut waiting = self.paths.wanted.iter_mut().filter(|wanted| wanted.path.is_none());
        if let Some(wanted) = waiting.find(|wanted| wanted.route == route) {
            wanted.on_begun(id, self.now);
        }
    }

    /// Frees an attempt's path ID for the application. Returns whether there was an attempt.
    pub(super) fn make_way(&mut self) -> bool {
        let Some((_, id)) = oldest_attempt(self.paths) else { return false };
        self.abandon(id, CloseReason::Unreachable);
        // The application gets the first chance at the new ID.
        let due = self.now + self.paths.drain_period() + MIN_ATTEMPT;
        self.paths.wanted.iter_mut().for_each(|wanted| wanted.due = wanted.due.max(due));
        true
    }

    /// Begins a path on each route that is due.
    pub(super) fn begin_due_paths(&mut self) {
        while self.is_open()
            && attempt_deadline(self.paths, self.path_ids, self.handshake.stage)
                .is_some_and(|at| at <= self.now)
            && let Some(mut wanted) = self.paths.wanted.take_next()
        {
            if self.check_route(wanted.route).is_err() {
                continue;
            }
            match self.begin(wanted.route, wanted.status) {
                Ok(index) => {
                    self.paths[index].addresses.persist();
                    wanted.on_begun(self.paths[index].id, self.now);
                }
                Err(_) => wanted.is_blocked = true,
            }
            self.paths.wanted.push(wanted);
            let turn = next_turn(self.paths, self.path_ids)
                .filter(|&(at, _)| wanted.is_blocked && at <= self.now);
            if let Some((_, id)) = turn {
                self.abandon(id, CloseReason::Unreachable);
            }
        }
    }
}

/// The wanted routes whose paths are still opening, each with the path's index.
fn attempts(paths: &Paths) -> impl Iterator<Item = (usize, &WantedRoute)> {
    paths.wanted.iter().filter_map(|wanted| {
        let index = paths.index_of(wanted.path?.0)?;
        (paths[index].state() == PathState::Opening).then_some((index, wanted))
    })
}

/// When it began, and its ID. None is given up unless a live path can bring a new ID for it.
fn oldest_attempt(paths: &Paths) -> Option<(Instant, PathId)> {
    let begun = attempts(paths).filter_map(|(_, wanted)| wanted.path).map(|(id, at)| (at, id));
    begun.min().filter(|_| !paths.live().is_empty())
}

/// When an attempt has to give its ID to a blocked route, and which.
fn next_turn(paths: &Paths, path_ids: &PathIds) -> Option<(Instant, PathId)> {
    let (begun, id) = oldest_attempt(paths).filter(|_| !path_ids.has_abandoned())?;
    Some((begun + MIN_ATTEMPT, id))
}

#[inline]
pub(super) fn attempt_deadline(paths: &Paths, path_ids: &PathIds, stage: Stage) -> Option<Instant> {
    if paths.wanted.is_empty() || stage != Stage::Confirmed {
        return None;
    }
    let next = paths.wanted.next()?;
    match next.is_blocked && !path_ids.has_ready() {
        true => next_turn(paths, path_ids).map(|(at, _)| at.max(next.due)),
        false => Some(next.due),
    }
}
