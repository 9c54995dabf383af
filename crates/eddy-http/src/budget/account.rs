//! What a server holds for one connection.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use eddy_quic::{MemoryBudget, MemoryKind};
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};

use super::{Budget, part};

/// Buffers are charged to the server in steps of this size, so that a small request writes to no
/// memory that other cores use.
const STEP: usize = 8 << 10;
/// A connection within these needs no spare memory: a browser's first requests are served while
/// other clients hold all that they can get.
const FEW_REQUESTS: usize = 6;
const FEW_BYTES: usize = 512 << 10;
/// The same for descriptors. A proxied upload takes two.
const FEW_FILES: usize = 2;
/// How long a request waits for memory or a descriptor.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// The pauses of one that has files open already double from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(500)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    /// Bytes of the connection's own state.
    State,
    /// Bytes for its requests, apart from `Content`.
    Buffers,
    /// Bytes of responses that have been read and not yet delivered.
    Content,
    /// The descriptor of the connection itself.
    Socket,
    /// The descriptors of files, and of connections to an application.
    Files,
}

#[derive(Debug)]
pub(crate) struct Account {
    pub(crate) budget: Arc<Budget>,
    /// By [`Resource`].
    held: [AtomicUsize; 5],
    requests: AtomicUsize,
    /// The bytes that a TCP connection has moved, in both directions.
    pub(crate) traffic: AtomicU64,
    /// Taken by work of which a connection may have only one piece under way.
    pub(crate) turn: Mutex<()>,
    is_quic: bool,
    has_ended: AtomicBool,
    end: Notify,
}

impl Account {
    pub(crate) fn new(budget: Arc<Budget>, is_quic: bool) -> Arc<Self> {
        let (held, requests, traffic, turn, has_ended, end) = Default::default();
        Arc::new(Self { budget, held, requests, traffic, turn, is_quic, has_ended, end })
    }

    /// For a request that no [`Server`](crate::Server) has received.
    pub(crate) fn without_memory_limit() -> Arc<Self> {
        static BUDGET: LazyLock<Arc<Budget>> =
            LazyLock::new(|| Arc::new(Budget::new(MemoryBudget::new(usize::MAX / 2))));
        Self::new(BUDGET.clone(), false)
    }

    pub(crate) fn held(&self, resource: Resource) -> usize {
        self.held[resource as usize].load(Relaxed)
    }

    /// Whether the connection has no request, and no response on its way.
    pub(crate) fn is_idle(&self) -> bool {
        self.requests.load(Relaxed) == 0 && self.held(Resource::Content) == 0
    }

    /// Counts what is held anyway, or is about to be. This never fails.
    pub(crate) fn reserve(self: &Arc<Self>, resource: Resource, amount: usize) -> Reservation {
        self.change(resource, 0, amount);
        Reservation { account: self.clone(), resource, amount }
    }

    fn change(&self, resource: Resource, old: usize, new: usize) {
        let change = new.wrapping_sub(old);
        if change == 0 {
            return;
        }
        let before = self.held[resource as usize].fetch_add(change, Relaxed);
        let (kind, step) = match resource {
            Resource::State => (MemoryKind::Connections, 1),
            Resource::Content if self.is_quic => (MemoryKind::StreamData, STEP),
            Resource::Content | Resource::Buffers => (MemoryKind::Buffers, STEP),
            Resource::Socket | Resource::Files => {
                self.budget.descriptors.used.fetch_add(change, Relaxed);
                return;
            }
        };
        let steps = (before.wrapping_add(change) / step).wrapping_sub(before / step) as isize;
        if steps != 0 {
            self.budget.memory.charge(kind, steps * step as isize);
        }
    }

    /// Counts a request, whose state takes so many `bytes`.
    pub(crate) fn begin_request(self: &Arc<Self>, bytes: usize) -> InFlight {
        self.requests.fetch_add(1, Relaxed);
        InFlight(self.reserve(Resource::Buffers, bytes))
    }

    /// Whether the connection may be given more memory. `None` if it should wait for that.
    pub(crate) fn may_grow(&self) -> Option<bool> {
        let (held, is_full) = (self.held(Resource::Buffers), self.budget.is_full());
        if self.requests.load(Relaxed) <= FEW_REQUESTS && held <= FEW_BYTES {
            return (!is_full).then_some(true);
        }
        // A request that waits holds memory itself, so only a few may.
        Some(!is_full && held <= self.budget.spare())
    }

    /// Like [`may_grow`](Self::may_grow), but it does the waiting if the request `can_wait`.
    pub(crate) async fn admit(&self, can_wait: bool) -> bool {
        let queue = &self.budget.memory_queue;
        match self.may_grow() {
            Some(verdict) if !verdict || !can_wait || queue.is_empty() => verdict,
            None if !can_wait => {
                self.budget.note_demand();
                false
            }
            // Boxed, so that a request that does not wait has no room for a timer.
            _ => Box::pin(timeout(MAX_WAIT, queue.wait(|| self.may_grow()))).await.unwrap_or(false),
        }
    }

