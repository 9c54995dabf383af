//! Who sends next. In a round, each connection that has work gets one turn of a few bursts.

use std::time::Instant;

use super::{ConnectionOwner, RELEASE_AFTER, Shard};
use crate::io::Transmit;
use crate::types::{ConnectionHandle, Route};

/// Then other connections, and the application, get their turn.
const BURSTS_PER_TURN: u8 = 4;

pub(super) struct Turn {
    handle: ConnectionHandle,
    bursts: u8,
    /// Whether it has been put off once, for the application to write first.
    was_deferred: bool,
}

impl Turn {
    pub(super) fn new(handle: ConnectionHandle) -> Self {
        Self { handle, bursts: 0, was_deferred: false }
    }
}

/// Why a turn has ended.
#[derive(Clone, Copy, PartialEq)]
enum TurnEnd {
    /// It has had its share of bursts.
    Interrupted,
    /// None of the connection's sockets has room.
    Blocked,
    /// The connection has nothing more to send for now.
    Done,
    /// The connection has ended, and owes the peer nothing.
    Silent,
    Drained,
}

/// Sending.
impl<C: ConnectionOwner> Shard<C> {
    /// Writes the round's next burst of up to `max_datagrams` to `buf`, which should hold 64 KiB.
    /// With it comes its connection, if it has one. `None` ends the round.
    ///
    /// A connection none of whose routes `has_room` waits for
    /// [`handle_writable`](Self::handle_writable).
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        max_datagrams: usize,
        buf: &mut [u8],
        has_room: impl Fn(Route) -> bool,
    ) -> Option<(Transmit, Option<ConnectionHandle>)> {
        let turns_left = self.round.unwrap_or_else(|| self.begin_round(now));
        self.round = Some(turns_left);
        while let Some((route, datagram)) = self.responses.pop_front() {
            let len = datagram.len();
            if let Some(buf) = buf.get_mut(..len) {
                buf.copy_from_slice(&datagram);
                return Some((Transmit { route, ecn: None, len, segment_size: len }, None));
            }
        }
        for turns_left in (1..=turns_left).rev() {
            let turn = self.turns.pop_front()?;
            let handle = turn.handle;
            if let Some(transmit) = self.continue_turn(turn, now, max_datagrams, buf, &has_room) {
                self.round = Some(turns_left);
                return Some((transmit, Some(handle)));
            }
        }
        self.round = None;
        None
    }

    /// A socket that was full has room, or is gone.
    pub fn handle_writable(&mut self) {
        for handle in std::mem::take(&mut self.blocked) {
            if let Some(entry) = self.connections.get_mut(&handle) {
                entry.schedule(&mut self.turns);
            }
        }
    }

    /// Returns how many turns the round has.
    fn begin_round(&mut self, now: Instant) -> usize {
        let work = &self.endpoint.registry.work;
        let mut forwarded = work.take(|handle| self.turns.push_back(Turn::new(handle)));
        while let Some(mut owned) = forwarded.pop() {
            self.handle_batch(now, owned.batch());
        }
        self.drained.clear();
        self.has_received = false;
        self.turns.len()
    }

    /// The next burst of a `turn`, which then stays the first. `None` if the turn is over.
    fn continue_turn(
        &mut self,
        turn: Turn,
        now: Instant,
        max_datagrams: usize,
        buf: &mut [u8],
        has_room: impl Fn(Route) -> bool,
    ) -> Option<Transmit> {
        let owner = &mut self.connections.get_mut(&turn.handle)?.owner;
        if turn.bursts == 0 && owner.dispatch_events(now) && !turn.was_deferred {
            self.turns.push_back(Turn { was_deferred: true, ..turn });
            return None;
        }
        let mut connection = owner.connection();
        let end = if turn.bursts == BURSTS_PER_TURN {
            TurnEnd::Interrupted
        } else if !connection.is_drained() && connection.routes().map(has_room).max() == Some(false)
        {
            TurnEnd::Blocked
        } else if let Some(transmit) = connection.poll_transmit(now, max_datagrams, buf) {
            self.turns.push_front(Turn { bursts: turn.bursts + 1, ..turn });
            return Some(transmit);
        } else if connection.is_drained() {
            TurnEnd::Drained
        } else if connection.is_silent() {
            TurnEnd::Silent
        } else {
            TurnEnd::Done
        };
        // Under the same lock as the poll, so that a write after it schedules another turn.
        connection.is_scheduled = false;
        self.shortest_rtt = self.shortest_rtt.min(connection.min_rtt());
        drop(connection);
        self.end_turn(turn.handle, end, now);
        None
    }

    /// Wakes the connection's application, and sets its timer.
    fn end_turn(&mut self, handle: ConnectionHandle, end: TurnEnd, now: Instant) {
        let Some(entry) = self.connections.get_mut(&handle) else { return };
        if entry.owner.dispatch_events(now) || end == TurnEnd::Interrupted {
            entry.schedule(&mut self.turns);
        }
        if let Some(deadline) = entry.owner.poll_timeout(now) {
            self.timers.schedule(handle, &mut entry.timer, deadline);
        }
        if matches!(end, TurnEnd::Silent | TurnEnd::Drained) {
            self.active -= usize::from(std::mem::take(&mut entry.is_active));
        }
        if end == TurnEnd::Blocked {
            self.blocked.insert(handle);
        } else if end == TurnEnd::Drained {
            self.timers.cancel(handle, entry.timer);
            self.blocked.remove(&handle);
            self.drained.extend(self.connections.remove(&handle).map(|entry| entry.owner));
            self.release_at.get_or_insert_with(|| now + RELEASE_AFTER);
        }
    }
}
