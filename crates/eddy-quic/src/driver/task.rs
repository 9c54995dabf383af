//! One round after another: receive, expire timers, then serve each connection that was touched.

use std::future::poll_fn;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eddy_core::{Batch, ConnectionHandle, Dispatch, Transmit, VarInt};
use rustc_hash::{FxHashMap, FxHashSet};

use super::hub::Hub;
use super::timers::Timers;
use crate::shared::{Shared, State, Wakeups};
use crate::socket::{BATCH_BYTES, Burst, ReceiveBuffer, Socket};

/// The most that one call to the kernel takes. Without GSO they go out one by one.
const MAX_DATAGRAMS: usize = 64;
/// Then other connections, and the application, get their turn.
const BURSTS_PER_ROUND: usize = 4;
/// How many connections may wait for the application to accept them.
const MAX_UNACCEPTED: usize = 4096;
/// Spare receive memory is freed after about this long without a datagram.
const RELEASE_AFTER: Duration = Duration::from_secs(5);

struct Entry {
    shared: Arc<Shared>,
    timer: Option<Instant>,
    /// Whether it is in `due`.
    queued: bool,
    /// Whether it is counted as having something to say.
    talking: bool,
}

/// How a connection's turn at sending ended.
#[derive(PartialEq)]
enum Turn {
    Done,
    Interrupted,
    SocketFull,
}

pub(crate) struct Driver {
    hub: Arc<Hub>,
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
    send_buffer: Vec<u8>,
    wakeups: Wakeups,
}

impl Driver {
    pub(crate) fn new(hub: Arc<Hub>) -> Self {
        Self {
            hub,
            sockets: Vec::new(),
            connections: FxHashMap::default(),
            due: Vec::new(),
            stalled: FxHashSet::default(),
            spare: Vec::new(),
            timers: Timers::new(),
            release_at: None,
            send_buffer: vec![0; BATCH_BYTES],
            wakeups: Wakeups::default(),
        }
    }

