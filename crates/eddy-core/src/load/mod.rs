//! How much an endpoint has taken on, over all of its shards.

mod addresses;
mod budget;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

pub use addresses::AddressCounts;
use budget::Charges;
pub use budget::{MemoryBudget, MemoryKind, MemoryUsage};

/// The default limit on the buffers of all connections.
pub(crate) const DEFAULT_BUFFER_MEMORY: usize = 1 << 30;
/// A shard tells the others of its buffers only in steps of this size, so that packets touch no
/// memory that other cores write.
const STEP: usize = 256 << 10;
/// What a connection may hold for sending, however short memory is.
const MIN_SEND_BUFFER: usize = 32 << 10;
/// A connection may hold this fraction of the memory that is still free. The more are busy, the
/// less each gets, and together they never take it all.
const SHARE_OF_FREE: usize = 8;
/// No connection is closed for holding this much of what it has received.
const HARMLESS: usize = 16 << 10;
/// Nor for this much, until the memory is a quarter over its limit.
const MODEST: usize = 64 << 10;

/// The load on an endpoint, over all of its shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointStats {
    /// Connections, with those that are still in their handshake or already closing.
    pub connections: usize,
    /// Handshakes under way.
    pub handshakes: usize,
    /// The bytes in buffers: blocks to receive into, data that is not yet acknowledged, and
    /// unreliable datagrams.
    pub buffer_memory: usize,
    /// Retry packets sent.
    pub retries: u64,
    /// Packets answered with a refusal, or ignored for lack of memory. One client may send several.
    pub refusals: u64,
    /// Datagrams that reached one shard and were for another.
    pub forwarded_datagrams: u64,
    /// Datagrams dropped because the queue to another shard, or that of handshakes, was full.
    pub dropped_datagrams: u64,
}

/// Beyond three quarters of a limit, what is left is kept for clients that prove their address.
pub(crate) fn high_water(limit: usize) -> usize {
    limit - limit / 4
}

/// One shard's counts, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    pub(crate) connections: AtomicUsize,
    pub(crate) handshakes: AtomicUsize,
    buffer_memory: AtomicUsize,
    /// The part of `buffer_memory` that is in the streams' send buffers.
    send_memory: AtomicUsize,
    pub(crate) retries: AtomicU64,
    pub(crate) refusals: AtomicU64,
    pub(crate) forwarded: AtomicU64,
    pub(crate) dropped: AtomicU64,
}

/// What a connection's buffers hold, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Buffers {
    pub(crate) total: usize,
    /// The part in the streams' send buffers.
    pub(crate) sending: usize,
}

pub(crate) struct Load {
    pub(crate) shards: Box<[Counters]>,
    pub(crate) connections_by_address: AddressCounts,
    pub(crate) handshakes_by_address: AddressCounts,
    /// The buffers of all shards, in whole [`STEP`]s of each.
    buffer_steps: AtomicUsize,
    /// The same for the send buffers alone.
    send_steps: AtomicUsize,
    /// The sum of all [`Promise`]s, in [`STEP`]s.
    promised_steps: AtomicUsize,
    charges: Charges,
    memory_limit: AtomicUsize,
    /// Only a server closes connections for lack of memory.
    is_server: AtomicBool,
}

/// Changes one shard's `count` from `old` to `new`, and the `steps` of all shards with it.
#[inline]
fn publish(count: &AtomicUsize, steps: &AtomicUsize, old: usize, new: usize) {
    if old != new {
        let change = new.wrapping_sub(old);
        let before = count.fetch_add(change, Relaxed);
        let crossed = (before.wrapping_add(change) / STEP).wrapping_sub(before / STEP);
        if crossed != 0 {
            steps.fetch_add(crossed, Relaxed);
        }
    }
}

impl Load {
    pub(crate) fn new(shards: usize, buffer_limit: Option<usize>) -> Self {
        Self {
            shards: (0..shards).map(|_| Counters::default()).collect(),
            connections_by_address: AddressCounts::default(),
            handshakes_by_address: AddressCounts::default(),
            buffer_steps: 0.into(),
            send_steps: 0.into(),
            promised_steps: 0.into(),
            charges: Charges::default(),
            memory_limit: buffer_limit.unwrap_or(DEFAULT_BUFFER_MEMORY).into(),
            is_server: false.into(),
        }
    }

    /// Sets a server's limit.
    pub(crate) fn limit_buffers(&self, bytes: usize) {
        self.memory_limit.store(bytes, Relaxed);
        self.is_server.store(true, Relaxed);
    }

    /// A connection of `shard` that held `old` now holds `new`.
    #[inline]
    pub(crate) fn on_buffers_changed(&self, shard: usize, old: Buffers, new: Buffers) {
        let counters = &self.shards[shard];
        publish(&counters.buffer_memory, &self.buffer_steps, old.total, new.total);
        publish(&counters.send_memory, &self.send_steps, old.sending, new.sending);
    }

    /// Short by less than a [`STEP`] for each shard.
    #[inline]
    pub(crate) fn rough_usage(&self) -> MemoryUsage {
        let bytes = |steps: &AtomicUsize| steps.load(Relaxed).saturating_mul(STEP);
        let own = Buffers { total: bytes(&self.buffer_steps), sending: bytes(&self.send_steps) };
        self.charges.added_to(own, self.memory_limit.load(Relaxed))
    }

