//! Issuing and retiring the connection IDs of one path (RFC 9000 §5.1, multipath §3.2).

use std::collections::VecDeque;

use aws_lc_rs::constant_time::verify_slices_are_equal;

use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::packet::record::{PathControl, SentFrame};
use crate::registry::{Address, Registration};
use crate::types::{ConnectionId, PathId, ResetToken, Route};
use crate::wire::frame::Frame;
use crate::wire::path_frame::PathFrame;

/// How many IDs are active each way, at most.
pub(crate) const ACTIVE_ID_LIMIT: u64 = 5;

/// How many retirements may be unacknowledged (RFC 9000 §5.1.2).
const MAX_RETIRING: usize = 64;

/// The IDs by which the peer reaches us.
pub(crate) struct LocalCids {
    active: Vec<(u64, ConnectionId)>,
    next_sequence: u64,
    to_announce: VecDeque<u64>,
    /// The last few still lead here. A late packet to one would otherwise draw a stateless reset,
    /// which ngtcp2 obeys even for an ID that it has retired.
    retired: VecDeque<ConnectionId>,
}

impl LocalCids {
    /// Starts with IDs that the handshake announces.
    pub(crate) fn new(known: impl IntoIterator<Item = ConnectionId>) -> Self {
        let active: Vec<_> = (0..).zip(known).collect();
        let (to_announce, retired) = Default::default();
        Self { next_sequence: active.len() as u64, active, to_announce, retired }
    }

    #[inline]
    pub(crate) fn contains(&self, id: &[u8]) -> bool {
        self.active.iter().map(|(_, id)| id).chain(&self.retired).any(|known| **known == *id)
    }

    pub(crate) fn all(&self) -> Vec<(u64, ConnectionId)> {
        self.active.clone()
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.active.shrink_to_fit();
        self.to_announce.shrink_to_fit();
    }

    /// Has none of these IDs lead here any more.
    pub(crate) fn release(self, registration: &mut Registration) {
        let all = self.active.into_iter().map(|(_, id)| id).chain(self.retired);
        all.for_each(|id| registration.release(Address::Id(id)));
    }

    /// Issues IDs until the peer has as many as it takes.
    pub(crate) fn replenish(&mut self, peer_limit: u64, registration: &mut Registration) {
        while (self.active.len() as u64) < peer_limit.min(ACTIVE_ID_LIMIT) {
            self.active.push((self.next_sequence, registration.new_id()));
            self.to_announce.push_back(self.next_sequence);
            self.next_sequence += 1;
        }
    }

    pub(crate) fn on_retire(
        &mut self,
        sequence: u64,
        registration: &mut Registration,
    ) -> Result<(), TransportError> {
        if sequence >= self.next_sequence {
            return Err(ErrorCode::PROTOCOL_VIOLATION.because("retired an ID that was not issued"));
        }
        if let Some(index) = self.active.iter().position(|&(active, _)| active == sequence) {
            let count = self.active.len() as u64;
            self.retired.push_front(self.active.remove(index).1);
            for id in self.retired.drain(self.retired.len().min(ACTIVE_ID_LIMIT as usize)..) {
                registration.release(Address::Id(id));
            }
            self.to_announce.retain(|&queued| queued != sequence);
            self.replenish(count, registration);
        }
        Ok(())
    }

    pub(crate) fn on_lost(&mut self, sequence: u64) {
        // One acknowledgement can report the loss of thousands that have been retired since.
        let is_active = self.active.iter().any(|&(active, _)| active == sequence);
        if is_active && !self.to_announce.contains(&sequence) {
            self.to_announce.push_back(sequence);
        }
    }

    pub(crate) fn has_frames(&self) -> bool {
        !self.to_announce.is_empty()
    }

    /// Without multipath, frames name no `path`.
    pub(crate) fn write_frames(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        path: Option<PathId>,
        registration: &Registration,
    ) {
        self.to_announce.retain(|&sequence| {
            let Some(&(_, id)) = self.active.iter().find(|&&(active, _)| active == sequence) else {
                return false;
            };
            let reset_token = registration.reset_token(&id);
            let retire_prior_to = 0;
            let frame = match path {
                Some(path) => Frame::Path(
                    path,
                    PathFrame::NewConnectionId { sequence, retire_prior_to, id, reset_token },
                ),
                None => Frame::NewConnectionId { sequence, retire_prior_to, id, reset_token },
            };
            !packet.push_tracked(frame, record(path, PathControl::NewConnectionId(sequence)))
        });
    }
}

