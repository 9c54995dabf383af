//! The life of a connection's paths: opening, stalling, abandoning (multipath §3).

use std::time::{Duration, Instant};

use super::{PathManager, failover, reopen, server_accepts};
use crate::config::TransportConfig;
use crate::connection::lifecycle::Lifecycle;
use crate::connection::scheduling::PathScheduler;
use crate::connection::sent_frames::path_and_router;
use crate::error::{ErrorCode, TransportError};
use crate::event::{Event, push_event};
use crate::handshake::Stage;
use crate::io::Batch;
use crate::multipath::{CloseReason, PathError, PathEvent, PathState};
use crate::observe::Observation;
use crate::path::validation::AmplificationLimit;
use crate::path::{Path, PathFrameOutcome, PathIds, Paths};
use crate::space::Spaces;
use crate::types::{Epoch, PathId, PathStatus, Route, Side, earliest};
use crate::wire::header;
use crate::wire::params::TransportParameters;
use crate::wire::path_frame::PathFrame;

/// A server gives up a new path only if it has heard the client on another within this time.
const RECENTLY: Duration = Duration::from_secs(3);

impl PathManager<'_> {
    /// The application has a client begin a path.
    pub(in crate::connection) fn open(
        &mut self,
        route: Route,
        status: PathStatus,
    ) -> Result<PathId, PathError> {
        self.check_route(route)?;
        if let Some(index) = self.hand_over(route) {
            let id = self.paths[index].id;
            return set_status(self.paths, self.path_ids, self.lifecycle, id, status).map(|()| id);
        }
        let id = match self.begin(route, status) {
            Ok(index) => self.paths[index].id,
            Err(PathError::TooMany) if self.make_way() => return Err(PathError::Blocked),
            Err(error) => return Err(error),
        };
        self.on_begun(id, route);
        Ok(id)
    }

    /// Fails if there can never be a new path on `route`.
    pub(super) fn check_route(&self, route: Route) -> Result<(), PathError> {
        let is_barred =
            self.peer.disable_active_migration && route.remote == self.paths.first_remote;
        if self.handshake.side() != Side::Client {
            Err(PathError::NotClient)
        } else if !self.is_open() {
            Err(PathError::ConnectionClosed)
        } else if !route.has_remote() {
            Err(PathError::InvalidAddress)
        } else if self.handshake.stage > Stage::Running && !self.path_ids.is_multipath() {
            Err(PathError::Unsupported)
        } else if self.handshake.stage > Stage::Running && is_barred {
            Err(PathError::Disallowed)
        } else {
            Ok(())
        }
    }

    /// Multipath §3.1. Returns the new path's index.
    pub(super) fn begin(&mut self, route: Route, status: PathStatus) -> Result<usize, PathError> {
        if self.handshake.stage != Stage::Confirmed {
            return Err(PathError::Blocked);
        }
        let existing = self.paths.iter().filter(|path| !path.is_closed()).count();
        let id = self.path_ids.next_ready(existing)?;
        let index = self.add(id, route, AmplificationLimit::Unlimited);
        self.commit_path(index);
        self.path_ids.set_status(id, status);
        Ok(index)
    }

    /// Makes a server ready for the first packet of a path. What it sets up is then
    /// [committed](Self::commit_path) if the packet is authentic, and otherwise rolled back.
    pub(in crate::connection) fn add_tentative_path(
        &mut self,
        id: PathId,
        route: Route,
    ) -> Option<usize> {
        // Multipath §2.2: a server that allows no migration may still be reached at other addresses.
        let welcome = server_accepts(self.handshake, self.paths.primary(), route)
            || (self.handshake.side() == Side::Server
                && route.local != self.paths.primary().route().local);
        (welcome && self.is_open() && self.path_ids.is_ready(id))
            .then(|| self.add(id, route, AmplificationLimit::Bytes(0)))
    }

    fn add(&mut self, id: PathId, route: Route, budget: AmplificationLimit) -> usize {
        let mut path = Path::new(id, route, budget, self.config, self.now);
        path.recovery.peer_max_ack_delay = self.paths[0].recovery.peer_max_ack_delay;
        path.begin_opening(self.challenge(self.paths.primary_index()));
        self.spaces.add(id, self.registration.registry.random::<1>()[0]);
        self.paths.add(path)
    }

    pub(in crate::connection) fn commit_path(&mut self, index: usize) {
        let (id, route) = (self.paths[index].id, self.paths[index].route());
        self.path_ids.begin_using(id, self.registration);
        self.scheduler.get_or_insert_with(|| PathScheduler::new(self.config));
        self.hook.emit(self.now, || Observation::RouteChosen(id, route));
    }

    pub(in crate::connection) fn roll_back_path(&mut self, index: usize) {
        self.spaces.remove(self.paths[index].id);
        self.paths.undo_add();
    }

    /// A new path has passed validation.
    pub(super) fn on_opened(&mut self, index: usize) {
        self.start_mtu_and_ecn_probing(index);
        self.announce(PathEvent::Opened(self.paths[index].id));
    }

    /// A new path's challenge has not been answered in time.
    pub(in crate::connection) fn on_unanswered(&mut self, index: usize) {
        // During an outage the client would not get our PATH_ABANDON, and would go on trying this ID.
        // It may also have left the other paths for this one, which works for it already.
        let is_heard = |path: &Path| {
            path.state() == PathState::Open && self.now < path.last_heard() + RECENTLY
        };
        if self.handshake.side() == Side::Server && !self.paths.iter().any(is_heard) {
            let challenge = self.challenge(self.paths.primary_index());
            self.paths[index].begin_opening(challenge);
        } else {
            self.abandon(self.paths[index].id, CloseReason::Unreachable);
        }
    }

    fn announce(&mut self, event: PathEvent) {
        tracing::debug!(connection = %self.handshake.ids.local, ?event, "path");
        self.paths.update_live();
        failover::update(self.paths, self.path_ids);
        push_event(self.events, Event::Path(event));
    }

    /// Tells a client that it can open a path, if it can.
    pub(in crate::connection) fn offer_path(&mut self) {
        let can_open =
            self.handshake.side() == Side::Client && self.handshake.stage == Stage::Confirmed;
        if can_open && self.path_ids.is_multipath() {
            push_event(self.events, Event::Path(PathEvent::Openable));
        }
    }

    pub(in crate::connection) fn close(&mut self, id: PathId) -> Result<(), PathError> {
        find(self.paths, self.path_ids, self.lifecycle, id)?;
        if self.paths.open().all(|path| path.id == id) {
            return Err(PathError::LastPath);
        }
        self.abandon(id, CloseReason::Application);
        Ok(())
    }

    /// Multipath §3.4. The path need never have been used. What it has in flight may still be
    /// acknowledged, and is sent again when that is overdue.
    pub(super) fn abandon(&mut self, id: PathId, reason: CloseReason) {
        if self.paths.iter().all(|path| path.id == id || path.is_closed()) {
            return self.failure =
                Some(ErrorCode::NO_VIABLE_PATH.because("the last path was abandoned"));
        }
        self.path_ids.abandon(id, reason.code(), self.registration);
        if let Some(index) = self.paths.iter().position(|path| path.id == id && !path.is_closed()) {
            self.on_closing(index, reason);
            let path = &mut self.paths[index];
            path.close(reason);
            path.pinned_data.release(&mut self.streams.send_streams);
            self.announce(PathEvent::Closed(id, reason));
        }
    }

    /// Takes any multipath frame but PATH_ACK, or a plain frame about connection IDs.
    pub(in crate::connection) fn on_frame(
        &mut self,
        id: PathId,
        frame: PathFrame<'_>,
    ) -> Result<(), TransportError> {
        if let PathFrame::Abandon { code } = frame {
            self.abandon(id, CloseReason::Peer(code));
            self.path_ids.on_peer_abandon(id, self.now + self.paths.drain_period());
        }
        match self.path_ids.on_frame(id, frame, self.registration)? {
            PathFrameOutcome::Ready => self.offer_path(),
            PathFrameOutcome::Status(status) => self.announce(PathEvent::PeerStatus(id, status)),
            PathFrameOutcome::None => {}
        }
        Ok(())
    }

    /// Notes which paths have stalled or recovered, and moves data off those that cannot deliver it.
    pub(in crate::connection) fn update_path_states(&mut self) {
        if self.scheduler.is_none() || !self.is_open() {
            return;
        }
        let (has_others, had_live) = (self.paths.has_several(), !self.paths.live().is_empty());
        if !had_live {
            self.paths.iter_mut().for_each(|path| path.excuse(self.now));
        }
        for index in 0..self.paths.len() {
            if let Some(event) = self.paths[index].check_progress(has_others, self.now) {
                self.announce(event);
            }
        }
        let has_live = !self.paths.live().is_empty();
        if had_live && !has_live {
            self.replace_suspects();
        }
        self.abandon_released();
        for index in 0..self.paths.len() {
            let (path, mut router) = path_and_router!(self, index, self.now);
            if path.is_closed() && path.recovery.is_overdue(self.now) {
                path.recovery.abandon(Epoch::Data, &mut router);
            } else if has_live && path.take_rescue() {
                // Nothing is declared lost without an acknowledgement, so streams would wait for a dead path.
                path.recovery.requeue_oldest(Epoch::Data, usize::MAX, &mut router);
                path.pinned_data.release(&mut router.streams.send_streams);
            }
        }
    }

    pub(in crate::connection) fn expire(&mut self) {
        let watched = if self.paths.len() > 1 { self.paths.len() } else { 0 };
        for index in 0..watched {
            if upkeep_deadline(self.config, self.paths, &self.paths[index])
                .is_some_and(|at| at <= self.now)
            {
                match self.paths[index].state() {
                    PathState::Open => self.paths[index].ping = true,
                    _ => self.abandon(self.paths[index].id, CloseReason::TimedOut),
                }
            }
        }
        while let Some(id) = self.path_ids.expired(self.now) {
            if let Some(index) = self.paths.index_of(id) {
                self.resend(index);
                self.paths.remove(index, self.paths[index].stats(self.path_ids.statuses(id)));
                self.spaces.remove(id);
            }
            self.path_ids.forget(id, self.registration);
        }
        self.begin_due_paths();
    }
}

