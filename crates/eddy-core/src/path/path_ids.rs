//! The path IDs that may be used, with their connection IDs and frames (multipath §3 and §4).
//!
//! The number of IDs up to our limit that have not been forgotten never changes. Each gets its state
//! when the peer allows or names it. Without multipath there is only the first.

use std::time::Instant;

use super::id_state::PathIdState;
use crate::cid::{LocalCids, RemoteCids, RemoteId};
use crate::error::{ErrorCode, TransportError};
use crate::multipath::PathError;
use crate::packet::builder::PacketBuilder;
use crate::packet::record::{PathControl, SentFrame};
use crate::registry::Registration;
use crate::types::{ConnectionId, PathId, PathStatus, ResetToken};
use crate::wire::frame::Frame;
use crate::wire::path_frame::PathFrame;

pub(crate) struct PathIds {
    all: Vec<PathIdState>,
    /// `None` without multipath.
    limits: Option<Limits>,
    /// How many connection IDs the peer takes for each path. Zero until the handshake is complete.
    ids_per_path: u64,
    /// These two are asked for all the time, so they are kept rather than worked out.
    has_frames: bool,
    deadline: Option<Instant>,
}

/// The highest path IDs that each end allows.
struct Limits {
    ours: PathId,
    theirs: PathId,
    theirs_at_first: PathId,
    /// The lowest ID that has had no state yet.
    unmade: PathId,
    ours_unsent: bool,
    /// The frame that says what keeps us from opening a path, and whether it has been sent.
    blocked_signal: Option<(Frame<'static>, bool)>,
}

/// What a frame means for the rest of the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathFrameOutcome {
    None,
    /// Another path can be opened.
    Ready,
    Status(PathStatus),
}

fn violation<T>(reason: &'static str) -> Result<T, TransportError> {
    Err(ErrorCode::PROTOCOL_VIOLATION.because(reason))
}

/// Setting up, and looking.
impl PathIds {
    pub(crate) fn new(local: LocalCids, remote: ConnectionId) -> Self {
        let first = PathIdState::new(PathId::FIRST, local, Some(RemoteCids::new(remote)));
        Self { all: vec![first], limits: None, ids_per_path: 0, has_frames: false, deadline: None }
    }

    /// Turns multipath on, with both ends' `initial_max_path_id`.
    pub(crate) fn negotiate(&mut self, ours: u64, theirs: u64) {
        let (ours, theirs) = (PathId(ours), PathId(theirs));
        self.limits = Some(Limits {
            ours,
            theirs,
            theirs_at_first: theirs,
            unmade: PathId(1),
            ours_unsent: false,
            blocked_signal: None,
        });
        self.make_up_to(theirs);
    }

    /// Makes the state of every ID up to `last` that we allow.
    fn make_up_to(&mut self, last: PathId) {
        let Some(Limits { ours, unmade, .. }) = &mut self.limits else { return };
        let new = unmade.0..last.min(*ours).0 + 1;
        unmade.0 = unmade.0.max(new.end);
        self.all.extend(new.map(|id| PathIdState::new(PathId(id), LocalCids::new([]), None)));
    }

    #[inline]
    pub(crate) fn is_multipath(&self) -> bool {
        self.limits.is_some()
    }

    /// Begins to issue connection IDs, as many for each path as the peer takes.
    pub(crate) fn on_handshake_complete(
        &mut self,
        peer_limit: u64,
        registration: &mut Registration,
    ) {
        self.ids_per_path = peer_limit;
        self.issue_ids(registration);
    }

    /// An unused path gets one, so that the client can open it at once (multipath §3.2.1).
    fn issue_ids(&mut self, registration: &mut Registration) {
        let highest = self.limits.as_ref().map_or(PathId::FIRST, |limits| limits.theirs);
        self.make_up_to(highest);
        for id_state in self
            .all
            .iter_mut()
            .filter(|id_state| id_state.id <= highest && !id_state.is_abandoned())
        {
            let count = if id_state.used { self.ids_per_path } else { self.ids_per_path.min(1) };
            id_state.local.replenish(count, registration);
        }
        self.take_stock();
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.all.shrink_to_fit();
        self.all.iter_mut().for_each(|id_state| id_state.local.shrink_to_fit());
    }

    fn get(&self, id: PathId) -> Option<&PathIdState> {
        self.all.iter().find(|id_state| id_state.id == id)
    }

    /// Changes the state of an ID, unless it has been forgotten.
    fn change<T>(&mut self, id: PathId, change: impl FnOnce(&mut PathIdState) -> T) -> Option<T> {
        let result = change(self.all.iter_mut().find(|id_state| id_state.id == id)?);
        self.take_stock();
        Some(result)
    }

    /// Uses the IDs by which a path reaches the peer, unless it has been abandoned.
    pub(crate) fn with_remote<T>(
        &mut self,
        path: PathId,
        action: impl FnOnce(&mut RemoteCids) -> T,
    ) -> Option<T> {
        self.change(path, |id_state| id_state.remote.as_mut().map(action))?
    }