fn record(path: Option<PathId>, control: PathControl) -> SentFrame {
    SentFrame::Path(path.unwrap_or(PathId::FIRST), control)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RemoteId {
    pub(crate) sequence: u64,
    pub(crate) id: ConnectionId,
    pub(crate) reset_token: Option<ResetToken>,
}

/// The IDs by which we reach the peer. They are used in the order of their sequence numbers.
pub(crate) struct RemoteCids {
    current: RemoteId,
    spare: VecDeque<RemoteId>,
    /// The spare ID that has been used for probes, and their route.
    lent: Option<Box<(u64, Route)>>,
    /// IDs up to here are retired, although they may be above the current one.
    skipped: Option<u64>,
    to_retire: VecDeque<u64>,
    /// Retirements that are queued or on their way.
    retiring: Vec<u64>,
}

impl RemoteCids {
    pub(crate) fn new(id: ConnectionId) -> Self {
        Self::starting_with(RemoteId { sequence: 0, id, reset_token: None })
    }

    pub(crate) fn starting_with(current: RemoteId) -> Self {
        Self {
            current,
            spare: VecDeque::new(),
            lent: None,
            skipped: None,
            to_retire: VecDeque::new(),
            retiring: Vec::new(),
        }
    }

    pub(crate) fn current(&self) -> &ConnectionId {
        &self.current.id
    }

    pub(crate) fn all(&self) -> Vec<(u64, ConnectionId)> {
        [&self.current].into_iter().chain(&self.spare).map(|it| (it.sequence, it.id)).collect()
    }

    /// The ID for probing another `route`, which becomes current on moving there. No ID is to be
    /// seen on two routes (RFC 9000 §9.5), unless the peer has left us no choice.
    pub(crate) fn lend(&mut self, route: Route) -> ConnectionId {
        self.skip_lent_elsewhere(route);
        let Some(spare) = self.spare.front() else { return self.current.id };
        self.lent = Some(Box::new((spare.sequence, route)));
        spare.id
    }

    fn skip_lent_elsewhere(&mut self, route: Route) {
        if let Some((sequence, _)) = self.lent.take_if(|lent| lent.1 != route).map(|lent| *lent)
            && self.can_rotate()
            && self.spare.front().is_some_and(|spare| spare.sequence == sequence)
        {
            self.spare.pop_front();
            self.skipped = Some(sequence);
            self.retire(sequence);
        }
    }

    /// Whether a move to other addresses would leave no link to the old ones.
    pub(crate) fn can_rotate(&self) -> bool {
        self.current.id.is_empty()
            || (!self.spare.is_empty() && self.retiring.len() < MAX_RETIRING / 2)
    }

    pub(crate) fn set_first_token(
        &mut self,
        token: Option<ResetToken>,
        registration: &mut Registration,
    ) {
        self.switch_to(RemoteId { reset_token: token, ..self.current }, registration);
    }

    /// Lets a stateless reset for the current ID find us, now that it is going to be used.
    pub(crate) fn activate(&mut self, registration: &mut Registration) {
        self.switch_to(self.current, registration);
    }

    /// Retires them all at once, and without a word (multipath §3.4).
    pub(crate) fn release(mut self, registration: &mut Registration) {
        self.set_first_token(None, registration);
    }

    /// RFC 9000 §10.3.1.
    pub(crate) fn is_stateless_reset(&self, datagram_end: &ResetToken) -> bool {
        self.current
            .reset_token
            .is_some_and(|token| verify_slices_are_equal(&token, datagram_end).is_ok())
    }

    /// RFC 9000 §19.15.
    pub(crate) fn on_new(
        &mut self,
        new: RemoteId,
        retire_prior_to: u64,
        registration: &mut Registration,
    ) -> Result<(), TransportError> {
        if self.current.id.is_empty() {
            return Err(ErrorCode::PROTOCOL_VIOLATION.because("a new ID beside an empty one"));
        }
        let mut known = self.spare.iter().copied().chain(Some(self.current));
        match known.find(|known| known.sequence == new.sequence || known.id == new.id) {
            Some(known) if known == new => {}
            Some(_) => return Err(ErrorCode::PROTOCOL_VIOLATION.because("an ID was issued twice")),
            None if new.sequence < self.current.sequence || Some(new.sequence) <= self.skipped => {
                self.retire(new.sequence)
            }
            None => {
                let at = self.spare.partition_point(|spare| spare.sequence < new.sequence);
                self.spare.insert(at, new);
            }
        }
        while self.current.sequence < retire_prior_to && self.advance(registration) {}
        if self.spare.len() as u64 >= ACTIVE_ID_LIMIT || self.retiring.len() > MAX_RETIRING {
            return Err(ErrorCode::CONNECTION_ID_LIMIT_ERROR.because("too many connection IDs"));
        }
        Ok(())
    }

    /// Moves to an ID that no other route than `route` has seen, if there is one.
    pub(crate) fn rotate(&mut self, route: Route, registration: &mut Registration) -> bool {
        self.skip_lent_elsewhere(route);
        self.can_rotate() && self.advance(registration)
    }

    fn advance(&mut self, registration: &mut Registration) -> bool {
        let Some(next) = self.spare.pop_front() else { return false };
        self.retire(self.current.sequence);
        self.switch_to(next, registration);
        true
    }

    fn switch_to(&mut self, next: RemoteId, registration: &mut Registration) {
        if let Some(token) = self.current.reset_token {
            registration.release(Address::Reset(token));
        }
        if let Some(token) = next.reset_token {
            registration.claim(Address::Reset(token));
        }
        self.current = next;
    }

    fn retire(&mut self, sequence: u64) {
        if !self.retiring.contains(&sequence) {
            self.retiring.push(sequence);
            self.to_retire.push_back(sequence);
        }
    }

    pub(crate) fn on_acked(&mut self, sequence: u64) {
        self.retiring.retain(|&retiring| retiring != sequence);
        self.to_retire.retain(|&queued| queued != sequence);
    }

    pub(crate) fn on_lost(&mut self, sequence: u64) {
        if self.retiring.contains(&sequence) && !self.to_retire.contains(&sequence) {
            self.to_retire.push_back(sequence);
        }
    }

    pub(crate) fn has_frames(&self) -> bool {
        !self.to_retire.is_empty()
    }

    pub(crate) fn write_frames(&mut self, packet: &mut PacketBuilder<'_>, path: Option<PathId>) {
        self.to_retire.retain(|&sequence| {
            let frame = match path {
                Some(path) => Frame::Path(path, PathFrame::RetireConnectionId(sequence)),
                None => Frame::RetireConnectionId(sequence),
            };
            !packet.push_tracked(frame, record(path, PathControl::RetireConnectionId(sequence)))
        });
    }
}
