//! How much an endpoint has taken on, over all of its shards.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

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
const HARMLESS: usize = 64 << 10;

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
    /// Packets answered with a refusal. One client may send several.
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
    pub(crate) retries: AtomicU64,
    pub(crate) refusals: AtomicU64,
    pub(crate) forwarded: AtomicU64,
}

pub(crate) struct Load {
    pub(crate) shards: Box<[Counters]>,
    /// The buffers of all shards, in whole [`STEP`]s of each.
    buffer_steps: AtomicUsize,
    /// The sum of all [`Promise`]s, in [`STEP`]s.
    promised_steps: AtomicUsize,
    buffer_limit: AtomicUsize,
    /// Where connections start to be closed. Only a server does that.
    shed_limit: AtomicUsize,
}

impl Load {
    pub(crate) fn new(shards: usize, buffer_limit: Option<usize>) -> Self {
        Self {
            shards: (0..shards).map(|_| Counters::default()).collect(),
            buffer_steps: 0.into(),
            promised_steps: 0.into(),
            buffer_limit: buffer_limit.unwrap_or(DEFAULT_BUFFER_MEMORY).into(),
            shed_limit: usize::MAX.into(),
        }
    }

    /// Sets a server's limit.
    pub(crate) fn limit_buffers(&self, bytes: usize) {
        self.buffer_limit.store(bytes, Relaxed);
        self.shed_limit.store(bytes.saturating_mul(2), Relaxed);
    }

    /// A connection of `shard` that held `old` bytes now holds `new`.
    #[inline]
    pub(crate) fn on_buffers_changed(&self, shard: usize, old: usize, new: usize) {
        let change = new.wrapping_sub(old);
        let before = self.shards[shard].buffer_memory.fetch_add(change, Relaxed);
        let steps = (before.wrapping_add(change) / STEP).wrapping_sub(before / STEP);
        if steps != 0 {
            self.buffer_steps.fetch_add(steps, Relaxed);
        }
    }

    /// How much one connection may hold for sending now.
    #[inline]
    pub(crate) fn send_allowance(&self) -> usize {
        let free = high_water(self.buffer_limit.load(Relaxed)).saturating_sub(self.roughly_used());
        (free / SHARE_OF_FREE).max(MIN_SEND_BUFFER)
    }

    /// How much a connection that holds `held` bytes for sending may hold if its path needs that.
    #[inline]
    pub(crate) fn large_send_allowance(&self, held: usize) -> usize {
        self.large_share(self.roughly_used().saturating_sub(held))
    }

    /// By how much a connection's receive window may grow. It holds and has promised `own` bytes.
    ///
    /// Promises count only here, so that peers that sit on their credit slow no sender down.
    pub(crate) fn window_allowance(&self, own: usize) -> usize {
        let promised = self.promised_steps.load(Relaxed).saturating_mul(STEP);
        self.large_share(self.roughly_used().saturating_add(promised).saturating_sub(own))
    }

    /// Three quarters of what the `others` leave of the first half of the limit. Connections that
    /// all want more converge on equal shares, and the second half stays for ordinary ones.
    #[inline]
    fn large_share(&self, others: usize) -> usize {
        (self.buffer_limit.load(Relaxed) / 2).saturating_sub(others) / 4 * 3
    }

    /// Whether to close a connection that holds `received` bytes.
    ///
    /// Flow-control credit cannot be taken back, and a gap keeps any application from reading. So
    /// once the rest has reached twice the limit, those that hold more than their share must go.
    #[inline]
    pub(crate) fn must_shed(&self, received: usize) -> bool {
        let ceiling = self.shed_limit.load(Relaxed);
        received > HARMLESS && self.roughly_used() >= ceiling && {
            let EndpointStats { buffer_memory, connections, .. } = self.stats();
            buffer_memory.saturating_sub(received) >= ceiling
                && received > ceiling / connections.max(1)
        }
    }

    #[inline]
    fn roughly_used(&self) -> usize {
        self.buffer_steps.load(Relaxed).saturating_mul(STEP)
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
        }
        stats
    }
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
        let mut held = Vec::new();
        for sender in 0..300 {
            held.push(load.send_allowance());
            load.on_buffers_changed(sender % 4, 0, held[sender]);
        }
        assert_eq!((held[0], held[299]), (6 << 20, MIN_SEND_BUFFER));
        assert!(load.stats().buffer_memory < 64 << 20);
        (0..300).for_each(|sender| load.on_buffers_changed(sender % 4, held[sender], 0));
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
