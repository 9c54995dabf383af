//! The memory that streams receive into.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BytesMut;

/// A stream starts with the smallest block, and earns larger ones by receiving.
const SIZES: [usize; 4] = [4 << 10, 16 << 10, 64 << 10, 256 << 10];

/// How many blocks of each size wait for reuse: 10 MB in all.
const KEPT: [usize; 4] = [128, 96, 64, 16];

/// While streams hold more than this in large blocks, those no longer fit a core's cache together.
const CROWDED: usize = 1 << 20;

/// An index into [`SIZES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeClass(u8);

impl SizeClass {
    fn size(self) -> usize {
        SIZES[usize::from(self.0)]
    }

    /// Its size if it is worth sharing between streams, and otherwise zero.
    fn size_if_large(self) -> usize {
        if self.0 >= 2 { self.size() } else { 0 }
    }

    /// The largest of at most `bytes`, or else the smallest.
    fn within(bytes: u64) -> Self {
        Self(SIZES[1..].iter().filter(|&&size| size as u64 <= bytes).count() as u8)
    }
}

/// Blocks that streams have finished with, shared by an endpoint's connections.
///
/// The application may still hold parts of a block. It is reused only when it has let go.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    free_lists: Mutex<[FreeList; SIZES.len()]>,
    /// The size of the large blocks that streams hold.
    lent: AtomicUsize,
}

/// The blocks of one size.
#[derive(Debug, Default)]
struct FreeList {
    waiting: VecDeque<BytesMut>,
    /// Whether a block has been asked for since the last trim.
    in_demand: bool,
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, [FreeList; SIZES.len()]> {
        self.free_lists.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, class: SizeClass) -> BytesMut {
        let FreeList { waiting, in_demand } = &mut self.lock()[usize::from(class.0)];
        *in_demand = true;
        // The newest free block is the most likely to be in the processor's cache.
        let free = waiting.iter_mut().rposition(|block| block.try_reclaim(class.size()));
        match free.and_then(|index| waiting.remove(index)) {
            Some(mut block) => {
                refill(&mut block, class);
                block
            }
            None => BytesMut::zeroed(class.size()),
        }
    }

    fn put(&self, class: SizeClass, mut block: BytesMut) {
        block.clear();
        let waiting = &mut self.lock()[usize::from(class.0)].waiting;
        if waiting.len() == KEPT[usize::from(class.0)] {
            waiting.pop_front();
        }
        waiting.push_back(block);
    }

    /// Frees the sizes that nobody has asked for since the last call. Returns whether any are left.
    pub(crate) fn trim(&self) -> bool {
        let mut free_lists = self.lock();
        for shelf in free_lists.iter_mut() {
            if !std::mem::take(&mut shelf.in_demand) {
                shelf.waiting = VecDeque::new();
            }
        }
        free_lists.iter().any(|shelf| !shelf.waiting.is_empty())
    }
}

/// Takes back the start of a pool's `block`, if the application has let go of all its parts.
pub(crate) fn rewind(block: &mut BytesMut, class: SizeClass) {
    assert_eq!(block.len(), block.capacity(), "the block is not the pool's");
    block.clear();
    _ = block.try_reclaim(class.size());
    refill(block, class);
}

/// Gives a cleared block of the pool its full length again. Its old bytes are never exposed: a
/// stream lends out only what it has received since.
///
/// The safe way, `resize`, would write zeros over every byte, and so costs as much as the copy
/// that VReverso saves: 8 % of the time to decrypt, in the pipe benchmark.
#[allow(unsafe_code)]
fn refill(block: &mut BytesMut, class: SizeClass) {
    assert!(block.capacity() <= class.size());
    // SAFETY: a `SizeClass` only comes with what is left of `BytesMut::zeroed(class.size())`, so
    // the capacity lies within that allocation, which was initialised then. Since then it has only
    // been split, and written through `&mut [u8]`; the application gets its parts only as `Bytes`.
    unsafe { block.set_len(block.capacity()) };
}

/// One connection's use of the pool.
#[derive(Debug)]
pub(crate) struct Allocator {
    pool: Arc<Pool>,
    /// The most that one packet can write past the data received before it.
    pub(crate) slack: usize,
    /// Beyond this many bytes held, streams get only the smallest blocks.
    pub(crate) budget: usize,
    held: usize,
    /// This connection's part of what the pool has lent.
    held_large: usize,
    /// Stream bytes that were moved in memory after decryption.
    pub(crate) copied: u64,
}

impl Allocator {
    pub(crate) fn new(pool: Arc<Pool>, slack: usize, budget: usize) -> Self {
        Self { pool, slack, budget, held: 0, held_large: 0, copied: 0 }
    }

    /// A block of up to `wanted` bytes, and of at least twice the slack.
    pub(crate) fn take(&mut self, wanted: u64) -> (SizeClass, BytesMut) {
        let affordable = wanted.min(self.budget.saturating_sub(self.held) as u64);
        // Sizes are a factor of four apart.
        let class = SizeClass::within(affordable.max(8 * self.slack as u64 - 1));
        self.held += class.size();
        self.held_large += class.size_if_large();
        self.pool.lent.fetch_add(class.size_if_large(), Relaxed);
        (class, self.pool.take(class))
    }

    /// Takes back what is left of a block from [`take`](Self::take).
    pub(crate) fn put(&mut self, class: SizeClass, block: BytesMut) {
        self.held -= class.size();
        self.held_large -= class.size_if_large();
        self.pool.lent.fetch_sub(class.size_if_large(), Relaxed);
        self.pool.put(class, block);
    }

    /// Whether an empty block of `class` should go back for the next stream to use while it is warm.
    pub(crate) fn should_share(&self, class: SizeClass, block: &BytesMut) -> bool {
        block.len() == class.size_if_large() && self.pool.lent.load(Relaxed) > CROWDED
    }

    /// Counts memory that a stream holds outside any block.
    pub(crate) fn charge(&mut self, bytes: usize) {
        self.held += bytes;
    }

    /// Undoes a [`charge`](Self::charge).
    pub(crate) fn refund(&mut self, bytes: usize) {
        self.held -= bytes;
    }

    /// The capacity of the blocks that streams hold, and what they have been charged.
    pub(crate) fn held(&self) -> usize {
        self.held
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        self.pool.lent.fetch_sub(self.held_large, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_reused_only_when_the_application_has_let_go() {
        let (pool, class) = (Pool::default(), SizeClass(0));
        let mut block = pool.take(class);
        let address = block.as_ptr();
        let lent = block.split_to(10).freeze();
        pool.put(class, block);
        assert_ne!(pool.take(class).as_ptr(), address);
        drop(lent);
        let reused = pool.take(class);
        assert_eq!((reused.as_ptr(), reused.len()), (address, class.size()));
    }

    #[test]
    fn the_pool_is_bounded_and_frees_what_is_not_asked_for() {
        let (pool, class) = (Pool::default(), SizeClass(3));
        let blocks: Vec<_> = (0..99).map(|_| pool.take(class)).collect();
        blocks.into_iter().for_each(|block| pool.put(class, block));
        assert_eq!(pool.lock()[3].waiting.len(), KEPT[3]);
        assert_eq!([pool.trim(), pool.trim()], [true, false]);
    }

    #[test]
    fn a_connection_over_its_budget_gets_small_blocks() {
        let mut allocator = Allocator::new(Arc::default(), 1500, 260 << 10);
        let sizes = [(); 2].map(|()| allocator.take(u64::MAX).1.len());
        assert_eq!(sizes, [256 << 10, 4 << 10]);
    }
}
