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
}

/// All connections of a server.
#[derive(Debug, Default)]
pub(super) struct Connections(Mutex<HashMap<usize, Entry>>);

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
}

impl Entry {
    /// Notes any progress. This is called only during a shortage.
    fn review(&mut self, shortage: Shortage, now: Instant) -> Option<Candidate<'_>> {
        let held = |resource| self.account.held(resource);
        let (traffic, in_quic) = match self.quic.as_ref().map(Connection::stats) {
            Some(it) => {
                let sent = it.stream_bytes_sent - it.stream_bytes_resent;
                (sent + it.stream_bytes_received, it.buffer_memory)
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
        let grace = if self.account.is_idle() { IDLE_GRACE } else { BUSY_GRACE };
        let is_stalled = now.saturating_duration_since(self.progressed) >= grace;
        (is_stalled && frees > 0 && !self.account.has_ended())
            .then_some(Candidate { entry: self, frees })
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
        lock(&self.0).insert(key, Entry { account, quic, traffic: 0, progressed: Instant::now() });
        Registration { connections: self, key }
    }

    pub(super) async fn watch(&self, budget: &Budget) -> Infallible {
        loop {
            meter::report_budget(budget);
            sleep(INTERVAL).await;
            budget.descriptors.follow_system_limit();
            for shortage in [Shortage::Descriptors, Shortage::Connections, Shortage::Buffers] {
                let closed = shortage.excess(budget).map_or(0, |it| self.evict(shortage, it));
                if closed > 0 {
                    meter::count_evictions(closed);
                    let lack = match shortage {
                        Shortage::Descriptors => "file descriptors",
                        _ => "memory",
                    };
                    tracing::warn!("short of {lack}: closed {closed} idle or stalled connections");
                    break;
                }
            }
        }
    }

    /// Closes stalled connections that hold `excess` together, and returns how many.
    fn evict(&self, shortage: Shortage, mut excess: usize) -> usize {
        let (mut entries, now) = (lock(&self.0), Instant::now());
        let mut stalled: Vec<_> =
            entries.values_mut().filter_map(|entry| entry.review(shortage, now)).collect();
        // An idle connection costs its client nothing to lose, but frees no buffers.
        stalled.sort_by_cached_key(|Candidate { entry, frees }| {
            let is_spared = shortage == Shortage::Buffers || !entry.account.is_idle();
            (is_spared, std::cmp::Reverse(*frees), entry.progressed)
        });
        let mut closed = 0;
        for Candidate { entry, frees } in stalled {
            entry.close();
            (closed, excess) = (closed + 1, excess.saturating_sub(frees));
            if excess == 0 {
                break;
            }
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
        let entry = lock(&self.connections.0).remove(&self.key);
        entry.inspect(|entry| entry.account.end());
    }
}

#[cfg(test)]
mod tests {
    use eddy_quic::MemoryBudget;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_largest_holder_without_progress_goes_first_and_a_trickle_does_not_save_it() {
        let budget = Arc::new(Budget::new(MemoryBudget::new(64 << 20)));
        let connections = Connections::default();
        // In MiB, and in bytes for each interval.
        let clients = [(25, 1 << 20), (20, 1000), (12, 0), (0, 0)].map(|(held, rate)| {
            let account = Account::new(budget.clone(), false);
            let registration = connections.add(account.clone(), None);
            (account.begin_request(held << 20), registration, account, rate)
        });
        let run = async {
            while !clients.iter().any(|(.., account, _)| account.has_ended()) {
                clients.iter().for_each(|(.., it, rate)| _ = it.traffic.fetch_add(*rate, Relaxed));
                sleep(INTERVAL / 2).await;
            }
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
