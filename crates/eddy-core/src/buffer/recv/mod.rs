//! Reassembles a stream in the memory that the application will read.
//!
//! The unread part of a stream is tiled by blocks. Each has some slack past the offsets that it
//! owns, so that a packet can be decrypted whole to the place of its data. The last block ends
//! wherever a packet happens to end, so data that arrives in order never straddles two blocks.

mod blocks;
mod place;
#[cfg(test)]
mod tests;
mod unordered;

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::pool::Allocator;
use crate::range_set::RangeSet;
use blocks::{Block, Blocks};
pub(crate) use place::{DecryptTarget, FreeRegion, HEADROOM, Headroom};

/// What is decrypted into one free region is counted in 32 bits.
const MAX_FREE_REGION: u64 = 1 << 30;
/// About what a gap takes in memory, and how many are too few to count.
const GAP_SIZE: usize = 32;
const FEW_GAPS: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct RecvBuffer {
    /// Taken out of the blocks to be looked at, but not consumed. It ends where they start.
    peeked: Bytes,
    blocks: Blocks,
    /// The end of the bytes received without a gap.
    prefix: u64,
    /// What has been received beyond a gap.
    ahead: RangeSet,
    /// The application waits for the bytes up to here, in one piece.
    awaited: u64,
    /// How much has arrived since the stream was last idle.
    recent: u64,
    /// What the allocator counts for a stream that [came whole](Self::insert_whole).
    charged: usize,
    /// What the allocator counts for `ahead`.
    charged_for_gaps: usize,
    /// Set once the application reads out of order.
    unordered: Option<Box<unordered::Unordered>>,
}

impl RecvBuffer {
    /// How much the application has consumed.
    pub(crate) fn position(&self) -> u64 {
        self.blocks.start() - self.peeked.len() as u64
    }

    pub(crate) fn prefix(&self) -> u64 {
        self.prefix
    }

    pub(crate) fn awaited(&self) -> u64 {
        self.awaited
    }

    fn highest(&self) -> u64 {
        self.ahead.end().unwrap_or(self.prefix)
    }

    /// The end of what has been received or is awaited.
    #[inline]
    fn in_use(&self) -> u64 {
        self.highest().max(self.awaited)
    }

    /// Counts the list of gaps as memory that the stream holds, if it is long.
    #[inline]
    pub(crate) fn charge_for_gaps(&mut self, allocator: &mut Allocator) {
        let size = self.ahead.len().saturating_sub(FEW_GAPS) * GAP_SIZE;
        allocator.refund(std::mem::replace(&mut self.charged_for_gaps, size));
        allocator.charge(size);
    }

    /// Whether there are more gaps than loss explains: 1024, and one for each kilobyte.
    #[inline]
    pub(crate) fn is_too_fragmented(&self) -> bool {
        self.ahead.len() as u64 > 1024 + (self.highest() - self.prefix) / 1024
    }

