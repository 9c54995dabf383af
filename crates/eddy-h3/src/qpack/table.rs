//! The decoder's dynamic table (RFC 9204 §3.2), and the instructions that fill it (§4.3).

use std::collections::VecDeque;

use bytes::BytesMut;

use super::primitive::{Fault, Literal, get_integer};
use super::{FIELD_OVERHEAD, Field, static_table};

pub(super) const BAD_INDEX: Fault = Fault::Invalid("a dynamic table index is out of range");

#[derive(Debug, Default)]
pub(super) struct DynamicTable {
    /// Oldest first.
    entries: VecDeque<Field>,
    size: usize,
    capacity: usize,
    max_capacity: usize,
    inserts: u64,
}

impl DynamicTable {
    pub(super) fn new(max_capacity: usize) -> Self {
        Self { max_capacity, ..Self::default() }
    }

    /// How many entries have ever been inserted.
    pub(super) fn inserts(&self) -> u64 {
        self.inserts
    }

    /// §4.5.1.1.
    pub(super) fn max_entries(&self) -> u64 {
        (self.max_capacity / FIELD_OVERHEAD) as u64
    }

    /// Looks an entry up by its absolute index (§3.2.4).
    pub(super) fn get(&self, index: u64) -> Result<Field, Fault> {
        let evicted = self.inserts - self.entries.len() as u64;
        let position = index.checked_sub(evicted).and_then(|p| usize::try_from(p).ok());
        position.and_then(|position| self.entries.get(position)).cloned().ok_or(BAD_INDEX)
    }

    /// Executes the encoder instruction at the front of `input`, which starts with `first`.
    pub(super) fn execute(&mut self, first: u8, input: &mut &[u8]) -> Result<(), Fault> {
        let limit = self.capacity;
        // An arena each, so that evicting an entry frees its memory.
        let decode = |literal: Literal<'_>| literal.decode(&mut BytesMut::new(), limit);
        let field = match first {
            // §4.3.2, Insert with Name Reference
            0x80.. => {
                let index = get_integer(input, 6)?;
                let named = if first & 0x40 != 0 {
                    static_table::get(index)
                } else {
                    self.relative(index)
                }?;
                Field { value: decode(Literal::get(input, 7, limit)?)?, ..named }
            }
            // §4.3.3, Insert with Literal Name
            0x40.. => {
                let (name, value) =
                    (Literal::get(input, 5, limit)?, Literal::get(input, 7, limit)?);
                Field { name: decode(name)?, value: decode(value)?, sensitive: false }
            }
            // §4.3.1, Set Dynamic Table Capacity
            0x20.. => return self.set_capacity(get_integer(input, 5)?),
            // §4.3.4, Duplicate
            _ => self.relative(get_integer(input, 5)?)?,
        };
        self.insert(field)
    }

    /// §3.2.5.
    fn relative(&self, index: u64) -> Result<Field, Fault> {
        self.get(self.inserts.checked_sub(index + 1).ok_or(BAD_INDEX)?)
    }

    fn set_capacity(&mut self, capacity: u64) -> Result<(), Fault> {
        if capacity > self.max_capacity as u64 {
            return Err(Fault::Invalid("the table capacity exceeds the limit"));
        }
        self.capacity = capacity as usize;
        self.evict_to(self.capacity);
        Ok(())
    }

    fn insert(&mut self, field: Field) -> Result<(), Fault> {
        self.evict_to(self.capacity.checked_sub(field.size()).ok_or(Fault::TooLarge)?);
        self.size += field.size();
        self.entries.push_back(field);
        self.inserts += 1;
        Ok(())
    }

    fn evict_to(&mut self, size: usize) {
        while self.size > size
            && let Some(oldest) = self.entries.pop_front()
        {
            self.size -= oldest.size();
        }
    }
}
