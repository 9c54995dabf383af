//! Closes connections that make no progress, when the server has no room for others.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use eddy_h3::Code;
use eddy_quic::Connection;
use tokio::time::{Instant, sleep};

use super::meter;
use crate::budget::{Account, Budget, Resource, part};
use crate::error::wire;
use crate::sync::lock;

const INTERVAL: Duration = Duration::from_millis(250);
/// How long a connection is safe without progress: one that is idle, and one with requests.
const IDLE_GRACE: Duration = Duration::from_secs(1);
const BUSY_GRACE: Duration = Duration::from_secs(2);
/// A connection without progress for this long goes before one that may merely be slow.
const LONG_STALL: Duration = Duration::from_secs(15);
/// Progress means moving this fraction of what the connection holds, so a trickle protects little.
const PROGRESS: usize = 64;
/// Closing begins at so many sixteenths of a limit, and frees what lies beyond the second figure.
/// Send buffers and the files of busy connections stay below that by themselves.
const HIGH: usize = 13;
const LOW: usize = 12;

/// What a server is short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shortage {
    Buffers,
    /// The memory for the state of connections.
    Connections,
    Descriptors,
}

impl Shortage {
    /// How much to free, if there is this shortage.
    fn excess(self, budget: &Budget) -> Option<usize> {
        let memory = budget.memory.usage();
        let (used, limit) = match self {
            Self::Buffers => (memory.buffers, memory.buffer_limit()),
            Self::Connections => (memory.connections, memory.limit),
            Self::Descriptors => (budget.descriptors.used(), budget.descriptors.limit()),
        };
        (used >= part(limit, HIGH)).then(|| used - part(limit, LOW))
    }

    fn report(self, closed: usize) {
        meter::count_evictions(closed);
        let lack = if self == Self::Descriptors { "file descriptors" } else { "memory" };
        tracing::warn!("short of {lack}: closed {closed} idle or stalled connections");
    }
}

/// All connections of a server.
#[derive(Debug, Default)]
pub(super) struct Connections {
    entries: Mutex<HashMap<usize, Entry>>,
    last_eviction: Mutex<Option<Instant>>,
}

#[derive(Debug)]
struct Entry {
    account: Arc<Account>,
    quic: Option<Connection>,
    /// The bytes moved, when progress was last seen.
    traffic: u64,
    progressed: Instant,
}

/// A connection that may be closed, and how much of what is short that would free.
struct Candidate<'a> {
    entry: &'a Entry,
    frees: usize,
    /// Whether its client would lose a request.
    is_busy: bool,
}

impl Entry {
    /// Notes any progress. This is called only during a shortage.
    fn review(&mut self, shortage: Shortage, now: Instant) -> Option<Candidate<'_>> {
        let held = |resource| self.account.held(resource);
        let (traffic, in_quic) = match self.quic.as_ref().map(Connection::stats) {
            Some(it) => {
                let sent = it.stream_bytes_sent - it.stream_bytes_resent;
                let datagrams = it.datagram_bytes_sent + it.datagram_bytes_received;
                (sent + it.stream_bytes_received + datagrams, it.buffer_memory)
            }
            None => (self.account.traffic.load(Relaxed), 0),
        };
        let buffers = held(Resource::Buffers) + held(Resource::Content).max(in_quic);
        let frees = match shortage {
            Shortage::Buffers => buffers + held(Resource::State),
            Shortage::Connections => held(Resource::State),
            Shortage::Descriptors => held(Resource::Socket) + held(Resource::Files),
        };
        if traffic.saturating_sub(self.traffic) > (buffers / PROGRESS) as u64 {
            (self.traffic, self.progressed) = (traffic, now);
        }
        let is_busy = !self.account.is_idle();
        let grace = if is_busy { BUSY_GRACE } else { IDLE_GRACE };
        let is_stalled = now.saturating_duration_since(self.progressed) >= grace;
        let is_worth_it = frees > 0 && (is_busy || shortage != Shortage::Buffers);
        let is_candidate = is_stalled && is_worth_it && !self.account.has_ended();
        is_candidate.then_some(Candidate { entry: self, frees, is_busy })
    }

    fn close(&self) {
        let code = if self.account.is_idle() { Code::H3_NO_ERROR } else { Code::H3_EXCESSIVE_LOAD };
        if let Some(quic) = &self.quic {
            quic.close(wire(code), b"the server is full, and this connection made no progress");
        }
        self.account.end();
    }
}