    #[inline]
    pub(crate) fn remote(&self, path: PathId) -> Option<&RemoteCids> {
        self.get(path)?.remote.as_ref()
    }

    /// The `local` or the remote connection IDs of a path, with their sequence numbers.
    pub(crate) fn ids(&self, path: PathId, local: bool) -> Vec<(u64, ConnectionId)> {
        let ids = match local {
            true => self.get(path).map(|id_state| id_state.local.all()),
            false => self.remote(path).map(RemoteCids::all),
        };
        ids.unwrap_or_default()
    }

    /// The path of a packet that is addressed to `id`.
    #[inline]
    pub(crate) fn path_of(&self, id: &[u8]) -> Option<PathId> {
        self.all.iter().find(|id_state| id_state.local.contains(id)).map(|id_state| id_state.id)
    }

    /// RFC 9000 §10.3.1.
    pub(crate) fn is_stateless_reset(&self, datagram_end: &ResetToken) -> bool {
        let mut in_use =
            self.all.iter().filter(|id_state| id_state.used).flat_map(|id_state| &id_state.remote);
        in_use.any(|remote| remote.is_stateless_reset(datagram_end))
    }

    /// Whether either end wants the path kept in reserve.
    pub(crate) fn is_backup(&self, path: PathId) -> bool {
        self.statuses(path).contains(&PathStatus::Backup)
    }

    /// Ours, and the peer's.
    pub(crate) fn statuses(&self, path: PathId) -> [PathStatus; 2] {
        self.get(path).map(PathIdState::statuses).unwrap_or_default()
    }
}

/// A path's life.
impl PathIds {
    pub(crate) fn is_ready(&self, path: PathId) -> bool {
        self.get(path).is_some_and(PathIdState::is_ready)
    }

    pub(crate) fn has_ready(&self) -> bool {
        self.all.iter().any(PathIdState::is_ready)
    }

    /// Whether an abandoned ID has yet to be replaced.
    pub(crate) fn has_abandoned(&self) -> bool {
        self.all.iter().any(PathIdState::is_abandoned)
    }

    /// The lowest ID for a new path beside the `existing` ones. If there is none, the peer is told.
    pub(crate) fn next_ready(&mut self, existing: usize) -> Result<PathId, PathError> {
        let limits = self.limits.as_mut().ok_or(PathError::Unsupported)?;
        if let Some(id_state) = self.all.iter().find(|id_state| id_state.is_ready()) {
            return Ok(id_state.id);
        }
        let unused = self.all.iter().find(|id_state| !id_state.used && !id_state.is_abandoned());
        let unmade = limits.ours.0 + 1 - limits.unmade.0;
        let unused = unused.map(|id_state| id_state.id).or((unmade > 0).then_some(limits.unmade));
        let blocked_signal = unused.map(|id| match id > limits.theirs {
            true => Frame::Path(limits.theirs, PathFrame::PathsBlocked),
            false => Frame::Path(id, PathFrame::CidsBlocked { next_sequence: 0 }),
        });
        if blocked_signal != limits.blocked_signal.map(|(frame, _)| frame) {
            limits.blocked_signal = blocked_signal.map(|frame| (frame, false));
        }
        let is_full = existing >= self.all.len() + unmade as usize
            || existing as u64 > limits.theirs_at_first.0;
        self.take_stock();
        Err(if is_full { PathError::TooMany } else { PathError::Blocked })
    }

    pub(crate) fn begin_using(&mut self, path: PathId, registration: &mut Registration) {
        self.change(path, |id_state| id_state.used = true);
        self.with_remote(path, |remote| remote.activate(registration));
        self.issue_ids(registration);
    }

    pub(crate) fn set_status(&mut self, path: PathId, status: PathStatus) {
        self.change(path, |id_state| id_state.set_status(status));
    }

    /// See [`PathIdState::override_status`].
    pub(crate) fn override_status(&mut self, path: PathId, status: Option<PathStatus>) {
        self.change(path, |id_state| id_state.override_status(status));
    }

    pub(crate) fn abandon(&mut self, path: PathId, code: u64, registration: &mut Registration) {
        self.change(path, |id_state| id_state.abandon(code, registration));
    }

