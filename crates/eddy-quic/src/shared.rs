//! The state of a connection that its handles and the driver share.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use eddy_core::multipath::PathEvent;
use eddy_core::{Dir, Event, StreamId, VarInt};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::meter::Meter;
use crate::protocol::ProtocolSlot;
use crate::runtime::Runtime;
use crate::socket::Bindings;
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

/// What all connections of a shard have in common.
#[derive(Debug)]
pub(crate) struct Environment {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) bindings: Bindings,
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

    pub(crate) fn shrink_to_fit(&mut self) {
        self.tasks.shrink_to_fit();
    }
}

/// What is kept for a `SendStream` that has waited or finished.
#[derive(Debug, Default)]
pub(crate) struct Sender {
    pub(crate) waker: Option<Waker>,
    /// The core forgets this when it frees the stream.
    pub(crate) stopped: Option<VarInt>,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) core: eddy_core::Connection,
    pub(crate) readers: FxHashMap<StreamId, Waker>,
    pub(crate) senders: FxHashMap<StreamId, Sender>,
    pub(crate) stop_watches: StopWatches,
    pub(crate) path_events: VecDeque<PathEvent>,
    pub(crate) protocol: ProtocolSlot,
    meter: Option<Box<Meter>>,
    suspend: SuspendWatch,
}

impl State {
    /// When [`handle_timeout`](Self::handle_timeout) is next needed. Asked once after each turn.
    pub(crate) fn poll_timeout(&mut self, now: Instant) -> Option<Instant> {
        let report = self.meter.as_mut().and_then(|meter| meter.deadline(now));
        self.core.poll_timeout().into_iter().chain(report).min()
    }

    /// Returns whether the connection is at rest.
    pub(crate) fn handle_timeout(&mut self, now: Instant) -> bool {
        self.core.handle_timeout(now);
        if self.core.is_resting() {
            self.readers.shrink_to_fit();
            self.senders.shrink_to_fit();
            self.stop_watches.shrink_to_fit();
            self.protocol.shrink_to_fit();
        }
        if let Some(meter) = &mut self.meter {
            meter.on_timeout(now, &self.core);
        }
        self.core.is_resting()
    }

    /// Ends the connection if it has timed out while the machine was suspended.
    pub(crate) fn notice_suspend(&mut self, now: impl FnOnce() -> Instant) {
        if let Some(duration) = self.suspend.take() {
            self.core.handle_suspend(now(), duration);
        }
    }

    /// Takes the connection's events. Returns whether its protocol has work left.
    pub(crate) fn collect_wakeups(&mut self, now: Instant, wakeups: &mut Wakeups) -> bool {
        let mut has_closed = false;
        while let Some(event) = self.core.poll_event() {
            has_closed |= event == Event::Closed;
            self.on_event(now, event, wakeups);
            self.protocol.handle_event(&mut self.core, now, event);
        }
        // The streams' last events come after `Closed`.
        if has_closed && let Some(error) = self.core.error() {
            self.stop_watches.on_connection_lost(error);
        }
        self.protocol.resume(&mut self.core, now, &mut wakeups.tasks)
    }

    fn on_event(&mut self, now: Instant, event: Event, wakeups: &mut Wakeups) {
        if let Some(meter) = &mut self.meter {
            meter.on_event(now, &event, &self.core);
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
                if let Some(sender) = self.senders.get_mut(&id) {
                    sender.stopped = code.or(sender.stopped);
                    wakeups.tasks.extend(sender.waker.take());
                }
            }
            Event::Connected | Event::EarlyDataAccepted => signal(Signal::Handshake),
            Event::Incoming(dir) => signal(Signal::incoming(dir)),
            Event::Openable(_) => signal(Signal::Openable),
            Event::DatagramReceived => signal(Signal::Datagram),
            Event::DatagramSpace => signal(Signal::DatagramSpace),
            Event::Path(event) => {
                // `open_path` does the waiting that `Openable` is for.
                self.path_events.extend(Some(event).filter(|&it| it != PathEvent::Openable));
                self.path_events.drain(..self.path_events.len().saturating_sub(MAX_PATH_EVENTS));
                signal(Signal::Path);
            }
            Event::Closed => {
                self.meter = None;
                wakeups.signals.fill(true);
                wakeups.tasks.extend(self.readers.drain().map(|(_, waker)| waker));
                wakeups.tasks.extend(self.senders.values_mut().filter_map(|it| it.waker.take()));
            }
            _ => {}
        }
    }
}

#[derive(Debug)]
pub(crate) struct ConnectionInner {
    state: Mutex<State>,
    signals: [Notify; Signal::COUNT],
    pub(crate) environment: Arc<Environment>,
}

impl ConnectionInner {
    pub(crate) fn new(core: eddy_core::Connection, environment: Arc<Environment>) -> Arc<Self> {
        let state = State {
            meter: Meter::new(&core, environment.runtime.now()),
            core,
            readers: FxHashMap::default(),
            senders: FxHashMap::default(),
            stop_watches: StopWatches::default(),
            path_events: VecDeque::new(),
            protocol: ProtocolSlot::default(),
            suspend: SuspendWatch::new(),
        };
        Arc::new(Self { state: Mutex::new(state), signals: Default::default(), environment })
    }

    pub(crate) fn now(&self) -> Instant {
        self.environment.runtime.now()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Changes the state on behalf of the application, and wakes the driver if that made work.
    pub(crate) fn update_and_wake<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let result = action(&mut state);
        let driver = state.core.schedule();
        drop(state);
        driver.into_iter().for_each(Waker::wake);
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
        self.update_and_wake(|state| state.core.release(self.now() + LINGER));
    }
}
