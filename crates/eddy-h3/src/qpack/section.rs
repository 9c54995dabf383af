//! Reads an encoded field section (RFC 9204 §4.5).

use bytes::{Bytes, BytesMut};

use super::primitive::{Fault, Literal, get_integer};
use super::table::{BAD_INDEX, DynamicTable};
use super::{Field, static_table};

/// A field section whose prefix has been read.
pub(super) struct Section<'a> {
    lines: &'a [u8],
    table: &'a DynamicTable,
    /// The Required Insert Count.
    pub(super) required: u64,
    base: u64,
    /// How much more the decoded section may count.
    budget: usize,
    arena: BytesMut,
}

impl<'a> Section<'a> {
    /// §4.5.1.
    pub(super) fn open(
        mut lines: &'a [u8],
        table: &'a DynamicTable,
        budget: usize,
    ) -> Result<Self, Fault> {
        let required = expand_insert_count(get_integer(&mut lines, 8)?, table)
            .ok_or(Fault::Invalid("the Required Insert Count is impossible"))?;
        let negative = lines.first().is_some_and(|first| first & 0x80 != 0);
        let delta = get_integer(&mut lines, 7)?;
        let base = if negative { required.checked_sub(delta + 1) } else { Some(required + delta) };
        let base = base.ok_or(Fault::Invalid("the Base is negative"))?;
        Ok(Self { lines, table, required, base, budget, arena: BytesMut::new() })
    }

    /// Decodes the field lines, and stops as soon as they exceed the budget.
    pub(super) fn fields(mut self) -> Result<Vec<Field>, Fault> {
        let mut fields = Vec::with_capacity(self.lines.len().min(14));
        while let Some(&first) = self.lines.first() {
            let field = self.line(first)?;
            self.budget = self.budget.checked_sub(field.size()).ok_or(Fault::TooLarge)?;
            fields.push(field);
        }
        Ok(fields)
    }

    fn line(&mut self, first: u8) -> Result<Field, Fault> {
        let flag = |mask: u8| first & mask != 0;
        let (name, sensitive) = match first {
            // §4.5.2, Indexed Field Line
            0x80.. => return self.indexed(flag(0x40), 6),
            // §4.5.4, Literal Field Line with Name Reference
            0x40.. => (self.indexed(flag(0x10), 4)?.name, flag(0x20)),
            // §4.5.6, Literal Field Line with Literal Name
            0x20.. => (self.string(3)?, flag(0x10)),
            // §4.5.3, Indexed Field Line with Post-Base Index
            0x10.. => return self.post_base(4),
            // §4.5.5, Literal Field Line with Post-Base Name Reference
            _ => (self.post_base(3)?.name, flag(0x08)),
        };
        Ok(Field { name, value: self.string(7)?, sensitive })
    }

    fn indexed(&mut self, is_static: bool, bits: u32) -> Result<Field, Fault> {
        let index = get_integer(&mut self.lines, bits)?;
        if is_static {
            static_table::get(index)
        } else {
            self.dynamic(self.base.checked_sub(index + 1))
        }
    }

    fn post_base(&mut self, bits: u32) -> Result<Field, Fault> {
        let index = get_integer(&mut self.lines, bits)?;
        self.dynamic(self.base.checked_add(index))
    }

    /// §2.2.3.
    fn dynamic(&self, absolute: Option<u64>) -> Result<Field, Fault> {
        self.table.get(absolute.filter(|&index| index < self.required).ok_or(BAD_INDEX)?)
    }

    fn string(&mut self, bits: u32) -> Result<Bytes, Fault> {
        if self.arena.capacity() == 0 {
            self.arena.reserve(self.lines.len().saturating_mul(2).min(self.budget));
        }
        Literal::get(&mut self.lines, bits, self.budget)?.decode(&mut self.arena, self.budget)
    }
}

/// Undoes the modulo with which the Required Insert Count is sent (§4.5.1.1).
fn expand_insert_count(encoded: u64, table: &DynamicTable) -> Option<u64> {
    let range = 2 * table.max_entries();
    if encoded == 0 || encoded > range {
        return (encoded == 0).then_some(0);
    }
    let highest = table.inserts() + table.max_entries();
    let count = highest / range * range + encoded - 1;
    let count = if count > highest { count.checked_sub(range)? } else { count };
    (count > 0).then_some(count)
}