    /// This reads memory that every shard writes.
    pub(crate) fn exact_usage(&self) -> MemoryUsage {
        let mut own = Buffers::default();
        for shard in &self.shards {
            own.total += shard.buffer_memory.load(Relaxed);
            own.sending += shard.send_memory.load(Relaxed);
        }
        self.charges.added_to(own, self.memory_limit.load(Relaxed))
    }

    /// How much one connection may hold for sending now.
    #[inline]
    pub(crate) fn send_allowance(&self) -> usize {
        let usage = self.rough_usage();
        let free = high_water(usage.buffer_limit()).saturating_sub(usage.buffers);
        (free / SHARE_OF_FREE).max(MIN_SEND_BUFFER)
    }

    /// How much a connection that holds `held` bytes for sending may hold if its path needs that.
    #[inline]
    pub(crate) fn large_send_allowance(&self, held: usize) -> usize {
        let usage = self.rough_usage();
        large_share(usage, usage.buffers.saturating_sub(held))
    }

    /// By how much a connection's receive window may grow. It holds and has promised `own` bytes.
    ///
    /// Promises count only here, so that peers that sit on their credit slow no sender down.
    pub(crate) fn window_allowance(&self, own: usize) -> usize {
        let usage = self.rough_usage();
        let promised = self.promised_steps.load(Relaxed).saturating_mul(STEP);
        large_share(usage, usage.buffers.saturating_add(promised).saturating_sub(own))
    }

    /// Whether to close a connection that holds `received` bytes.
    ///
    /// Flow-control credit cannot be taken back, and a gap keeps any application from reading. So
    /// once the other connections have reached the limit, one that holds more than its share must go.
    #[inline]
    pub(crate) fn must_shed(&self, received: usize) -> bool {
        let is_over = |usage: MemoryUsage| usage.buffers >= usage.buffer_limit();
        received > HARMLESS && self.is_server.load(Relaxed) && is_over(self.rough_usage()) && {
            let usage = self.exact_usage();
            let share = MODEST.max(usage.buffer_limit() / self.stats().connections.max(1));
            match usage.buffers.saturating_sub(received).checked_sub(usage.buffer_limit()) {
                Some(excess) => received > share || excess >= usage.limit / 4,
                None => false,
            }
        }
    }

    pub(crate) fn stats(&self) -> EndpointStats {
        let mut stats = EndpointStats::default();
        for shard in &self.shards {
            stats.connections += shard.connections.load(Relaxed);
            stats.handshakes += shard.handshakes.load(Relaxed);
            stats.buffer_memory += shard.buffer_memory.load(Relaxed);
            stats.retries += shard.retries.load(Relaxed);
            stats.refusals += shard.refusals.load(Relaxed);
            stats.forwarded_datagrams += shard.forwarded.load(Relaxed);
            stats.dropped_datagrams += shard.dropped.load(Relaxed);
        }
        stats
    }
}

/// Three quarters of what the `others` leave of the first half of the limit. Connections that all
/// want more converge on equal shares, and the second half stays for ordinary ones.
#[inline]
fn large_share(usage: MemoryUsage, others: usize) -> usize {
    (usage.buffer_limit() / 2).saturating_sub(others) / 4 * 3
}

/// The flow-control credit that one connection's peer has earned and not yet used. It cannot be
/// taken back, so it counts against the growth of other windows until it is used or dropped.
pub(crate) struct Promise {
    load: Arc<Load>,
    steps: usize,
}

impl Promise {
    pub(crate) fn new(load: Arc<Load>) -> Self {
        Self { load, steps: 0 }
    }

    #[inline]
    pub(crate) fn set(&mut self, bytes: usize) {
        let steps = bytes / STEP;
        if steps != self.steps {
            let change = steps.wrapping_sub(std::mem::replace(&mut self.steps, steps));
            self.load.promised_steps.fetch_add(change, Relaxed);
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.steps * STEP
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn senders_that_take_all_they_may_stay_under_the_limit_and_give_it_back() {
        let load = Load::new(4, None);
        load.limit_buffers(64 << 20);
        let (mut held, sending) = (Vec::new(), |bytes| Buffers { total: bytes, sending: bytes });
        for sender in 0..300 {
            held.push(load.send_allowance());
            load.on_buffers_changed(sender % 4, sending(0), sending(held[sender]));
        }
        assert_eq!((held[0], held[299]), (6 << 20, MIN_SEND_BUFFER));
        assert!(load.stats().buffer_memory < 64 << 20);
        for (sender, bytes) in held.into_iter().enumerate() {
            load.on_buffers_changed(sender % 4, sending(bytes), sending(0));
        }
        assert_eq!((load.stats().buffer_memory, load.send_allowance()), (0, 6 << 20));
    }

    #[test]
    fn windows_that_take_all_they_may_share_half_of_the_limit_equally() {
        let load = Arc::new(Load::new(1, None));
        let mut promises = [(); 4].map(|()| Promise::new(load.clone()));
        assert_eq!(load.window_allowance(0), 384 << 20);
        for turn in 0..100 {
            let promise = &mut promises[turn % 4];
            promise.set(load.window_allowance(promise.bytes()));
            assert!(promises.iter().map(Promise::bytes).sum::<usize>() <= 512 << 20);
        }
        assert!(promises.iter().all(|it| (115..122).contains(&(it.bytes() >> 20))));
        assert_eq!(load.large_send_allowance(0), 384 << 20);
        drop(promises);
        assert_eq!(load.window_allowance(0), 384 << 20);
    }
}
