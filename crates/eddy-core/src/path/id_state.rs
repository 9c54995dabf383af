//! What belongs to one path ID, from before its path exists until after it is closed.

use std::time::Instant;

use crate::cid::{LocalCids, RemoteCids, RemoteId};
use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::packet::record::{PathControl, SentFrame};
use crate::registry::Registration;
use crate::types::{PathId, PathStatus};
use crate::wire::frame::Frame;
use crate::wire::path_frame::PathFrame;

pub(crate) struct PathIdState {
    pub(super) id: PathId,
    pub(super) local: LocalCids,
    /// `None` until the peer issues one, and again once the path is abandoned.
    pub(super) remote: Option<RemoteCids>,
    pub(super) used: bool,
    /// What the application has asked for. During a failover, `ours` differs from it.
    preference: PathStatus,
    ours: Announcement,
    ours_unsent: bool,
    theirs: Announcement,
    abandon: Option<Box<Abandon>>,
}

/// The latest PATH_STATUS from one end (multipath §3.3).
#[derive(Clone, Copy, Default)]
struct Announcement {
    status: PathStatus,
    sequence: Option<u64>,
}

/// Both ends send PATH_ABANDON, whoever begins (multipath §3.4).
struct Abandon {
    code: u64,
    unsent: bool,
    acked: bool,
    /// Set when the peer's frame arrives. Its last packets may come until then.
    forget_at: Option<Instant>,
}

impl PathIdState {
    pub(super) fn new(id: PathId, local: LocalCids, remote: Option<RemoteCids>) -> Self {
        let (preference, ours, theirs) = Default::default();
        let used = remote.is_some();
        Self {
            id,
            local,
            remote,
            used,
            preference,
            ours,
            ours_unsent: false,
            theirs,
            abandon: None,
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandon.is_some()
    }

    /// Whether a path can begin here: both ends have issued a connection ID (multipath §3.1).
    pub(super) fn is_ready(&self) -> bool {
        !self.used && self.remote.is_some() && self.local.next_sequence() > 0
    }

    /// Ours, and the peer's.
    pub(super) fn statuses(&self) -> [PathStatus; 2] {
        [self.preference, self.theirs.status]
    }

    pub(super) fn set_status(&mut self, status: PathStatus) {
        if std::mem::replace(&mut self.preference, status) != status {
            self.override_status(None);
        }
    }

    /// Announces `status`, or without one the application's preference.
    pub(super) fn override_status(&mut self, status: Option<PathStatus>) {
        let status = status.unwrap_or(self.preference);
        if status != self.ours.status {
            let sequence = Some(self.ours.sequence.map_or(0, |last| last + 1));
            (self.ours, self.ours_unsent) = (Announcement { status, sequence }, true);
        }
    }

    /// Returns whether the peer's wish has changed.
    pub(super) fn on_status(&mut self, status: PathStatus, sequence: u64) -> bool {
        let new = Announcement { status, sequence: Some(sequence) };
        new.sequence > self.theirs.sequence
            && std::mem::replace(&mut self.theirs, new).status != status
    }

    pub(super) fn on_new_id(
        &mut self,
        new: RemoteId,
        retire_prior_to: u64,
        registration: &mut Registration,
    ) -> Result<(), TransportError> {
        match self.abandon {
            Some(_) => Ok(()),
            None => (self.remote.get_or_insert_with(|| RemoteCids::starting_with(new))).on_new(
                new,
                retire_prior_to,
                registration,
            ),
        }
    }

    pub(super) fn on_ids_blocked(&self, next_sequence: u64) -> Result<(), TransportError> {
        match next_sequence > self.local.next_sequence() {
            true => Err(ErrorCode::PROTOCOL_VIOLATION.because("waits for an ID beyond the next")),
            false => Ok(()),
        }
    }

    /// Does nothing the second time.
    pub(super) fn abandon(&mut self, code: u64, registration: &mut Registration) {
        let abandon = Abandon { code, unsent: true, acked: false, forget_at: None };
        self.abandon.get_or_insert_with(|| Box::new(abandon));
        self.remote.take().into_iter().for_each(|remote| remote.release(registration));
    }

    pub(super) fn on_peer_abandon(&mut self, forget_at: Instant) {
        if let Some(abandon) = &mut self.abandon {
            abandon.forget_at.get_or_insert(forget_at);
        }
    }

    /// When nothing of it is needed any more.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.abandon.as_ref().filter(|abandon| abandon.acked)?.forget_at
    }

    pub(super) fn on_acked(&mut self, control: PathControl) {
        match (control, &mut self.remote, &mut self.abandon) {
            (PathControl::RetireConnectionId(sequence), Some(ids), _) => ids.on_acked(sequence),
            (PathControl::Abandon, _, Some(abandon)) => {
                (abandon.acked, abandon.unsent) = (true, false);
            }
            _ => {}
        }
    }

    pub(super) fn on_lost(&mut self, control: PathControl) {
        match (control, &mut self.remote, &mut self.abandon) {
            (PathControl::NewConnectionId(sequence), ..) => self.local.on_lost(sequence),
            (PathControl::RetireConnectionId(sequence), Some(ids), _) => ids.on_lost(sequence),
            (PathControl::Status(sequence), ..) => {
                self.ours_unsent |= self.ours.sequence == Some(sequence);
            }
            (PathControl::Abandon, _, Some(abandon)) => abandon.unsent = !abandon.acked,
            _ => {}
        }
    }

    pub(super) fn has_frames(&self) -> bool {
        match &self.abandon {
            Some(abandon) => abandon.unsent,
            None => {
                self.ours_unsent
                    || self.local.has_frames()
                    || self.remote.as_ref().is_some_and(RemoteCids::has_frames)
            }
        }
    }

    pub(super) fn write_frames(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        multipath: bool,
        registration: &Registration,
    ) {
        let id = self.id;
        let mut push = |frame, control| {
            packet.push_tracked(Frame::Path(id, frame), SentFrame::Path(id, control))
        };
        if let Some(Abandon { code, unsent, .. }) = self.abandon.as_deref_mut() {
            *unsent = *unsent && !push(PathFrame::Abandon { code: *code }, PathControl::Abandon);
            return;
        }
        if let (Announcement { status, sequence: Some(sequence) }, true) =
            (self.ours, self.ours_unsent)
        {
            self.ours_unsent =
                !push(PathFrame::Status { status, sequence }, PathControl::Status(sequence));
        }
        let path = multipath.then_some(id);
        self.local.write_frames(packet, path, registration);
        self.remote.iter_mut().for_each(|remote| remote.write_frames(packet, path));
    }
}