/// Turns multipath on if both ends have offered it (multipath §2.1).
pub(in crate::connection) fn negotiate(
    config: &TransportConfig,
    path_ids: &mut PathIds,
    spaces: &mut Spaces,
    peer: &TransportParameters,
) -> Result<(), TransportError> {
    let Some((ours, theirs)) = config.multipath.max_path_id().zip(peer.max_path_id) else {
        return Ok(());
    };
    if peer.initial_source_id.is_none_or(|id| id.is_empty()) {
        return Err(ErrorCode::PROTOCOL_VIOLATION.because("multipath with an empty connection ID"));
    }
    path_ids.negotiate(ours, theirs);
    if peer.shared_numbers && config.multipath.shares_numbers() {
        spaces.share();
    }
    Ok(())
}

pub(in crate::connection) fn set_status(
    paths: &Paths,
    path_ids: &mut PathIds,
    lifecycle: &Lifecycle,
    id: PathId,
    status: PathStatus,
) -> Result<(), PathError> {
    find(paths, path_ids, lifecycle, id)?;
    path_ids.set_status(id, status);
    failover::update(paths, path_ids);
    Ok(())
}

/// The connection ID names the path (multipath §3.2). A stateless reset has none of ours.
#[inline]
pub(in crate::connection) fn path_of(
    paths: &Paths,
    path_ids: &PathIds,
    id_len: usize,
    batch: &Batch<'_>,
) -> PathId {
    let Some(id) =
        header::short_destination(batch.data, id_len).filter(|_| path_ids.is_multipath())
    else {
        return PathId::FIRST;
    };
    path_ids.path_of(id).unwrap_or_else(|| {
        let by_route = paths.open().find(|path| path.route().remote == batch.route.remote);
        by_route.unwrap_or(paths.primary()).id
    })
}