impl Connections {
    /// Adds a connection until the result is dropped. One on TCP must watch for the account's end.
    pub(super) fn add(&self, account: Arc<Account>, quic: Option<Connection>) -> Registration<'_> {
        let key = Arc::as_ptr(&account).addr();
        lock(&self.entries)
            .insert(key, Entry { account, quic, traffic: 0, progressed: Instant::now() });
        Registration { connections: self, key }
    }

    pub(super) fn last_eviction(&self) -> Option<Instant> {
        *lock(&self.last_eviction)
    }

    /// Idle connections go as soon as there is a shortage. Those with requests go only while a
    /// client wants room, and at first one at a time.
    pub(super) async fn watch(&self, budget: &Budget) -> Infallible {
        let mut most_busy = 0;
        loop {
            meter::report_budget(budget);
            sleep(INTERVAL).await;
            budget.descriptors.follow_system_limit();
            most_busy = if budget.take_demand() { most_busy.max(1) } else { 0 };
            for shortage in [Shortage::Descriptors, Shortage::Connections, Shortage::Buffers] {
                let Some(excess) = shortage.excess(budget) else { continue };
                let closed = self.evict(shortage, excess, &mut most_busy);
                if closed > 0 {
                    shortage.report(closed);
                    *lock(&self.last_eviction) = Some(Instant::now());
                    break;
                }
            }
        }
    }

    /// Closes stalled connections that hold `excess` together, and returns how many. `most_busy`
    /// of them may have requests, and that doubles if so many do.
    fn evict(&self, shortage: Shortage, mut excess: usize, most_busy: &mut usize) -> usize {
        let (mut entries, now) = (lock(&self.entries), Instant::now());
        let mut stalled: Vec<_> =
            entries.values_mut().filter_map(|entry| entry.review(shortage, now)).collect();
        stalled.sort_by_cached_key(|&Candidate { entry, frees, is_busy }| {
            let is_recent = now.saturating_duration_since(entry.progressed) < LONG_STALL;
            (is_busy, is_recent, std::cmp::Reverse(frees), entry.progressed)
        });
        let (mut closed, mut busy) = (0, 0);
        for Candidate { entry, frees, is_busy } in stalled {
            if excess == 0 || (is_busy && busy == *most_busy) {
                break;
            }
            entry.close();
            (closed, excess) = (closed + 1, excess.saturating_sub(frees));
            busy += usize::from(is_busy);
        }
        if busy == *most_busy {
            *most_busy *= 2;
        }
        closed
    }
}

/// Ends the connection's account when it is dropped.
pub(super) struct Registration<'a> {
    connections: &'a Connections,
    key: usize,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let entry = lock(&self.connections.entries).remove(&self.key);
        entry.inspect(|entry| entry.account.end());
    }
}

#[cfg(test)]
mod tests {
    use eddy_quic::MemoryBudget;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn on_demand_the_largest_holder_without_progress_goes_and_a_trickle_does_not_save_it() {
        let budget = Arc::new(Budget::new(MemoryBudget::new(64 << 20)));
        let connections = Connections::default();
        // In MiB, and in bytes for each interval.
        let clients = [(25, 1 << 20), (20, 1000), (12, 0), (0, 0)].map(|(held, rate)| {
            let account = Account::new(budget.clone(), false);
            let registration = connections.add(account.clone(), None);
            (account.begin_request(held << 20), registration, account, rate)
        });
        let run = async {
            let start = Instant::now();
            while !clients.iter().any(|(.., account, _)| account.has_ended()) {
                clients.iter().for_each(|(.., it, rate)| _ = it.traffic.fetch_add(*rate, Relaxed));
                if start.elapsed() >= 2 * BUSY_GRACE {
                    budget.note_demand();
                }
                sleep(INTERVAL / 2).await;
            }
            assert!(start.elapsed() >= 2 * BUSY_GRACE);
        };
        tokio::select! {
            () = run => {}
            never = connections.watch(&budget) => match never {},
        }
        assert_eq!(
            clients.map(|(.., account, _)| account.has_ended()),
            [false, true, false, false]
        );
    }
}
