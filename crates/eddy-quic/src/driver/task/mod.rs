//! One round after another: receive, expire timers, work on some new clients, then serve
//! each connection that was touched.

mod new_clients;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eddy_core::{Batch, ConnectionHandle, Dispatch, Endpoint, Incoming, Route, VarInt};
use rustc_hash::{FxHashMap, FxHashSet};

use super::batch_queue::{BatchQueue, HandshakeBudget};
use super::first_flights::FirstFlights;
use super::old_sockets::OldSockets;
use super::peers::{PeerKeys, Peers};
use super::sending::{SendOutcome, send, source_for, take_turn};
use super::shard::ShardShared;
use super::source_addresses::SourceAddresses;
use super::timers::Timers;
use crate::clock;
use crate::shared::{ConnectionInner, Signal, Wakeups};
use crate::socket::{BATCH_BYTES, BATCHES_PER_CALL, Burst, ReceiveBuffer, Socket};
use crate::suspend::SuspendWatch;
use crate::workers::Workers;

/// While a socket has given fewer bytes than this in a round, it is read again if it may have more.
/// Small datagrams are mostly requests, and answers that leave together share a system call. Large
/// ones without GRO would otherwise cost an acknowledgement and a wake-up of the reader for every
/// eight, just when the socket's buffer is filling.
const LIGHT_ROUND: usize = BATCH_BYTES;
/// The most such calls, since datagrams can be empty.
const CALLS_PER_ROUND: usize = 8;
/// Spare memory is freed when it has not been needed for between one and two of these.
const RELEASE_AFTER: Duration = Duration::from_secs(5);
/// No timer notices a suspend, so a driver that has connections looks for one at least this often.
const SUSPEND_CHECK: Duration = Duration::from_secs(1);

struct Entry {
    shared: Arc<ConnectionInner>,
    peer_keys: PeerKeys,
    sources: SourceAddresses,
    timer: Option<Instant>,
    /// Whether it is in `due`.
    queued: bool,
    /// Whether it is counted in `ShardState::active`, for which `wait_idle` waits.
    active: bool,
    /// Whether it skipped sending last round, so that responses can share a burst with the ACK.
    waited: bool,
}

pub(crate) struct Driver {
    shard: Arc<ShardShared>,
    /// The shared state of every shard, this one included.
    shards: Arc<[Arc<ShardShared>]>,
    peers: Arc<Peers>,
    /// Keeps the threads running.
    _workers: Option<Workers>,
    /// The datagrams of new clients, before the endpoint has looked at them.
    postponed: BatchQueue,
    /// New clients that the application has yet to be offered.
    screened: Vec<Incoming>,
    first_flights: FirstFlights,
    old_sockets: OldSockets,
    handshake_budget: HandshakeBudget,
    sockets: Vec<Socket>,
    connections: FxHashMap<ConnectionHandle, Entry>,
    /// The connections to serve in this round.
    due: Vec<ConnectionHandle>,
    /// The connections that wait for room in a socket.
    stalled: FxHashSet<ConnectionHandle>,
    /// An empty list, kept for its allocation.
    spare: Vec<ConnectionHandle>,
    timers: Timers,
    release_at: Option<Instant>,
    suspend: SuspendWatch,
    suspend_check_at: Option<Instant>,
    send_buffer: Vec<u8>,
    wakeups: Wakeups,
}

impl Driver {
    pub(crate) fn new(
        shard: Arc<ShardShared>,
        shards: Arc<[Arc<ShardShared>]>,
        peers: Arc<Peers>,
        workers: Option<Workers>,
    ) -> Self {
        Self {
            shard,
            shards,
            peers,
            _workers: workers,
            postponed: BatchQueue::default(),
            screened: Vec::new(),
            first_flights: FirstFlights::default(),
            old_sockets: OldSockets::default(),
            handshake_budget: HandshakeBudget::default(),
            sockets: Vec::new(),
            connections: FxHashMap::default(),
            due: Vec::new(),
            stalled: FxHashSet::default(),
            spare: Vec::new(),
            timers: Timers::new(),
            release_at: None,
            suspend: SuspendWatch::new(),
            suspend_check_at: None,
            send_buffer: vec![0; BATCH_BYTES],
            wakeups: Wakeups::default(),
        }
    }

