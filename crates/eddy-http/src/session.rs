//! What the tasks of one HTTP/3 connection share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use eddy_h3::{Config, CriticalStream, Event, Role};
use eddy_quic::{Connection, ConnectionError, VarInt};
use tokio::sync::{Notify, watch};

use crate::error::{Error, wire};

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) quic: Connection,
    pub(crate) role: Role,
    state: Mutex<State>,
    /// Wakes the writer of each [`CriticalStream`].
    transmit: [Notify; 3],
    /// Wakes the senders that wait for a write to the encoder stream.
    encoder_progress: Notify,
    /// The ID in the peer's GOAWAY. Each receiver belongs to a [`Handle`].
    goaway: watch::Sender<Option<u64>>,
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
}

impl State {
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
    pub(crate) goaway: watch::Receiver<Option<u64>>,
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
        });
        let (goaway, receiver) = watch::channel(None);
        let (transmit, encoder_progress) = Default::default();
        let session = Session { quic, role, state, transmit, encoder_progress, goaway };
        Self { session: Arc::new(session), goaway: receiver }
    }
}

impl Session {
    /// Runs `change` under the lock, then wakes the writers of whatever it queued.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let wanted = |state: &State| CriticalStream::ALL.map(|it| state.h3.wants_transmit(it));
        let before = wanted(&state);
        let result = change(&mut state);
        let after = wanted(&state);
        drop(state);
        for (index, writer) in self.transmit.iter().enumerate() {
            if after[index] && !before[index] {
                writer.notify_one();
            }
        }
        result
    }

    /// Waits for the next bytes of one of this end's critical streams. The earlier ones must have
    /// been written.
    pub(crate) async fn next_transmit(&self, stream: CriticalStream) -> bytes::Bytes {
        loop {
            if let Some(bytes) = self.take_transmit(stream) {
                return bytes;
            }
            self.transmit[stream as usize].notified().await;
        }
    }

    fn take_transmit(&self, stream: CriticalStream) -> Option<bytes::Bytes> {
        let mut state = self.lock();
        let bytes = state.h3.poll_transmit(stream);
        if stream == CriticalStream::Encoder {
            if state.batches_written < state.batches_taken {
                state.batches_written = state.batches_taken;
                self.encoder_progress.notify_waiters();
            }
            state.batches_taken += u64::from(bytes.is_some());
        }
        bytes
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
                Event::GoAway(id) => _ = self.goaway.send_replace(Some(id)),
                Event::Reprioritized(id, priority) => {
                    let stream = VarInt::from_u64(id).unwrap_or_default().into();
                    self.quic.set_stream_priority(stream, priority.rank(id));
                }
                _ => {}
            }
        }
    }

    /// Waits until no [`Handle`] is left.
    pub(crate) async fn released(&self) {
        self.goaway.closed().await;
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
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
