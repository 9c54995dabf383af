//! The state of a connection that its handles and the driver share.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use eddy_core::multipath::PathEvent;
use eddy_core::{ConnectionHandle, Dir, Event, Route, StreamId, VarInt};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::clock;
use crate::meter::Meter;
use crate::socket::Binding;
use crate::stop_watches::StopWatches;
use crate::suspend::SuspendWatch;

/// How long a connection without handles goes on delivering what was written.
const LINGER: Duration = Duration::from_secs(30);
/// An application that reads no path events must not have them pile up.
const MAX_PATH_EVENTS: usize = 64;

/// The state under these locks stays consistent even if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The addresses of an endpoint's sockets, in the order in which they were bound.
#[derive(Debug, Default)]
pub(crate) struct Bindings(Mutex<Vec<Binding>>);

impl Bindings {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Vec<Binding>> {
        lock(&self.0)
    }

    /// The address of the first socket that can send to `remote`.
    pub(crate) fn first_reaching(&self, remote: SocketAddr) -> Option<SocketAddr> {
        self.lock().iter().find(|it| it.reaches(remote)).map(|it| it.address)
    }

    /// Whether a socket can send over `route`.
    pub(crate) fn serve(&self, route: Route) -> bool {
        self.lock().iter().any(|it| it.owns(route.local) && it.reaches(route.remote))
    }
}

/// Where handles ask for the driver's attention.
#[derive(Debug, Default)]
pub(crate) struct Inbox(Mutex<InboxState>);

#[derive(Debug, Default)]
struct InboxState {
    connections: Vec<ConnectionHandle>,
    notified: bool,
    driver: Option<Waker>,
}

impl Inbox {
    /// Wakes the driver, for the sake of one connection or of the endpoint.
    pub(crate) fn notify(&self, connection: Option<ConnectionHandle>) {
        let mut state = lock(&self.0);
        state.connections.extend(connection);
        state.notified = true;
        let driver = state.driver.take();
        drop(state);
        driver.into_iter().for_each(Waker::wake);
    }

    /// Returns whether a handle has notified the driver. If not, `driver` is woken when one does.
    pub(crate) fn is_notified(&self, driver: &Waker) -> bool {
        let mut state = lock(&self.0);
        if !state.notified {
            state.driver = Some(driver.clone());
        }
        state.notified
    }

    /// Swaps the connections that want attention with an empty list.
    pub(crate) fn collect(&self, connections: &mut Vec<ConnectionHandle>) {
        let mut state = lock(&self.0);
        (state.notified, state.driver) = (false, None);
        std::mem::swap(&mut state.connections, connections);
    }
}

/// What several tasks may wait for at once. The end of the connection signals all.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Signal {
    Handshake,
    IncomingBi,
    IncomingUni,
    Openable,
    Delivered,
    Datagram,
    DatagramSpace,
    Path,
    Closed,
}

impl Signal {
    const COUNT: usize = 9;

    pub(crate) fn incoming(dir: Dir) -> Self {
        if dir == Dir::Bi { Self::IncomingBi } else { Self::IncomingUni }
    }
}

/// Who is to be woken once the lock is released.
#[derive(Debug, Default)]
pub(crate) struct Wakeups {
    tasks: Vec<Waker>,
    signals: [bool; Signal::COUNT],
}

impl Wakeups {
    pub(crate) fn has(&self, signal: Signal) -> bool {
        self.signals[signal as usize]
    }
}

/// What is kept for a `SendStream` that has waited or finished.
#[derive(Debug, Default)]
pub(crate) struct Sender {
    pub(crate) waker: Option<Waker>,
    /// The core forgets this when it frees the stream.
    pub(crate) stopped: Option<VarInt>,
}

/// A close that waits until the peer has acknowledged what was written.
#[derive(Debug)]
pub(crate) struct DeferredClose {
    pub(crate) code: VarInt,
    pub(crate) reason: Vec<u8>,
    pub(crate) give_up_at: Option<Instant>,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) core: eddy_core::Connection,
    pub(crate) readers: FxHashMap<StreamId, Waker>,
    pub(crate) senders: FxHashMap<StreamId, Sender>,
    pub(crate) stop_watches: StopWatches,
    pub(crate) path_events: VecDeque<PathEvent>,
    pub(crate) deferred_close: Option<DeferredClose>,
    /// Whether the driver is going to look at this connection anyway.
    pub(crate) poll_scheduled: bool,
    meter: Option<Box<Meter>>,
    suspend: SuspendWatch,
}

impl State {
    /// When [`handle_timeout`](Self::handle_timeout) is next needed. Asked once after each turn.
    pub(crate) fn poll_timeout(&mut self) -> Option<Instant> {
        let report = self.meter.as_mut().and_then(|meter| meter.deadline());
        self.core.poll_timeout().into_iter().chain(report).min()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.core.handle_timeout(now);
        if self.core.is_resting() {
            self.readers.shrink_to_fit();
            self.senders.shrink_to_fit();
            self.stop_watches.shrink_to_fit();
        }
        if let Some(meter) = &mut self.meter {
            meter.on_timeout(now, &self.core);
        }
    }

    /// Ends the connection if it has timed out while the machine was suspended.
    pub(crate) fn notice_suspend(&mut self) {
        if let Some(duration) = self.suspend.take() {
            self.core.handle_suspend(clock::now(), duration);
        }
    }