    pub(crate) async fn run(mut self) {
        let mut buffer = ReceiveBuffer::new();
        while self.follow_handles() {
            self.notice_suspend();
            let has_received = self.receive(&mut buffer);
            self.expire_timers();
            self.process_new_clients(has_received || !self.due.is_empty());
            self.serve_due();
            // Even with work left, the application and the reactor get a turn between rounds.
            let mut waited = false;
            poll_fn(|cx| {
                let ready = self.has_work(cx);
                waited |= !ready;
                if ready { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
            if !waited {
                tokio::task::yield_now().await;
            }
        }
    }

    fn has_work(&mut self, cx: &mut Context<'_>) -> bool {
        let upkeep_at = self.release_at.into_iter().chain(self.suspend_check_at).min();
        !self.due.is_empty()
            || self.has_new_clients()
            || self.sockets.iter_mut().any(|socket| socket.is_ready(cx))
            || self.shard.inbox.is_notified(cx.waker())
            || self.timers.has_expired(upkeep_at, cx)
    }

    /// Takes over what handles have left. Returns whether there is any reason to go on.
    fn follow_handles(&mut self) -> bool {
        let mut notified = std::mem::take(&mut self.spare);
        self.shard.inbox.collect(&mut notified);
        let mut shard = self.shard.lock();
        for address in std::mem::take(&mut shard.unbound) {
            self.sockets.retain(|socket| socket.binding.address != address);
            // A connection may have been waiting for room in that socket.
            notified.extend(self.stalled.drain());
        }
        for new in shard.new_sockets.drain(..) {
            // `rebind` may bring back a socket that it has replaced.
            self.sockets.retain(|socket| socket.binding.address != new.binding.address);
            self.sockets.push(new);
        }
        let (new, close, abandoned) =
            (std::mem::take(&mut shard.new_connections), shard.close.take(), shard.abandoned);
        let (rejected, replaced) =
            (std::mem::take(&mut shard.rejected), std::mem::take(&mut shard.replaced));
        drop(shard);
        new.into_iter().for_each(|shared| self.adopt(shared));
        self.answer_rejected(rejected);
        if !replaced.is_empty() {
            self.old_sockets.add(replaced, clock::now());
            self.review_old_sockets(clock::now());
        }
        notified.drain(..).for_each(|handle| self.queue(handle));
        self.spare = notified;
        if let Some((code, reason)) = close {
            for entry in self.connections.values() {
                entry.shared.update_and_wake(|state| state.core.close(clock::now(), code, &reason));
            }
        }
        let is_unused = self.connections.is_empty() && !self.first_flights.has_undecided();
        !(abandoned && is_unused && self.finish())
    }

    fn review_old_sockets(&mut self, now: Instant) {
        self.old_sockets.spare(&self.shard.bindings.lock());
        let connections = self.connections.values().map(|entry| &*entry.shared);
        let undecided = self.first_flights.undecided_routes();
        self.old_sockets.review(connections, undecided, &mut self.sockets, now);
    }

    /// Returns whether all shards have finished. They leave together: one may receive for the
    /// others, and the kernel renumbers a group's sockets when one is closed.
    fn finish(&self) -> bool {
        if !std::mem::replace(&mut self.shard.lock().finished, true) {
            self.shards.iter().for_each(|shard| shard.inbox.notify(None));
        }
        self.shards.iter().all(|shard| shard.lock().finished)
    }

    fn adopt(&mut self, shared: Arc<ConnectionInner>) {
        let handle = shared.lock().core.handle();
        let entry = Entry {
            shared,
            peer_keys: PeerKeys::default(),
            sources: SourceAddresses::default(),
            timer: None,
            queued: false,
            active: true,
            waited: false,
        };
        self.connections.insert(handle, entry);
        if !self.first_flights.accept(handle) {
            self.queue(handle);
        }
    }

    fn queue(&mut self, handle: ConnectionHandle) {
        if let Some(entry) = self.connections.get_mut(&handle).filter(|entry| !entry.queued) {
            entry.queued = true;
            self.due.push(handle);
        }
    }

    /// Before anything is received or sent, since either would restart the idle timer.
    fn notice_suspend(&mut self) {
        if self.suspend.take().is_some() {
            self.connections.values().for_each(|entry| entry.shared.lock().notice_suspend());
            let handles: Vec<_> = self.connections.keys().copied().collect();
            handles.into_iter().for_each(|handle| self.queue(handle));
        }
    }

    /// Returns whether anything has come.
    fn receive(&mut self, buffer: &mut ReceiveBuffer) -> bool {
        let mut now = None;
        for index in 0..self.sockets.len() {
            self.sockets[index].take_icmp_errors(|icmp| self.peers.report(icmp));
            let mut bytes = 0;
            for _ in 0..CALLS_PER_ROUND {
                // An earlier call's time may be from before these arrived, and shorten RTT samples.
                let (mut batches, mut read_at) = (0, None);
                for batch in self.sockets[index].receive(buffer) {
                    (batches, bytes) = (batches + 1, bytes + batch.data.len());
                    let read_at = *read_at.get_or_insert_with(clock::now);
                    self.dispatch(batch, read_at, Endpoint::triage);
                }
                now = read_at.or(now);
                if batches < BATCHES_PER_CALL || bytes >= LIGHT_ROUND {
                    break;
                }
            }
        }
        if self.shards.len() > 1 {
            let mut forwarded = self.shard.take_forwarded();
            while let Some(mut owned) = forwarded.pop() {
                let now = *now.get_or_insert_with(clock::now);
                self.dispatch(owned.batch(), now, Endpoint::triage);
            }
        }
        self.release_at = self.release_at.or(now.map(|now| now + RELEASE_AFTER));
        now.is_some()
    }

    fn dispatch<'a>(
        &mut self,
        mut batch: Batch<'a>,
        now: Instant,
        sort: impl Fn(&mut Endpoint, Instant, &mut Batch<'a>) -> Option<Dispatch<'a>>,
    ) {
        while !batch.data.is_empty() {
            let dispatch = sort(&mut self.shard.lock().core, now, &mut batch);
            match dispatch {
                Some(Dispatch::Deliver(handle, datagrams)) => self.deliver(handle, datagrams, now),
                Some(Dispatch::Incoming(..)) if self.old_sockets.owns(batch.route.local) => {}
                Some(Dispatch::Incoming(client, first)) => {
                    self.first_flights.begin(client.handle(), &first);
                    self.screened.push(*client);
                }
                Some(Dispatch::Respond(data)) => self.respond(batch.route, &data),
                Some(Dispatch::Forward(shard, datagrams)) => self.shards[shard].forward(&datagrams),
                Some(Dispatch::Postpone(datagram)) => {
                    self.shard.count_dropped(self.postponed.push(&datagram));
                }
                _ => {}
            }
        }
    }

    #[inline]
    fn deliver(&mut self, handle: ConnectionHandle, datagrams: Batch<'_>, now: Instant) {
        let Some(entry) = self.connections.get_mut(&handle) else {
            return self.shard.count_dropped(self.first_flights.keep(handle, &datagrams));
        };
        entry.sources.on_received(datagrams.route, now);
        let mut state = entry.shared.lock();
        state.poll_scheduled = true;
        state.core.handle_batch(now, datagrams);
        drop(state);
        self.queue(handle);
    }

    fn respond(&mut self, route: Route, data: &[u8]) {
        send(&mut self.sockets, Burst { route, ecn: None, segment_size: data.len(), data });
    }

    fn expire_timers(&mut self) {
        let now = clock::now();
        while let Some(handle) = self.timers.pop_expired(now) {
            if let Some(entry) = self.connections.get_mut(&handle) {
                entry.timer = None;
                entry.shared.lock().handle_timeout(now);
                entry.sources.on_timeout(now, &entry.shared, |it| source_for(&self.sockets, it));
                self.queue(handle);
            }
        }
        if self.suspend_check_at.is_none_or(|at| at <= now) {
            self.suspend_check_at = (!self.connections.is_empty()).then(|| now + SUSPEND_CHECK);
            if !self.old_sockets.is_empty() {
                self.review_old_sockets(now);
            }
        }
        if self.release_at.take_if(|at| *at <= now).is_some() {
            self.release_memory(now);
        }
    }

    fn release_memory(&mut self, now: Instant) {
        let keep = 2 * self.connections.len();
        if self.connections.capacity() > 2 * keep {
            self.connections.shrink_to(keep);
            self.due.shrink_to(keep);
            self.spare.shrink_to(keep);
        }
        self.first_flights.shrink_to_fit();
        let has_spare = self.shard.lock().core.release_memory();
        let has_more = self.expire_clients(now) || has_spare;
        self.release_at = has_more.then(|| now + RELEASE_AFTER);
    }

    fn serve_due(&mut self) {
        let mut freed = false;
        for socket in self.sockets.iter_mut().filter(|socket| socket.is_blocked()) {
            socket.flush();
            freed |= !socket.is_blocked();
        }
        if freed {
            std::mem::take(&mut self.stalled).into_iter().for_each(|handle| self.queue(handle));
        }
        let mut due = std::mem::replace(&mut self.due, std::mem::take(&mut self.spare));
        due.drain(..).for_each(|handle| self.serve(handle));
        self.spare = due;
    }

    /// Sends a connection's bursts, wakes its tasks and sets its timer.
    fn serve(&mut self, handle: ConnectionHandle) {
        let Some(entry) = self.connections.get_mut(&handle) else { return };
        let mut state = entry.shared.lock();
        let remotes = || state.core.routes().map(|route| route.remote);
        self.peers.update(&entry.shared, &mut entry.peer_keys, remotes);
        // New streams are often answered at once, and the acknowledgement can go with the answers.
        state.collect_wakeups(&mut self.wakeups);
        drop(state);
        entry.waited = !entry.waited && self.wakeups.has(Signal::IncomingBi);
        if entry.waited {
            entry.shared.wake(&mut self.wakeups);
            return self.due.push(handle);
        }
        let (turn, mut state) =
            take_turn(&entry.shared, &mut entry.sources, &mut self.sockets, &mut self.send_buffer);
        state.collect_wakeups(&mut self.wakeups);
        entry.queued = turn == SendOutcome::Interrupted;
        state.poll_scheduled = entry.queued;
        let (deadline, silent, drained) =
            (state.poll_timeout(), state.core.is_silent(), state.core.is_drained());
        drop(state);
        entry.shared.wake(&mut self.wakeups);
        if let Some(deadline) = deadline.into_iter().chain(entry.sources.deadline()).min() {
            self.timers.schedule(handle, &mut entry.timer, deadline);
        }
        match turn {
            _ if drained => self.retire(handle, true),
            SendOutcome::Done if silent => self.retire(handle, false),
            SendOutcome::Done => {}
            SendOutcome::Interrupted => self.due.push(handle),
            SendOutcome::SocketFull => _ = self.stalled.insert(handle),
        }
    }

    /// Stops counting a connection that has ended, and forgets it once it is `drained`.
    fn retire(&mut self, handle: ConnectionHandle, drained: bool) {
        let Some(entry) = self.connections.get_mut(&handle) else { return };
        let (was_talking, timer) = (std::mem::take(&mut entry.active), entry.timer);
        if drained {
            self.timers.cancel(handle, timer);
            self.peers.update(&entry.shared, &mut entry.peer_keys, std::iter::empty);
            self.connections.remove(&handle);
            self.release_at.get_or_insert_with(|| clock::now() + RELEASE_AFTER);
        }
        // This also brings on another round, in which the driver may find that it is done.
        self.shard.update_and_wake(|shard| shard.active -= usize::from(was_talking));
    }
}

/// The runtime may drop the task at any time. Nobody should be left waiting then.
impl Drop for Driver {
    fn drop(&mut self) {
        self.finish();
        let unadopted = self.shard.update_and_wake(|shard| {
            shard.stop_accepting();
            shard.active = 0;
            std::mem::take(&mut shard.new_connections)
        });
        for shared in self.connections.drain().map(|(_, entry)| entry.shared).chain(unadopted) {
            let mut state = shared.lock();
            state.core.close(clock::now(), VarInt::default(), b"");
            state.collect_wakeups(&mut self.wakeups);
            drop(state);
            shared.wake(&mut self.wakeups);
        }
    }
}
