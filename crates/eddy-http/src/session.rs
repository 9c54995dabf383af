//! What the tasks of one HTTP/3 connection share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use eddy_h3::{Config, CriticalStream, Event, Role};
use eddy_quic::{Connection, ConnectionError, VarInt};
use tokio::sync::Notify;

use crate::error::{Error, wire};
use crate::sync::lock;

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) quic: Connection,
    pub(crate) role: Role,
    state: Mutex<State>,
    /// Wakes the senders that wait for a write to the encoder stream.
    encoder_progress: Notify,
    /// Wakes the requests that a GOAWAY may exclude.
    goaway_received: Notify,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) h3: eddy_h3::Connection,
    /// The readers that wait for QPACK table entries, by stream ID.
    pub(crate) blocked: HashMap<u64, Waker>,
    /// Set once no more table entries can arrive.
    pub(crate) ended: Option<Error>,
    /// Why this end closed the connection, if the peer was at fault.
    violation: Option<eddy_h3::Error>,
    /// How many batches of bytes the writer of the encoder stream has taken, and has written.
    batches_taken: u64,
    batches_written: u64,
    /// The task that writes the [`CriticalStream`]s, while it waits.
    writer: Option<Waker>,
    /// The ID in the peer's GOAWAY.
    goaway: Option<u64>,
    /// Whether the last [`Handle`] has gone.
    released: bool,
}

impl State {
    fn keep_writer_waiting<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        self.writer.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        Poll::Pending
    }

    /// The last batch of QPACK instructions so far, unless QUIC has it already.
    pub(crate) fn unwritten_instructions(&self) -> Option<u64> {
        let last = self.batches_taken + u64::from(self.h3.wants_transmit(CriticalStream::Encoder));
        // The first has the stream's type, which nothing needs to wait for.
        (last > self.batches_written && self.h3.uses_table()).then_some(last)
    }
}

/// A session in use. The connection closes when the last handle is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Handle {
    pub(crate) session: Arc<Session>,
    _use: Arc<ReleaseGuard>,
}

#[derive(Debug)]
struct ReleaseGuard(Arc<Session>);

impl Drop for ReleaseGuard {
    fn drop(&mut self) {
        self.0.update(|state| state.released = true);
    }
}

impl Handle {
    pub(crate) fn new(quic: Connection, role: Role, config: &Config) -> Self {
        let h3 = eddy_h3::Connection::new(role, config);
        let state = Mutex::new(State {
            h3,
            blocked: HashMap::new(),
            ended: None,
            violation: None,
            batches_taken: 0,
            batches_written: 0,
            writer: None,
            goaway: None,
            released: false,
        });
        let (encoder_progress, goaway_received) = Default::default();
        let session = Arc::new(Session { quic, role, state, encoder_progress, goaway_received });
        Self { _use: Arc::new(ReleaseGuard(session.clone())), session }
    }
}

impl Session {
    /// Runs `change` under the lock, then wakes the writer if that made work.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        let has_work = state.released
            || CriticalStream::ALL.into_iter().any(|stream| state.h3.wants_transmit(stream));
        let writer = state.writer.take_if(|_| has_work);
        drop(state);
        writer.into_iter().for_each(Waker::wake);
        result
    }

    /// The next bytes of one of this end's critical streams. The earlier ones must have been
    /// written. One task polls this and [`poll_released`](Self::poll_released).
    pub(crate) fn poll_transmit(&self, stream: CriticalStream, cx: &Context<'_>) -> Poll<Bytes> {
        let mut state = self.lock();
        let bytes = state.h3.poll_transmit(stream);
        if stream == CriticalStream::Encoder {
            if state.batches_written < state.batches_taken {
                state.batches_written = state.batches_taken;
                self.encoder_progress.notify_waiters();
            }
            state.batches_taken += u64::from(bytes.is_some());
        }
        bytes.map_or_else(|| state.keep_writer_waiting(cx), Poll::Ready)
    }

    /// Waits until a batch from [`State::unwritten_instructions`] is written, or never will be.
    pub(crate) async fn instructions_written(&self, batch: u64) {
        loop {
            let progress = self.encoder_progress.notified();
            if self.lock().batches_written >= batch {
                return;
            }
            progress.await;
        }
    }

    /// Passes on what the peer's control and encoder streams have brought.
    pub(crate) fn dispatch_events(&self) {
        let mut state = self.lock();
        while let Some(event) = state.h3.poll_event() {
            match event {
                Event::Unblocked(id) => state.blocked.remove(&id).into_iter().for_each(Waker::wake),
                Event::GoAway(id) => {
                    state.goaway = Some(id);
                    self.goaway_received.notify_waiters();
                }
                Event::Reprioritized(id, priority) => {
                    let stream = VarInt::from_u64(id).unwrap_or_default().into();
                    self.quic.set_stream_priority(stream, priority.rank(id));
                }
                _ => {}
            }
        }
    }

    /// The ID in the peer's last GOAWAY.
    pub(crate) fn goaway(&self) -> Option<u64> {
        self.lock().goaway
    }

    /// Waits until a GOAWAY excludes the request on stream `id`.
    pub(crate) async fn excluded(&self, id: u64) {
        loop {
            let received = self.goaway_received.notified();
            if self.goaway().is_some_and(|limit| id >= limit) {
                return;
            }
            received.await;
        }
    }

    /// Ready when no [`Handle`] is left.
    pub(crate) fn poll_released(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        if state.released { Poll::Ready(()) } else { state.keep_writer_waiting(cx) }
    }

    /// Closes the connection because of the peer's violation.
    pub(crate) fn fail(&self, error: eddy_h3::Error) {
        tracing::debug!(peer = %self.quic.remote_address(), %error, "closing the connection");
        self.lock().violation.get_or_insert(error);
        self.quic.close(wire(error.code), error.reason.as_bytes());
    }

    pub(crate) fn end(&self, reason: ConnectionError) {
        let error = self.lost(reason);
        let mut state = self.lock();
        state.ended = Some(error);
        state.batches_written = u64::MAX;
        self.encoder_progress.notify_waiters();
        state.blocked.drain().for_each(|(_, reader)| reader.wake());
    }

    /// Explains a lost connection by the violation that made this end close it, if there is one.
    pub(crate) fn lost(&self, reason: ConnectionError) -> Error {
        match (&reason, self.lock().violation) {
            (ConnectionError::LocallyClosed, Some(violation)) => Error::Protocol(violation),
            _ => Error::Connection(reason),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