    pub(crate) fn close_if_flushed(&mut self, now: Instant) {
        let is_due = |close: &mut DeferredClose| {
            (self.core.is_flushed() && !self.core.has_unsent_datagrams())
                || close.give_up_at.is_some_and(|at| at <= now)
        };
        if let Some(close) = self.deferred_close.take_if(is_due) {
            self.core.close(now, close.code, &close.reason);
        }
    }

    pub(crate) fn collect_wakeups(&mut self, wakeups: &mut Wakeups) {
        let mut has_closed = false;
        while let Some(event) = self.core.poll_event() {
            if let Some(meter) = &mut self.meter {
                meter.on_event(&event, &self.core);
            }
            let mut signal = |signal: Signal| wakeups.signals[signal as usize] = true;
            match event {
                Event::Readable(id) => wakeups.tasks.extend(self.readers.remove(&id)),
                Event::Writable(id) | Event::Finished(id) | Event::Stopped(id, _) => {
                    let code = if let Event::Stopped(_, code) = event { Some(code) } else { None };
                    if !matches!(event, Event::Writable(_)) {
                        signal(Signal::Delivered);
                        self.stop_watches.on_ended(id, code);
                    }
                    let Some(sender) = self.senders.get_mut(&id) else { continue };
                    sender.stopped = code.or(sender.stopped);
                    wakeups.tasks.extend(sender.waker.take());
                }
                Event::Connected | Event::EarlyDataAccepted => signal(Signal::Handshake),
                Event::Incoming(dir) => signal(Signal::incoming(dir)),
                Event::Openable(_) => signal(Signal::Openable),
                Event::DatagramReceived => signal(Signal::Datagram),
                Event::DatagramSpace => signal(Signal::DatagramSpace),
                Event::Path(event) => {
                    // `open_path` does the waiting that `Openable` is for.
                    self.path_events.extend(Some(event).filter(|&it| it != PathEvent::Openable));
                    self.path_events
                        .drain(..self.path_events.len().saturating_sub(MAX_PATH_EVENTS));
                    signal(Signal::Path);
                }
                Event::Closed => {
                    (self.meter, has_closed) = (None, true);
                    wakeups.signals.fill(true);
                    wakeups.tasks.extend(self.readers.drain().map(|(_, waker)| waker));
                    wakeups
                        .tasks
                        .extend(self.senders.values_mut().filter_map(|sender| sender.waker.take()));
                }
                _ => {}
            }
        }
        // The streams' last events come after `Closed`.
        if has_closed && let Some(error) = self.core.error() {
            self.stop_watches.on_connection_lost(error);
        }
    }
}

#[derive(Debug)]
pub(crate) struct ConnectionInner {
    state: Mutex<State>,
    signals: [Notify; Signal::COUNT],
    inbox: Arc<Inbox>,
    pub(crate) bindings: Arc<Bindings>,
}

impl ConnectionInner {
    pub(crate) fn new(
        core: eddy_core::Connection,
        inbox: Arc<Inbox>,
        bindings: Arc<Bindings>,
    ) -> Arc<Self> {
        let state = State {
            meter: Meter::new(&core),
            core,
            readers: FxHashMap::default(),
            senders: FxHashMap::default(),
            stop_watches: StopWatches::default(),
            path_events: VecDeque::new(),
            deferred_close: None,
            poll_scheduled: true,
            suspend: SuspendWatch::new(),
        };
        Arc::new(Self { state: Mutex::new(state), signals: Default::default(), inbox, bindings })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Changes the state on behalf of the application, and wakes the driver if that made work.
    pub(crate) fn update_and_wake<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let result = action(&mut state);
        if !state.poll_scheduled && (state.core.needs_polling() || state.deferred_close.is_some()) {
            state.poll_scheduled = true;
            let handle = state.core.handle();
            drop(state);
            self.inbox.notify(Some(handle));
        }
        result
    }

    /// Makes an `attempt` now and after each `signal`, until one gives something.
    pub(crate) async fn wait<T>(
        &self,
        signal: Signal,
        mut attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> T {
        loop {
            let signalled = self.signals[signal as usize].notified();
            match self.update_and_wake(&mut attempt) {
                Some(result) => return result,
                None => signalled.await,
            }
        }
    }

    pub(crate) fn wake(&self, wakeups: &mut Wakeups) {
        wakeups.tasks.drain(..).for_each(Waker::wake);
        for (notify, signalled) in self.signals.iter().zip(std::mem::take(&mut wakeups.signals)) {
            if signalled {
                notify.notify_waiters();
            }
        }
    }
}

/// The application's hold on a connection. When it goes, the connection is closed.
#[derive(Debug)]
pub(crate) struct ConnectionRef(pub(crate) Arc<ConnectionInner>);

impl std::ops::Deref for ConnectionRef {
    type Target = ConnectionInner;

    fn deref(&self) -> &ConnectionInner {
        &self.0
    }
}

impl Drop for ConnectionRef {
    fn drop(&mut self) {
        self.update_and_wake(|state| {
            let give_up_at = Some(clock::now() + LINGER);
            let unexplained =
                DeferredClose { code: VarInt::default(), reason: Vec::new(), give_up_at };
            state.deferred_close.get_or_insert(unexplained).give_up_at = give_up_at;
        });
    }
}
