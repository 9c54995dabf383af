//! One round of the shard each time that the task is polled.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eddy_core::{ConnectionHandle, ConnectionOwner, Route, Side, Transmit, VarInt};

use super::driven::Driven;
use super::old_sockets::OldSockets;
use crate::runtime::AsyncTimer;
use crate::shard_state::{ShardShared, SocketChange};
use crate::socket::{BATCH_BYTES, Burst, MAX_SEGMENTS, ReceiveBuffer, Socket};
use crate::suspend::SuspendWatch;
use crate::workers::Workers;

/// No timer notices a suspend, so a driver that has connections looks for one at least this often.
const SUSPEND_CHECK: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    shard: Arc<ShardShared>,
    /// The shared state of every shard, this one included.
    shards: Arc<[Arc<ShardShared>]>,
    /// Keeps the threads running.
    _workers: Option<Workers>,
    sockets: Vec<Socket>,
    old_sockets: OldSockets,
    /// Whether the shard has been closed because all its sockets have failed.
    has_failed: bool,
    timer: Box<dyn AsyncTimer>,
    /// The time that the `timer` is set to.
    wake_at: Option<Instant>,
    suspend: SuspendWatch,
    suspend_check_at: Option<Instant>,
    receive_buffer: ReceiveBuffer,
    send_buffer: Vec<u8>,
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.follow_handles(cx);
        self.notice_suspend();
        self.receive(cx);
        self.expire_timers();
        let is_listening = |local| !self.old_sockets.owns(local);
        while self.shard.lock().core.advance_handshakes(self.shard.now(), is_listening) {}
        self.send(cx);
        if self.is_unused() && self.finish() {
            return Poll::Ready(());
        }
        // Even with work left, the application and the reactor get a turn between rounds.
        if self.has_work(cx) {
            self.shard.environment.runtime.yield_now(cx);
        }
        Poll::Pending
    }
}

impl Driver {
    pub(crate) fn new(
        shard: Arc<ShardShared>,
        shards: Arc<[Arc<ShardShared>]>,
        workers: Option<Workers>,
    ) -> Self {
        Self {
            timer: shard.environment.runtime.new_timer(),
            shard,
            shards,
            _workers: workers,
            sockets: Vec::new(),
            old_sockets: OldSockets::default(),
            has_failed: false,
            wake_at: None,
            suspend: SuspendWatch::new(),
            suspend_check_at: None,
            receive_buffer: ReceiveBuffer::new(),
            send_buffer: vec![0; BATCH_BYTES],
        }
    }

    /// Takes over the sockets that handles have left, and has any further change wake the task.
    fn follow_handles(&mut self, cx: &Context<'_>) {
        let mut shard = self.shard.lock();
        shard.driver.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        let changes = std::mem::take(&mut shard.socket_changes);
        if changes.is_empty() {
            return;
        }
        // A connection may have been waiting for room in a socket that now goes.
        shard.core.handle_writable();
        drop(shard);
        for change in changes {
            match change {
                SocketChange::Add(new) => {
                    // `rebind` may bring back a socket that it has replaced.
                    self.old_sockets.remove(new.binding.address);
                    self.sockets.retain(|socket| socket.binding.address != new.binding.address);
                    self.sockets.push(*new);
                }
                SocketChange::Close(address) => {
                    self.sockets.retain(|it| it.binding.address != address)
                }
                SocketChange::Retire(binding) => self.old_sockets.add(binding, self.shard.now()),
            }
        }
        self.old_sockets.review(&self.shard, &mut self.sockets);
    }

    /// Before anything is received or sent, since either would restart the idle timer.
    fn notice_suspend(&mut self) {
        if self.suspend.take().is_some() {
            let notice = |it: &mut Driven| it.inner.lock().notice_suspend(|| self.shard.now());
            self.shard.lock().core.update_all(notice);
        }
    }

    fn receive(&mut self, cx: &mut Context<'_>) {
        let (shard, runtime) = (&self.shard, &*self.shard.environment.runtime);
        for socket in &mut self.sockets {
            socket.take_icmp_errors(|icmp| shard.peers.report(icmp));
            socket.receive(cx, &mut self.receive_buffer, runtime, |now, batch| {
                shard.lock().core.handle_batch(now, batch);
            });
        }
        if !self.has_failed
            && !self.sockets.is_empty()
            && self.sockets.iter().all(Socket::has_failed)
        {
            self.close_for_lack_of_sockets();
        }
    }

    /// Nothing can arrive any more, which the application would otherwise wait for.
    fn close_for_lack_of_sockets(&mut self) {
        let mut shard = self.shard.lock();
        self.has_failed = shard.socket_changes.is_empty();
        if self.has_failed {
            shard.core.handle_socket_failure(self.shard.now());
            drop(shard);
            self.shard.changed.notify_waiters();
        }
    }