    /// Reserves a descriptor, and waits for one if need be.
    pub(crate) async fn reserve_file(self: &Arc<Self>) -> Option<Reservation> {
        match self.budget.descriptor_queue.is_empty().then(|| self.try_reserve_file()).flatten() {
            Some(file) => Some(file),
            None => Box::pin(timeout(MAX_WAIT, self.wait_for_file())).await.ok(),
        }
    }

    fn has_few_files(&self) -> bool {
        self.held(Resource::Files) < FEW_FILES
    }

    /// The last quarter of the descriptors is kept for connections that have next to none.
    fn try_reserve_file(self: &Arc<Self>) -> Option<Reservation> {
        let all = &self.budget.descriptors;
        let most = if self.has_few_files() { all.limit() } else { part(all.limit(), 12) };
        (all.used() < most).then(|| self.reserve(Resource::Files, 1))
    }

    /// Only a connection with few files may hold up the queue.
    async fn wait_for_file(self: &Arc<Self>) -> Reservation {
        let (queue, mut pause) = (&self.budget.descriptor_queue, PAUSES[0]);
        let in_turn =
            || if self.has_few_files() { self.try_reserve_file().map(Some) } else { Some(None) };
        loop {
            let file = if self.has_few_files() {
                queue.wait(in_turn).await
            } else {
                self.try_reserve_file()
            };
            if let Some(file) = file {
                return file;
            }
            sleep(pause).await;
            pause = PAUSES[1].min(2 * pause);
        }
    }

    /// Says that the connection has ended, or that it must.
    pub(crate) fn end(&self) {
        self.has_ended.store(true, Relaxed);
        self.end.notify_waiters();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    pub(crate) async fn ended(&self) {
        let notified = self.end.notified();
        if !self.has_ended() {
            notified.await;
        }
    }
}

/// An amount that counts against an account until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    account: Arc<Account>,
    resource: Resource,
    amount: usize,
}

impl Reservation {
    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub(crate) fn set(&mut self, amount: usize) {
        self.account.change(self.resource, std::mem::replace(&mut self.amount, amount), amount);
    }

    /// For a buffer that never shrinks.
    pub(crate) fn raise_to(&mut self, amount: usize) {
        self.set(amount.max(self.amount));
    }

    /// Keeps the reservation until the last part of `data` is dropped, wherever that waits.
    pub(crate) fn attach(self, data: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        crate::owner::with_guard(data, self)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A request that counts against an account until this is dropped.
#[derive(Debug)]
pub(crate) struct InFlight(Reservation);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.account.requests.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::super::{MAX_PIECE, MIN_PIECE};
    use super::*;

    fn budget() -> Arc<Budget> {
        Arc::new(Budget::new(MemoryBudget::new(64 << 20)))
    }

    /// Begins requests of 20 KiB until one is not admitted.
    fn fill(account: &Arc<Account>) -> Vec<InFlight> {
        let begin =
            || Some(account.begin_request(20 << 10)).filter(|_| account.may_grow() == Some(true));
        std::iter::from_fn(begin).collect()
    }

    #[test]
    fn connections_that_take_all_they_may_leave_room_for_a_newcomer_and_give_all_back() {
        let budget = budget();
        let held: Vec<_> = (0..100).map(|_| fill(&Account::new(budget.clone(), true))).collect();
        assert!(budget.memory.usage().buffers < 56 << 20);
        assert_eq!(budget.piece_size(), MIN_PIECE);
        assert_eq!(fill(&Account::new(budget.clone(), true)).len(), FEW_REQUESTS);
        drop(held);
        assert_eq!((budget.memory.usage().buffers, budget.piece_size()), (0, MAX_PIECE));
    }

    #[tokio::test(start_paused = true)]
    async fn on_a_full_server_a_request_waits_and_is_then_refused() {
        let budget = budget();
        let all = Account::new(budget.clone(), false).reserve(Resource::Buffers, 62 << 20);
        let account = Account::new(budget, false);
        assert!(!account.admit(true).await);
        let release = async {
            sleep(Duration::from_secs(2)).await;
            drop(all);
        };
        assert!(tokio::join!(account.admit(true), release).0);
    }

    #[test]
    fn content_counts_until_its_last_byte_is_dropped() {
        let account = Account::new(budget(), false);
        let mut data = account.reserve(Resource::Content, 1 << 20).attach(vec![0; 1 << 20]);
        let last = data.split_off((1 << 20) - 1);
        drop(data);
        assert_eq!(account.budget.memory.usage().buffers, 1 << 20);
        drop(last);
        assert_eq!(account.budget.memory.usage().buffers, 0);
    }
}