    pub(crate) async fn run(mut self) {
        let mut buffer = ReceiveBuffer::new();
        while self.follow_handles() {
            self.receive(&mut buffer);
            self.expire_timers();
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
        !self.due.is_empty()
            || self.sockets.iter().any(|socket| socket.is_ready(cx))
            || self.hub.inbox.has_rung(cx.waker())
            || self.timers.has_expired(self.release_at, cx)
    }

    /// Takes over what handles have left. Returns whether there is any reason to go on.
    fn follow_handles(&mut self) -> bool {
        let mut rung = std::mem::take(&mut self.spare);
        self.hub.inbox.collect(&mut rung);
        let mut hub = self.hub.lock();
        self.sockets.append(&mut hub.new_sockets);
        let (new, close, abandoned) =
            (std::mem::take(&mut hub.new_connections), hub.close.take(), hub.abandoned);
        drop(hub);
        new.into_iter().for_each(|shared| self.adopt(shared));
        rung.drain(..).for_each(|handle| self.queue(handle));
        self.spare = rung;
        if let Some((code, reason)) = close {
            for entry in self.connections.values() {
                entry.shared.act(|state| state.core.close(Instant::now(), code, &reason));
            }
        }
        !(abandoned && self.connections.is_empty())
    }

    fn adopt(&mut self, shared: Arc<Shared>) {
        let handle = shared.lock().core.handle();
        self.connections
            .insert(handle, Entry { shared, timer: None, queued: false, talking: true });
        self.queue(handle);
    }

    fn queue(&mut self, handle: ConnectionHandle) {
        if let Some(entry) = self.connections.get_mut(&handle).filter(|entry| !entry.queued) {
            entry.queued = true;
            self.due.push(handle);
        }
    }

    fn receive(&mut self, buffer: &mut ReceiveBuffer) {
        for index in 0..self.sockets.len() {
            let mut now = None;
            for batch in self.sockets[index].receive(buffer) {
                self.dispatch(batch, index, *now.get_or_insert_with(Instant::now));
            }
            self.release_at = now.map(|now| now + RELEASE_AFTER).or(self.release_at);
        }
    }

    fn dispatch(&mut self, mut batch: Batch<'_>, socket: usize, now: Instant) {
        while !batch.data.is_empty() {
            let dispatch = self.hub.lock().core.dispatch(now, &mut batch);
            match dispatch {
                Some(Dispatch::Deliver(handle, datagrams)) => {
                    if let Some(entry) = self.connections.get(&handle) {
                        let mut state = entry.shared.lock();
                        state.attended = true;
                        state.core.handle_batch(now, datagrams);
                    }
                    self.queue(handle);
                }
                Some(Dispatch::Accept(connection)) => self.accept(connection, now),
                Some(Dispatch::Respond(data)) => {
                    self.sockets[socket].send(Burst {
                        route: batch.route,
                        ecn: None,
                        segment_size: data.len(),
                        data: &data,
                    });
                }
                _ => {}
            }
        }
    }

    fn accept(&mut self, connection: eddy_core::Connection, now: Instant) {
        let shared = self.hub.share(connection);
        let mut hub = self.hub.lock();
        hub.talking += 1;
        match hub.incoming.len() < MAX_UNACCEPTED && !hub.closed {
            true => hub.incoming.push_back(shared.clone()),
            false => shared.lock().core.refuse(now),
        }
        drop(hub);
        self.hub.changed.notify_waiters();
        self.adopt(shared);
    }

    fn expire_timers(&mut self) {
        let now = Instant::now();
        while let Some(handle) = self.timers.pop_expired(now) {
            if let Some(entry) = self.connections.get_mut(&handle) {
                entry.timer = None;
                entry.shared.lock().handle_timeout(now);
                self.queue(handle);
            }
        }
        if self.release_at.take_if(|at| *at <= now).is_some() {
            self.hub.lock().core.release_memory();
        }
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
        let (turn, mut state) = take_turn(&entry.shared, &mut self.sockets, &mut self.send_buffer);
        state.collect_wakeups(&mut self.wakeups);
        entry.queued = turn == Turn::Interrupted;
        state.attended = entry.queued;
        let (deadline, silent, drained) =
            (state.poll_timeout(), state.core.is_silent(), state.core.is_drained());
        drop(state);
        entry.shared.wake(&mut self.wakeups);
        if let Some(deadline) = deadline {
            self.timers.schedule(handle, &mut entry.timer, deadline);
        }
        match turn {
            _ if drained => self.retire(handle, true),
            Turn::Done if silent => self.retire(handle, false),
            Turn::Done => {}
            Turn::Interrupted => self.due.push(handle),
            Turn::SocketFull => _ = self.stalled.insert(handle),
        }
    }

    /// Stops counting a connection that has ended, and forgets it once it is `drained`.
    fn retire(&mut self, handle: ConnectionHandle, drained: bool) {
        let Some(entry) = self.connections.get_mut(&handle) else { return };
        let (was_talking, timer) = (std::mem::take(&mut entry.talking), entry.timer);
        if drained {
            self.timers.cancel(handle, timer);
            self.connections.remove(&handle);
        }
        // This also brings on another round, in which the driver may find that it is done.
        self.hub.act(|hub| hub.talking -= usize::from(was_talking));
    }
}

/// Sends a connection's bursts, and leaves it locked so that nothing changes before it is served.
fn take_turn<'a>(
    shared: &'a Shared,
    sockets: &mut [Socket],
    buffer: &mut [u8],
) -> (Turn, MutexGuard<'a, State>) {
    for _ in 0..BURSTS_PER_ROUND {
        let (mut state, now) = (shared.lock(), Instant::now());
        state.close_if_flushed(now);
        if has_no_way_out(&state.core, sockets) {
            return (Turn::SocketFull, state);
        }
        let Some(transmit) = state.core.poll_transmit(now, MAX_DATAGRAMS, buffer) else {
            return (Turn::Done, state);
        };
        drop(state);
        let Transmit { route, ecn, segment_size, len, .. } = transmit;
        if let Some(socket) = sockets.iter_mut().find(|socket| socket.binding.owns(route.local)) {
            socket.send(Burst { route, ecn, segment_size, data: &buffer[..len] });
        }
    }
    (Turn::Interrupted, shared.lock())
}

/// While one path's socket has room, a full one keeps what it can in its backlog and drops the rest.
fn has_no_way_out(connection: &eddy_core::Connection, sockets: &[Socket]) -> bool {
    let full = || sockets.iter().filter(|socket| socket.is_blocked());
    full().next().is_some()
        && connection.routes().all(|route| full().any(|socket| socket.binding.owns(route.local)))
}

/// The runtime may drop the task at any time. Nobody should be left waiting then.
impl Drop for Driver {
    fn drop(&mut self) {
        let unadopted = self.hub.act(|hub| {
            hub.stop_accepting();
            hub.talking = 0;
            std::mem::take(&mut hub.new_connections)
        });
        for shared in self.connections.drain().map(|(_, entry)| entry.shared).chain(unadopted) {
            let mut state = shared.lock();
            state.core.close(Instant::now(), VarInt::default(), b"");
            state.collect_wakeups(&mut self.wakeups);
            drop(state);
            shared.wake(&mut self.wakeups);
        }
    }
}
