//! Carries messages from a copy's threads to the task that sends them.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::{Instant, Sleep, sleep};

use super::error::Error;
use super::message::Message;

/// A sender waits while so many bytes are queued, until half of them have gone.
const MAX_QUEUED: usize = 1 << 20;
/// Right after a chunk has gone, less than this gathers for `GATHER_TIME`. Otherwise each small
/// message would cost a wake-up and a packet.
const MIN_CHUNK: usize = 32 << 10;
const GATHER_TIME: Duration = Duration::from_millis(1);
/// An end that has nothing to say for this long sends an empty message, to show that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    room: Condvar,
}

#[derive(Debug, Default)]
struct State {
    chunks: VecDeque<Bytes>,
    /// The messages after `chunks`. They gather here for as long as the task is busy.
    tail: Vec<u8>,
    queued: usize,
    is_closed: bool,
    /// Whether the task will look again within `GATHER_TIME`.
    is_gathering: bool,
    task: Option<Waker>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn has_chunk(&self) -> bool {
        self.queued >= if self.is_gathering && !self.is_closed { MIN_CHUNK } else { 1 }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push_back(std::mem::take(&mut self.tail).into_boxed_slice().into());
        }
    }
}

/// The threads' side. Once it is closed, every call fails, which is how they learn to stop.
#[derive(Clone, Debug, Default)]
pub(super) struct Outbox(Arc<Shared>);

impl Outbox {
    /// What is to be sent. Dropping that closes the outbox.
    pub(super) fn body(&self) -> Outgoing {
        Outgoing {
            outbox: self.clone(),
            timer: Box::pin(sleep(HEARTBEAT)),
            sent_at: Instant::now(),
        }
    }

    pub(super) fn send(&self, message: &Message) -> Result<(), Error> {
        self.append(true, |state| message.encode(&mut state.tail))
    }

    /// Does not wait for room. It is for messages whose number is bounded in another way.
    pub(super) fn send_now(&self, message: &Message) -> Result<(), Error> {
        self.append(false, |state| message.encode(&mut state.tail))
    }

    /// Sends a copy of `data`.
    pub(super) fn send_data(&self, data: &[u8]) -> Result<(), Error> {
        self.append(true, |state| {
            Message::Data(data.len() as u32).encode(&mut state.tail);
            state.tail.extend(data);
        })
    }

    /// Sends `block` without copying it.
    pub(super) fn send_block(&self, block: Bytes) -> Result<(), Error> {
        self.append(true, |state| {
            Message::Data(block.len() as u32).encode(&mut state.tail);
            state.seal_tail();
            state.chunks.push_back(block);
        })
    }

    pub(super) fn wait_for_room(&self) -> Result<(), Error> {
        self.lock(true).map(drop)
    }

    /// Fails if the copy has ended.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.lock(false).map(drop)
    }

    /// Ends the stream after what is queued.
    pub(super) fn close(&self) {
        let task = {
            let mut state = self.0.lock();
            state.is_closed = true;
            state.task.take()
        };
        self.0.room.notify_all();
        task.into_iter().for_each(Waker::wake);
    }

    /// Tells the other end of this end's `error`, and closes.
    pub(super) fn abort(&self, error: &Error) {
        if !matches!(error, Error::Aborted(_) | Error::CutOff(_)) {
            _ = self.send_now(&Message::Abort(error.for_peer()));
        }
        self.close();
    }

    fn lock(&self, needs_room: bool) -> Result<MutexGuard<'_, State>, Error> {
        let is_full =
            |state: &mut State| needs_room && state.queued >= MAX_QUEUED && !state.is_closed;
        let state =
            self.0.room.wait_while(self.0.lock(), is_full).unwrap_or_else(PoisonError::into_inner);
        if state.is_closed { Err(Error::closed()) } else { Ok(state) }
    }

    fn append(&self, needs_room: bool, write: impl FnOnce(&mut State)) -> Result<(), Error> {
        let mut state = self.lock(needs_room)?;
        write(&mut state);
        state.queued = state.tail.len() + state.chunks.iter().map(Bytes::len).sum::<usize>();
        let task = state.has_chunk().then(|| state.task.take()).flatten();
        drop(state);
        task.into_iter().for_each(Waker::wake);
        Ok(())
    }
}

/// The task's side, as the body of a request or a response.
#[derive(Debug)]
pub(super) struct Outgoing {
    outbox: Outbox,
    timer: Pin<Box<Sleep>>,
    sent_at: Instant,
}

impl Outgoing {
    fn poll_chunk(&self, cx: &Context<'_>, is_gathering: bool) -> Poll<Option<Bytes>> {
        let shared = &self.outbox.0;
        let mut state = shared.lock();
        state.is_gathering = is_gathering;
        if !state.has_chunk() {
            state.task = Some(cx.waker().clone());
            return if state.is_closed { Poll::Ready(None) } else { Poll::Pending };
        }
        if state.chunks.is_empty() {
            state.seal_tail();
        }
        let (before, chunk) = (state.queued, state.chunks.pop_front().unwrap_or_default());
        state.queued -= chunk.len();
        if before > MAX_QUEUED / 2 && state.queued <= MAX_QUEUED / 2 {
            drop(state);
            shared.room.notify_all();
        }
        Poll::Ready(Some(chunk))
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = loop {
            let idle = self.sent_at.elapsed();
            let wait = match self.poll_chunk(cx, idle < GATHER_TIME) {
                Poll::Ready(chunk) => break chunk,
                Poll::Pending if idle >= HEARTBEAT => break Some(Bytes::from_static(&[0; 4])),
                Poll::Pending if idle < GATHER_TIME => GATHER_TIME,
                Poll::Pending => HEARTBEAT,
            };
            let due = self.sent_at + wait;
            self.timer.as_mut().reset(due);
            ready!(self.timer.as_mut().poll(cx));
        };
        self.sent_at = Instant::now();
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.outbox.close();
    }
}