    fn expire_timers(&mut self) {
        let (now, mut shard) = (self.shard.now(), self.shard.lock());
        shard.core.handle_timeout(now);
        self.wake_at.take_if(|at| *at <= now);
        if self.suspend_check_at.is_none_or(|at| at <= now) {
            self.suspend_check_at = (!shard.core.is_empty()).then(|| now + SUSPEND_CHECK);
            drop(shard);
            self.old_sockets.review(&self.shard, &mut self.sockets);
        }
    }

    fn send(&mut self, cx: &mut Context<'_>) {
        for socket in &mut self.sockets {
            if socket.flush(cx) {
                self.shard.lock().core.handle_writable();
            }
        }
        loop {
            // While one path's socket has room, a full one keeps what it can and drops the rest.
            let has_room = |route: Route| {
                !self.sockets.iter().any(|it| it.is_blocked() && it.binding.owns(route.local))
            };
            let mut shard = self.shard.lock();
            let (now, buffer) = (self.shard.now(), &mut self.send_buffer);
            let Some((transmit, handle)) =
                shard.core.poll_transmit(now, MAX_SEGMENTS, buffer, has_room)
            else {
                while shard.core.poll_drained().is_some() {}
                let has_changed = shard.core.has_incoming() || shard.core.is_idle();
                let shortest_rtt = shard.core.take_shortest_rtt();
                drop(shard);
                if has_changed {
                    self.shard.changed.notify_waiters();
                }
                return self.sockets.iter_mut().for_each(|it| it.end_round(now, shortest_rtt));
            };
            let has_new_sockets = !shard.socket_changes.is_empty();
            drop(shard);
            if has_new_sockets {
                self.follow_handles(cx);
            }
            self.send_burst(cx, transmit, handle);
        }
    }

    /// Sends from the socket that has the burst's local address.
    fn send_burst(
        &mut self,
        cx: &mut Context<'_>,
        transmit: Transmit,
        handle: Option<ConnectionHandle>,
    ) {
        let Transmit { mut route, ecn, segment_size, len, .. } = transmit;
        let socket = self.sockets.iter_mut().find(|socket| socket.binding.owns(route.local));
        let Some(socket) = socket else { return };
        let with_connection = |action: &mut dyn FnMut(&mut Driven)| {
            handle.map(|handle| self.shard.lock().core.get_mut(handle).map(action));
        };
        if route.local.ip().is_unspecified() && socket.is_system() {
            with_connection(&mut |driven| {
                if driven.connection().side() == Side::Client {
                    route = driven.sources.resolve(route, &driven.inner);
                }
            });
        }
        let burst = Burst { route, ecn, segment_size, data: &self.send_buffer[..len] };
        if let Some(error) = socket.send(cx, burst) {
            tracing::debug!(remote = %route.remote, ?error, "sending failed");
            with_connection(&mut |driven| {
                driven.connection().handle_send_error(self.shard.now(), &transmit, error);
                driven.sources.on_send_failed(transmit.route, &driven.inner);
            });
        }
    }

    /// Whether another round is due. If not, `cx` is woken when one is.
    fn has_work(&mut self, cx: &mut Context<'_>) -> bool {
        let shard = self.shard.lock();
        let (has_work, deadline) = (shard.core.has_work(cx.waker()), shard.core.poll_timeout());
        drop(shard);
        if has_work || self.sockets.iter_mut().any(|socket| socket.is_ready(cx)) {
            return true;
        }
        // Setting a timer costs more than a round that comes early.
        self.wake_at = [self.wake_at, deadline, self.suspend_check_at].into_iter().flatten().min();
        self.wake_at.take_if(|at| self.timer.poll_until(cx, *at).is_ready()).is_some()
    }

    fn is_unused(&self) -> bool {
        let shard = self.shard.lock();
        shard.abandoned && shard.core.is_empty() && shard.core.is_idle()
    }

    /// Returns whether all shards have finished. They leave together: one may receive for the
    /// others, and the kernel renumbers a group's sockets when one is closed.
    fn finish(&self) -> bool {
        if !std::mem::replace(&mut self.shard.lock().finished, true) {
            self.shards.iter().for_each(|shard| shard.wake_driver(|_| {}));
        }
        self.shards.iter().all(|shard| shard.lock().finished)
    }
}

/// The runtime may drop the task at any time. Nobody should be left waiting then.
impl Drop for Driver {
    fn drop(&mut self) {
        self.finish();
        let now = self.shard.now();
        self.shard.update_and_wake(|shard| {
            shard.core.close(now, VarInt::default(), b"");
            shard.core.update_all(|driven| _ = driven.dispatch_events(now));
        });
    }
}
