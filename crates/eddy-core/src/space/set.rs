//! All number spaces of a connection, and which path takes each one's acknowledgements.

use std::ops::{Index, IndexMut};
use std::time::Instant;

use super::numbers::NumberSpace;
use super::received::Received;
use crate::ack_policy::AckPolicy;
use crate::error::TransportError;
use crate::packet::builder::PacketBuilder;
use crate::types::{Epoch, PacketKind, PathId};
use crate::wire::frame::AckFrequency;

/// The two spaces of the handshake, then one for each path, or one that all paths share.
///
/// An index is good until a space is removed, which only a timer does.
pub(crate) struct Spaces {
    all: Vec<NumberSpace>,
    /// Where the spaces of 1-RTT packets begin: zero once those of the handshake are forgotten.
    data: usize,
    policy: AckPolicy,
    shared: bool,
    /// Whether any space but the first path's has existed. Until then plain ACK frames will do.
    several: bool,
    /// The peer's latest request, which holds for spaces to come as well.
    requested: Option<AckFrequency>,
}

/// The paths of a connection, as far as acknowledgements care.
#[derive(Clone, Copy)]
pub(crate) struct ReturnPaths<'a> {
    /// The path of the packet that is being written.
    pub(crate) this: PathId,
    /// The paths that work. The first also acknowledges for all that do not.
    pub(crate) live: &'a [PathId],
}

impl ReturnPaths<'_> {
    /// Has one packet take the acknowledgements of every path.
    pub(crate) const FOR_ALL: Self = Self { this: PathId::NONE, live: &[PathId::NONE] };

    /// An acknowledgement returns where its packets came from, so that RTT samples are steady.
    #[inline]
    fn serves(&self, space: &NumberSpace) -> bool {
        match self.live.first() {
            Some(&stand_in) if !self.live.contains(&space.home) => self.this == stand_in,
            _ => self.this == space.home,
        }
    }
}

impl Spaces {
    /// `random` places the first packet number to be skipped.
    pub(crate) fn new(policy: AckPolicy, random: u8) -> Self {
        let space = |epoch| match epoch {
            Epoch::Data => NumberSpace::for_data(PathId::FIRST, policy, random),
            _ => NumberSpace::for_handshake(),
        };
        let all = Epoch::ALL.map(space).into();
        let data = Epoch::Data as usize;
        Self { all, data, policy, shared: false, several: false, requested: None }
    }

    /// Has all paths use the first one's space.
    pub(crate) fn share(&mut self) {
        self.shared = true;
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared
    }

    /// The index of the space that 1-RTT packets on `path` belong to.
    #[inline]
    pub(crate) fn index_of(&self, path: PathId) -> Option<usize> {
        let found =
            self.all[self.data..].iter().position(|space| self.shared || space.path() == path);
        found.map(|index| self.data + index)
    }

    /// Like [`index_of`](Self::index_of), for any epoch.
    #[inline]
    pub(crate) fn index_in(&self, epoch: Epoch, path: PathId) -> Option<usize> {
        match epoch {
            Epoch::Data => self.index_of(path),
            _ => (self.data > 0).then_some(epoch as usize),
        }
    }

    pub(crate) fn of_handshake(&self, epoch: Epoch) -> Option<&NumberSpace> {
        self.all[..self.data].get(epoch as usize)
    }

    pub(crate) fn of_handshake_mut(&mut self, epoch: Epoch) -> Option<&mut NumberSpace> {
        self.all[..self.data].get_mut(epoch as usize)
    }

    pub(crate) fn forget_handshake(&mut self) {
        self.all.drain(..std::mem::take(&mut self.data));
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.all.shrink_to_fit();
    }

    pub(crate) fn add(&mut self, path: PathId, random: u8) {
        if self.shared {
            return self.all[self.data].on_second_path();
        }
        let mut space = NumberSpace::for_data(path, self.policy, random);
        self.requested.into_iter().for_each(|request| space.received.follow(request));
        self.all.push(space);
        self.several = true;
    }

    pub(crate) fn remove(&mut self, path: PathId) {
        if let Some(index) = self.index_of(path).filter(|_| !self.shared) {
            self.all.remove(index);
        }
        self.all.iter_mut().for_each(|space| space.echoes.retain(|&echo| echo != path));
    }

    pub(crate) fn on_ack_frequency(&mut self, request: AckFrequency) -> Result<(), TransportError> {
        Received::check(request)?;
        if self.requested.is_none_or(|known| known.sequence < request.sequence) {
            self.requested = Some(request);
            self.all[self.data..].iter_mut().for_each(|space| space.received.follow(request));
        }
        Ok(())
    }

    /// Whether an acknowledgement is worth a packet of this `kind` of its own.
    #[inline]
    pub(crate) fn is_ack_due(&self, kind: PacketKind, paths: ReturnPaths<'_>) -> bool {
        match kind {
            PacketKind::OneRtt => self.all[self.data..].iter().any(|space| {
                (space.received.is_ack_due() && paths.serves(space))
                    || space.echoes.contains(&paths.this)
            }),
            _ => self.of_handshake(kind.epoch()).is_some_and(|it| it.received.is_ack_due()),
        }
    }

    /// Whether a packet that goes anyway would have an acknowledgement to carry.
    #[inline]
    pub(crate) fn owes_acks(&self, kind: PacketKind, paths: ReturnPaths<'_>) -> bool {
        match kind {
            PacketKind::OneRtt => self.all[self.data..].iter().any(|space| {
                (space.received.is_owed() && paths.serves(space)) || !space.echoes.is_empty()
            }),
            _ => self.of_handshake(kind.epoch()).is_some_and(|it| it.received.is_owed()),
        }
    }

    /// Adds the acknowledgements that are [owed](Self::owes_acks) on a packet's path.
    #[inline]
    pub(crate) fn write_acks(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        paths: ReturnPaths<'_>,
        now: Instant,
    ) {
        if packet.kind() != PacketKind::OneRtt {
            let space = self.of_handshake_mut(packet.kind().epoch());
            space.map(|space| space.write_ack(packet, false, now));
            return;
        }
        for space in &mut self.all[self.data..] {
            let is_owed = space.received.is_owed() && paths.serves(space);
            if !(is_owed || space.echoes.contains(&paths.this))
                || !space.write_ack(packet, self.several, now)
            {
                continue;
            }
            if is_owed && self.policy.duplicate {
                paths.live.clone_into(&mut space.echoes);
            }
            space.echoes.retain(|&echo| echo != paths.this);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.all[self.data..].iter().filter_map(|space| space.received.deadline()).min()
    }

    pub(crate) fn on_timeout(&mut self, now: Instant) {
        self.all[self.data..].iter_mut().for_each(|space| space.received.on_timeout(now));
    }
}

impl Index<usize> for Spaces {
    type Output = NumberSpace;

    #[inline]
    fn index(&self, index: usize) -> &NumberSpace {
        &self.all[index]
    }
}

impl IndexMut<usize> for Spaces {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut NumberSpace {
        &mut self.all[index]
    }
}
