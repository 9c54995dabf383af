//! Stream halves by ID.

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::types::StreamId;

/// Packets come in runs for one stream, so the last look-up is remembered.
///
/// The hash has no key: a peer can only make as many IDs collide as it may have streams open.
#[derive(Debug)]
pub(super) struct StreamMap<T> {
    halves: Slab<T>,
    slots: FxHashMap<StreamId, usize>,
    last: Option<(StreamId, usize)>,
}

impl<T> Default for StreamMap<T> {
    fn default() -> Self {
        Self { halves: Slab::new(), slots: FxHashMap::default(), last: None }
    }
}

impl<T> StreamMap<T> {
    pub(super) fn insert(&mut self, id: StreamId, half: T) {
        self.slots.insert(id, self.halves.insert(half));
    }

    pub(super) fn remove(&mut self, id: StreamId) {
        if let Some(slot) = self.slots.remove(&id) {
            self.halves.remove(slot);
            self.last = None;
        }
    }

    /// Moves the halves together, unless that would gain little.
    pub(super) fn shrink_to_fit(&mut self) {
        let len = self.halves.len();
        if self.halves.capacity() > len + len / 4 {
            let mut old = std::mem::take(self);
            self.halves.reserve_exact(len);
            old.slots.into_iter().for_each(|(id, slot)| self.insert(id, old.halves.remove(slot)));
        }
    }

    #[inline]
    fn slot(&self, id: StreamId) -> Option<usize> {
        match self.last {
            Some((last, slot)) if last == id => Some(slot),
            _ => self.slots.get(&id).copied(),
        }
    }

    #[inline]
    pub(super) fn get(&self, id: StreamId) -> Option<&T> {
        self.halves.get(self.slot(id)?)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: StreamId) -> Option<&mut T> {
        let slot = self.slot(id)?;
        self.last = Some((id, slot));
        self.halves.get_mut(slot)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.halves.len()
    }

    pub(super) fn contains(&self, id: StreamId) -> bool {
        self.slot(id).is_some()
    }

    pub(super) fn ids(&self) -> Vec<StreamId> {
        self.slots.keys().copied().collect()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.halves.iter().map(|(_, half)| half)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.halves.iter_mut().map(|(_, half)| half)
    }
}