    /// The peer has [abandoned](Self::abandon) the path too.
    pub(crate) fn on_peer_abandon(&mut self, path: PathId, forget_at: Instant) {
        self.change(path, |id_state| id_state.on_peer_abandon(forget_at));
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// A path whose time is up, and that is to be [forgotten](Self::forget).
    pub(crate) fn expired(&self, now: Instant) -> Option<PathId> {
        self.all
            .iter()
            .find(|id_state| id_state.deadline().is_some_and(|at| at <= now))
            .map(|id_state| id_state.id)
    }

    /// Frees the state of an ID, and allows a new ID in its place.
    pub(crate) fn forget(&mut self, path: PathId, registration: &mut Registration) {
        if let Some(index) = self.all.iter().position(|id_state| id_state.id == path) {
            self.all.remove(index).local.release(registration);
        }
        if let Some(limits) = self.limits.as_mut().filter(|limits| limits.ours < PathId::MAX) {
            (limits.ours, limits.ours_unsent) = (PathId(limits.ours.0 + 1), true);
        }
        self.issue_ids(registration);
    }
}

/// Frames.
impl PathIds {
    /// Checks that a multipath frame is allowed, and may name `path` (multipath §4).
    pub(crate) fn admit(
        &mut self,
        path: PathId,
        frame: &PathFrame<'_>,
    ) -> Result<(), TransportError> {
        let Some(limits) = &self.limits else {
            return Err(ErrorCode::FRAME_ENCODING_ERROR.because("multipath was not negotiated"));
        };
        match frame {
            PathFrame::MaxPathId if (limits.theirs_at_first..=PathId::MAX).contains(&path) => {
                Ok(())
            }
            PathFrame::MaxPathId => violation("an invalid maximum path ID"),
            _ if path > limits.ours => violation("a path ID above the limit"),
            _ => {
                self.make_up_to(path);
                Ok(())
            }
        }
    }

    /// Takes a frame about connection IDs, limits or status. One for a forgotten path is ignored.
    pub(crate) fn on_frame(
        &mut self,
        path: PathId,
        frame: PathFrame<'_>,
        registration: &mut Registration,
    ) -> Result<PathFrameOutcome, TransportError> {
        let ready =
            |path_ids: &Self| path_ids.all.iter().filter(|id_state| id_state.is_ready()).count();
        let ready_before = ready(self);
        let outcome = match frame {
            PathFrame::NewConnectionId { sequence, retire_prior_to, id, reset_token } => {
                let new = RemoteId { sequence, id, reset_token: Some(reset_token) };
                self.change(path, |id_state| id_state.on_new_id(new, retire_prior_to, registration))
            }
            PathFrame::RetireConnectionId(sequence) => {
                self.change(path, |id_state| id_state.local.on_retire(sequence, registration))
            }
            PathFrame::CidsBlocked { next_sequence } => {
                self.get(path).map(|id_state| id_state.on_ids_blocked(next_sequence))
            }
            PathFrame::Status { status, sequence } => {
                let changed = self.change(path, |id_state| id_state.on_status(status, sequence));
                return Ok(if changed == Some(true) {
                    PathFrameOutcome::Status(status)
                } else {
                    PathFrameOutcome::None
                });
            }
            PathFrame::MaxPathId => {
                self.limits.iter_mut().for_each(|limits| limits.theirs = limits.theirs.max(path));
                self.issue_ids(registration);
                None
            }
            PathFrame::PathsBlocked | PathFrame::Ack(_) | PathFrame::Abandon { .. } => None,
        };
        outcome.transpose()?;
        Ok(if ready(self) > ready_before {
            PathFrameOutcome::Ready
        } else {
            PathFrameOutcome::None
        })
    }

    pub(crate) fn on_acked(&mut self, path: PathId, control: PathControl) {
        self.change(path, |id_state| id_state.on_acked(control));
    }

    pub(crate) fn on_lost(&mut self, path: PathId, control: PathControl) {
        self.change(path, |id_state| id_state.on_lost(control));
    }

    pub(crate) fn on_limit_lost(&mut self, limit: PathId) {
        self.limits.iter_mut().for_each(|limits| limits.ours_unsent |= limits.ours == limit);
        self.take_stock();
    }

    fn take_stock(&mut self) {
        let unsent = |it: &Limits| it.ours_unsent || matches!(it.blocked_signal, Some((_, false)));
        self.has_frames = self.limits.as_ref().is_some_and(unsent)
            || self.all.iter().any(PathIdState::has_frames);
        self.deadline = self.all.iter().filter_map(PathIdState::deadline).min();
    }

    #[inline]
    pub(crate) fn has_frames(&self) -> bool {
        self.has_frames
    }

    pub(crate) fn write_frames(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        registration: &Registration,
    ) {
        if !self.has_frames {
            return;
        }
        if let Some(Limits { ours, ours_unsent, blocked_signal, .. }) = &mut self.limits {
            let frame = Frame::Path(*ours, PathFrame::MaxPathId);
            *ours_unsent = *ours_unsent && !packet.push_tracked(frame, SentFrame::MaxPathId(*ours));
            if let Some((frame, sent @ false)) = blocked_signal {
                *sent = packet.push(*frame);
            }
        }
        let multipath = self.is_multipath();
        self.all
            .iter_mut()
            .for_each(|id_state| id_state.write_frames(packet, multipath, registration));
        self.take_stock();
    }
}