    /// Room for a plaintext of `len` bytes that may start with the data at `offset`.
    ///
    /// The offset is not authenticated yet, so this allocates nothing and changes no state.
    #[inline(always)]
    pub(crate) fn decrypt_target(&mut self, offset: u64, len: usize) -> Option<DecryptTarget<'_>> {
        if offset < self.prefix {
            return None;
        }
        let index = self.blocks.index_of(offset);
        let block = self.blocks.get_mut(index)?;
        let (start, end) = (block.index(offset), block.owns.end.min(offset + len as u64));
        let memory = block.memory.get_mut(start..start + len)?;
        let Some(received) = self.ahead.first_reaching(offset).filter(|r| r.start < end) else {
            return Some(DecryptTarget::free(memory));
        };
        // Putting back a gap as well would undo the data that this packet brings for it.
        if received.end < end {
            return None;
        }
        let covered = received.start.saturating_sub(offset) as usize..(end - offset) as usize;
        DecryptTarget::over(memory, covered)
    }

    /// The first offset from this one on that has not been received.
    #[inline]
    pub(crate) fn first_missing(&self, offset: u64) -> u64 {
        self.ahead.first_missing(offset.max(self.prefix))
    }

    /// The free memory from `offset` on, with or without headroom.
    ///
    /// Like [`decrypt_target`](Self::decrypt_target), this allocates nothing and changes no state.
    #[inline]
    pub(crate) fn free_region<'a>(
        &'a mut self,
        offset: u64,
        with_headroom: bool,
        allocator: &'a mut Allocator,
    ) -> Option<FreeRegion<'a>> {
        let next_received = self.ahead.first_reaching(offset).map_or(u64::MAX, |run| run.start);
        if offset < self.prefix || next_received <= offset {
            return None;
        }
        let index = self.blocks.index_of(offset);
        let is_unused = index + 1 == self.blocks.len() && next_received == u64::MAX;
        let block = self.blocks.get_mut(index)?;
        let can_skip = || {
            let leaves_room = self.awaited.max(offset) + (HEADROOM as u64) < block.owns.end;
            is_unused && offset == block.owns.start && block.is_pooled() && leaves_room
        };
        let (headroom, start) = match block.index(offset) {
            index if !with_headroom => (Headroom::None, index),
            index @ HEADROOM.. => (Headroom::Borrowed, index - HEADROOM),
            // What lay before the block has been lent out, so the data moves up instead.
            _ => (can_skip().then_some(Headroom::Spare)?, 0),
        };
        let len = (next_received - offset).min(MAX_FREE_REGION) as usize + headroom.len();
        let end = block.memory.len().min(start + len);
        let (memory, copied) = (&mut block.memory[start..end], &mut allocator.copied);
        Some(FreeRegion { offset, memory, headroom, copied })
    }

    /// Gives up the first [`HEADROOM`] bytes of the last block, as its [`FreeRegion`] has asked.
    pub(crate) fn skip_headroom(&mut self) {
        self.blocks.skip_in_last(HEADROOM);
    }

    /// Accepts authenticated data that was decrypted to its place.
    #[inline]
    pub(crate) fn commit(&mut self, data: Range<u64>, allocator: &mut Allocator) {
        let index = self.blocks.index_of(data.start);
        let block = &mut self.blocks[index];
        if data.end > block.owns.end {
            let (offset, spilled) =
                (block.owns.end, block.index(block.owns.end)..block.index(data.end));
            let memory = std::mem::take(&mut block.memory);
            self.copy_in(offset, &memory[spilled], allocator);
            self.blocks[index].memory = memory;
        }
        self.mark(data);
    }

    /// Accepts authenticated data that lies elsewhere. The caller bounds `offset`.
    pub(crate) fn insert(&mut self, offset: u64, data: &[u8], allocator: &mut Allocator) {
        let new = offset.max(self.prefix)..offset + data.len() as u64;
        if new.is_empty() || self.ahead.covers(new.clone()) {
            return;
        }
        self.copy_in(new.start, &data[(new.start - offset) as usize..], allocator);
        self.mark(new);
    }

    /// Accepts a stream that is whole in one frame, such as most requests. Nothing more can arrive, so
    /// it gets no block unless it has one already.
    pub(crate) fn insert_whole(&mut self, data: &[u8], allocator: &mut Allocator) {
        if self.prefix > 0 || self.blocks.len() > 0 {
            return self.insert(0, data, allocator);
        }
        allocator.copied += data.len() as u64;
        allocator.charge(data.len());
        (self.peeked, self.charged) = (Bytes::copy_from_slice(data), data.len());
        self.prefix = data.len() as u64;
        self.blocks.skip_to(self.prefix);
    }

    fn copy_in(&mut self, offset: u64, data: &[u8], allocator: &mut Allocator) {
        allocator.copied += data.len() as u64;
        while self.blocks.end() < offset + data.len() as u64 {
            self.add_block(offset.saturating_sub(self.blocks.end()), allocator);
        }
        self.blocks.write(offset, data);
    }

    #[inline]
    fn mark(&mut self, received: Range<u64>) {
        self.recent += received.end - received.start;
        match received.start <= self.prefix {
            true => self.prefix = self.ahead.extend_run(self.prefix.max(received.end)),
            false => {
                self.unordered.iter_mut().for_each(|it| it.fresh.insert(received.clone()));
                self.ahead.insert(received);
            }
        }
    }

    /// Makes sure that the packet after the highest one has memory to be decrypted to.
    #[inline]
    pub(crate) fn prepare_for_more(&mut self, allocator: &mut Allocator) {
        if self.blocks.end() < self.highest() + allocator.slack as u64 {
            self.add_block(0, allocator);
        }
    }

    /// The block is sized by the `gap` that it has to bridge, or by what has really arrived.
    fn add_block(&mut self, gap: u64, allocator: &mut Allocator) {
        self.blocks.append(self.in_use(), gap.max(8 * self.recent), allocator);
    }

    /// Has the next data arrive at the start of the block, if the application has let go of all
    /// that it has read. A reader that keeps up then goes over the same few cache lines.
    ///
    /// Among many busy streams it keeps only a small block, so that all take turns in one large one.
    pub(crate) fn rewind(&mut self, allocator: &mut Allocator) {
        if self.in_use() <= self.blocks.start() {
            self.blocks.rewind(allocator);
        }
    }

    /// Takes up to `max` of the received bytes at the start of the first block.
    fn take(&mut self, max: usize, allocator: &mut Allocator) -> BytesMut {
        let end = self.prefix.min(self.blocks.start().saturating_add(max as u64));
        self.blocks.take(end, allocator)
    }

    /// The next unconsumed bytes. Empty if there are none yet.
    pub(crate) fn peek(&mut self, allocator: &mut Allocator) -> &Bytes {
        if self.peeked.is_empty() {
            self.peeked = self.take(usize::MAX, allocator).freeze();
        }
        &self.peeked
    }

    /// Consumes up to `len` bytes, and drops them.
    pub(crate) fn consume(&mut self, len: usize, allocator: &mut Allocator) {
        let end = self.position().saturating_add(len as u64).min(self.prefix);
        while self.position() < end {
            self.read((end - self.position()) as usize, allocator);
        }
    }

    /// Consumes up to `max` bytes. Empty if there are none yet.
    pub(crate) fn read(&mut self, max: usize, allocator: &mut Allocator) -> Bytes {
        match self.peeked.len() {
            0 => self.take(max, allocator).freeze(),
            len if len <= max => {
                allocator.refund(std::mem::take(&mut self.charged));
                std::mem::take(&mut self.peeked)
            }
            _ => self.peeked.split_to(max),
        }
    }

    /// Like [`read`](Self::read), but gives up the memory for good if it was the application's.
    pub(crate) fn read_mut(&mut self, max: usize, allocator: &mut Allocator) -> BytesMut {
        if self.peeked.is_empty() && self.blocks.first().is_some_and(|block| !block.is_pooled()) {
            return self.take(max, allocator);
        }
        let bytes = self.read(max, allocator);
        allocator.copied += bytes.len() as u64;
        BytesMut::from(&bytes[..])
    }

    /// Arranges that the next `len` bytes will be read in one piece. `None` if the system has no
    /// memory for that.
    pub(crate) fn gather(&mut self, len: usize, allocator: &mut Allocator) -> Option<()> {
        let end = self.position().saturating_add(len as u64);
        let in_one_piece = match self.peeked.is_empty() {
            true => len == 0 || self.blocks.first().is_some_and(|block| end <= block.owns.end),
            false => end <= self.blocks.start(),
        };
        if in_one_piece {
            self.awaited = end;
        } else {
            let memory = bytemuck::try_zeroed_vec(len.checked_add(allocator.slack)?).ok()?;
            self.adopt(Bytes::from(memory).into(), len, allocator);
        }
        Some(())
    }

    /// Makes `memory` the home of the next `len` bytes, and moves there those already received.
    pub(crate) fn adopt(&mut self, mut memory: BytesMut, len: usize, allocator: &mut Allocator) {
        let start = self.position();
        let end = start + len as u64;
        let peeked = std::mem::take(&mut self.peeked);
        let (moved, beyond) = peeked.split_at(len.min(peeked.len()));
        memory[..moved.len()].copy_from_slice(moved);
        allocator.copied += peeked.len() as u64;
        if !beyond.is_empty() {
            self.blocks.prepend(Block::outside_pool(end..self.blocks.start(), beyond.into()));
        }
        self.move_out(start..end, &mut memory, allocator);
        // As the last block, it owns its slack too.
        let owned = if self.blocks.len() == 0 { memory.len() } else { len };
        self.blocks.prepend(Block::outside_pool(start..start + owned as u64, memory));
        self.awaited = end;
    }

    /// Takes `offsets` out of the blocks, and copies those that have been received to `home`.
    fn move_out(&mut self, offsets: Range<u64>, home: &mut [u8], allocator: &mut Allocator) {
        while self.blocks.first().is_some_and(|block| block.owns.start < offsets.end) {
            let from = self.blocks.start();
            let old = self.blocks.take(offsets.end, allocator);
            let to = self.blocks.start();
            for received in std::iter::once(0..self.prefix).chain(self.ahead.touching(from..to)) {
                let (low, high) = (received.start.max(from), received.end.min(to));
                if low < high {
                    let bytes = &old[(low - from) as usize..(high - from) as usize];
                    home[(low - offsets.start) as usize..][..bytes.len()].copy_from_slice(bytes);
                    allocator.copied += bytes.len() as u64;
                }
            }
        }
    }

    /// Stops waiting for a piece of a certain length.
    pub(crate) fn await_any(&mut self) {
        self.awaited = 0;
    }

    /// Gives the blocks back if nothing in them is unread or awaited.
    pub(crate) fn shrink(&mut self, allocator: &mut Allocator) {
        if self.in_use() <= self.blocks.start() {
            self.blocks.release(allocator);
            self.recent = 0;
        }
    }

    /// Drops all data for good.
    pub(crate) fn discard(&mut self, allocator: &mut Allocator) {
        self.blocks.release(allocator);
        allocator.refund(self.charged + self.charged_for_gaps);
        *self =
            Self { blocks: Blocks::empty_at(self.prefix), prefix: self.prefix, ..Self::default() };
    }
}
