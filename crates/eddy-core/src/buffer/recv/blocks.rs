//! The memory that tiles the unread part of a stream. It knows nothing of what has arrived.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};

use bytes::{Buf, BytesMut};

use crate::buffer::pool::{self, Allocator, SizeClass};
use crate::spare::shrink_excess_capacity;

#[derive(Debug)]
pub(super) struct Block {
    /// The offsets that live here. `memory[0]` is the first.
    pub(super) owns: Range<u64>,
    pub(super) memory: BytesMut,
    /// `None` if the memory is not the pool's. The pool relies on this to skip zeroing.
    class: Option<SizeClass>,
}

impl Block {
    pub(super) fn outside_pool(owns: Range<u64>, memory: BytesMut) -> Self {
        Self { owns, memory, class: None }
    }

    #[inline]
    pub(super) fn is_pooled(&self) -> bool {
        self.class.is_some()
    }

    #[inline]
    pub(super) fn index(&self, offset: u64) -> usize {
        (offset - self.owns.start) as usize
    }

    /// Splits off the offsets below `end`.
    fn split_to(&mut self, end: u64) -> BytesMut {
        let part = self.memory.split_to(self.index(end));
        self.owns.start = end;
        part
    }

    fn release(self, allocator: &mut Allocator) {
        if let Some(class) = self.class {
            allocator.put(class, self.memory);
        }
    }
}

/// Blocks in the order of their offsets, without a gap.
#[derive(Debug, Default)]
pub(super) struct Blocks {
    start: u64,
    list: VecDeque<Block>,
}

impl Blocks {
    pub(super) fn empty_at(start: u64) -> Self {
        Self { start, list: VecDeque::new() }
    }

    /// Where the first block starts. Everything before has been taken out.
    #[inline]
    pub(super) fn start(&self) -> u64 {
        self.start
    }

    /// Where the last block ends.
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.list.back().map_or(self.start, |block| block.owns.end)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&Block> {
        self.list.front()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut Block> {
        self.list.get_mut(index)
    }

    /// The index of the block that owns `offset`, or one past the last.
    #[inline]
    pub(super) fn index_of(&self, offset: u64) -> usize {
        match self.list.back() {
            Some(last) if last.owns.contains(&offset) => self.list.len() - 1,
            _ => self.list.partition_point(|block| block.owns.end <= offset),
        }
    }

    /// Copies `data` to its place, which the blocks must cover.
    #[inline]
    pub(super) fn write(&mut self, mut offset: u64, mut data: &[u8]) {
        let first = self.index_of(offset);
        for block in self.list.range_mut(first..) {
            let (start, end) = (block.index(offset), block.index(block.owns.end));
            let (here, later) = data.split_at(data.len().min(end - start));
            block.memory[start..start + here.len()].copy_from_slice(here);
            if later.is_empty() {
                break;
            }
            (offset, data) = (block.owns.end, later);
        }
    }

    /// Adds a block of up to `wanted` bytes. The one before keeps a packet's slack past its end,
    /// as far as that leaves it the offsets below `in_use`.
    #[inline]
    pub(super) fn append(&mut self, in_use: u64, wanted: u64, allocator: &mut Allocator) {
        let with_slack = self.end().saturating_sub(allocator.slack as u64);
        let mut start = with_slack.max(in_use).min(self.end());
        if let Some(last) = self.list.back_mut() {
            start = start.max(last.owns.start);
            last.owns.end = start;
            if last.owns.is_empty() {
                self.list.pop_back().into_iter().for_each(|block| block.release(allocator));
            }
        }
        let (class, memory) = allocator.take(wanted);
        let owns = start..start + memory.len() as u64;
        self.list.push_back(Block { owns, memory, class: Some(class) });
    }

    /// Has the next block start at `start`. There must be none yet.
    #[inline]
    pub(super) fn skip_to(&mut self, start: u64) {
        self.start = start;
    }

    /// Gives up the first `len` bytes of the last block, which must hold no data.
    #[inline]
    pub(super) fn skip_in_last(&mut self, len: usize) {
        if let Some(block) = self.list.back_mut() {
            block.memory.advance(len);
            block.owns.end -= len as u64;
        }
    }

    /// Starts over in a lone block of the pool, which must hold no data, or trades it for a small
    /// one if other streams need it.
    #[inline]
    pub(super) fn rewind(&mut self, allocator: &mut Allocator) {
        if self.list.len() == 1
            && let Some(Block { owns, memory, class: Some(class) }) = self.list.front_mut()
        {
            pool::rewind(memory, *class);
            if allocator.should_share(*class, memory) {
                let (small_class, small) = allocator.take(0);
                allocator
                    .put(std::mem::replace(class, small_class), std::mem::replace(memory, small));
            }
            owns.end = owns.start + memory.len() as u64;
        }
    }

    /// Takes the offsets below `end` out of the first block.
    #[inline]
    pub(super) fn take(&mut self, end: u64, allocator: &mut Allocator) -> BytesMut {
        let Some(block) = self.list.front_mut() else { return BytesMut::new() };
        self.start = end.min(block.owns.end);
        let part = block.split_to(self.start);
        if block.owns.is_empty() {
            self.list.pop_front().into_iter().for_each(|block| block.release(allocator));
            shrink_excess_capacity(&mut self.list);
        }
        part
    }

    /// Adds a block that ends where the others start, or anywhere if there are none.
    pub(super) fn prepend(&mut self, block: Block) {
        self.start = block.owns.start;
        if !block.owns.is_empty() {
            self.list.push_front(block);
        }
    }

    #[inline]
    pub(super) fn release(&mut self, allocator: &mut Allocator) {
        std::mem::take(&mut self.list).into_iter().for_each(|block| block.release(allocator));
    }
}

impl Index<usize> for Blocks {
    type Output = Block;

    #[inline]
    fn index(&self, index: usize) -> &Block {
        &self.list[index]
    }
}

impl IndexMut<usize> for Blocks {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Block {
        &mut self.list[index]
    }
}
