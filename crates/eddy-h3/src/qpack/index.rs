//! The encoder's copy of the dynamic table (RFC 9204 §3.2), and its memory of what it left out.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::{FIELD_OVERHEAD, FieldRef};

#[derive(Debug)]
struct Entry {
    /// The name, then the value.
    text: Box<[u8]>,
    name_length: usize,
    /// The size of all entries before it, evicted or not.
    position: u64,
}

/// Entries by their absolute index. A table of the usual size is searched faster than a field is
/// hashed, because lengths rule out most entries.
#[derive(Debug, Default)]
pub(super) struct Index {
    /// Oldest first.
    entries: VecDeque<Entry>,
    evicted: u64,
    /// The position of the next entry.
    end: u64,
    capacity: usize,
}

impl Index {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn inserts(&self) -> u64 {
        self.evicted + self.entries.len() as u64
    }

    /// Whether `field` would leave room for others.
    pub(super) fn suits(&self, field: FieldRef<'_>) -> bool {
        field.size() <= self.capacity / 2
    }

    /// The newest entry below `limit` that holds `field`.
    pub(super) fn find(&self, field: FieldRef<'_>, limit: u64) -> Option<u64> {
        self.newest(limit, |entry| {
            entry.text.len() + FIELD_OVERHEAD == field.size()
                && entry.text.split_at(entry.name_length) == (field.name, field.value)
        })
    }

    /// The newest entry below `limit` that has `name`.
    pub(super) fn find_name(&self, name: &[u8], limit: u64) -> Option<u64> {
        self.newest(limit, |entry| entry.text[..entry.name_length] == *name)
    }

    fn newest(&self, limit: u64, matches: impl Fn(&Entry) -> bool) -> Option<u64> {
        let count = limit.min(self.inserts()).saturating_sub(self.evicted) as usize;
        Some(self.evicted + self.entries.range(..count).rposition(matches)? as u64)
    }

    /// Whether the entry is in the quarter of the table that is evicted next.
    pub(super) fn is_old(&self, index: u64) -> bool {
        let entry = &self.entries[(index - self.evicted) as usize];
        self.end - entry.position > self.capacity as u64 * 3 / 4
    }

    /// Adds a field that [suits](Self::suits), if evicting entries below `evictable` makes room.
    pub(super) fn insert(&mut self, field: FieldRef<'_>, evictable: u64) -> bool {
        let end = self.end + field.size() as u64;
        let victims = self.entries.partition_point(|e| end - e.position > self.capacity as u64);
        if victims > 0 && self.evicted + victims as u64 > evictable {
            return false;
        }
        self.entries.drain(..victims);
        self.evicted += victims as u64;
        let text = [field.name, field.value].concat().into();
        self.entries.push_back(Entry { text, name_length: field.name.len(), position: self.end });
        self.end = end;
        true
    }
}

/// Fingerprints of the last fields that were not inserted. A wrong match costs only table space.
#[derive(Debug)]
pub(super) struct Recent([u16; 64]);

impl Default for Recent {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl Recent {
    /// Notes `field`, and says whether it was here already.
    pub(super) fn repeats(&mut self, field: FieldRef<'_>) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((field.name, field.value));
        let (slot, fingerprint) = (hash as usize % self.0.len(), (hash >> 48) as u16);
        std::mem::replace(&mut self.0[slot], fingerprint) == fingerprint
    }
}