/// The index of a path that the application names.
fn find(
    paths: &Paths,
    path_ids: &PathIds,
    lifecycle: &Lifecycle,
    id: PathId,
) -> Result<usize, PathError> {
    if !lifecycle.is_open() {
        return Err(PathError::ConnectionClosed);
    } else if !path_ids.is_multipath() {
        return Err(PathError::Unsupported);
    }
    let index = paths.index_of(id).filter(|&index| !paths[index].is_closed());
    index.ok_or(PathError::UnknownPath)
}

/// When a path is to be reviewed, pinged, given up, forgotten or tried again.
#[inline]
pub(in crate::connection) fn deadline(
    config: &TransportConfig,
    paths: &Paths,
    path_ids: &PathIds,
    stage: Stage,
) -> Option<Instant> {
    let of_ids = earliest(path_ids.deadline(), reopen::attempt_deadline(paths, path_ids, stage));
    if paths.len() == 1 {
        return of_ids;
    }
    let has_others = paths.has_several();
    let can_stall =
        |path: &&Path| path.is_closed() || (path.state() == PathState::Open && has_others);
    let reviews = paths.iter().filter(can_stall).filter_map(|path| path.recovery.overdue_at());
    let upkeep = paths.iter().filter_map(|path| upkeep_deadline(config, paths, path));
    reviews.chain(upkeep).chain(of_ids).min()
}

/// Traffic on one path does not keep another's NAT open (multipath §5.9).
fn upkeep_deadline(config: &TransportConfig, paths: &Paths, path: &Path) -> Option<Instant> {
    match path.stalled_since() {
        Some(_) if paths.live().is_empty() => None,
        Some(since) => since.checked_add(config.multipath.path_timeout),
        None => path.quiet_since()?.checked_add(config.keep_alive?),
    }
}
