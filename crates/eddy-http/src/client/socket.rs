//! What hyper does not tell about a TCP connection: whether its writes have left, and its end.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::time::{Sleep, sleep};

use crate::intercept::{Intercept, Intercepted, Polled};

/// How long a server gets to read the end of an upload, and to close the connection.
pub(super) const LINGER: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
struct State {
    writes: u64,
    /// How many of the writes the operating system has.
    flushed: u64,
    has_ended: bool,
    /// Set if the connection has to linger, and held until it is gone.
    linger: Option<watch::Receiver<()>>,
}

/// A view of a [`Watched`] stream.
#[derive(Clone, Debug)]
pub(super) struct Socket {
    state: watch::Sender<State>,
    /// Has a receiver for each of the client's connections that has to linger.
    lingering: watch::Sender<()>,
}

impl Socket {
    pub(super) fn new(lingering: watch::Sender<()>) -> Self {
        Self { state: watch::Sender::new(State::default()), lingering }
    }

    pub(super) fn writes(&self) -> u64 {
        self.state.borrow().writes
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.borrow().has_ended
    }

    /// Waits until so many writes are flushed, or says that they never will be.
    pub(super) async fn flushed(&self, writes: u64) -> bool {
        let mut state = self.state.subscribe();
        let settled = state.wait_for(|state| state.flushed >= writes || state.has_ended).await;
        settled.is_ok_and(|state| state.flushed >= writes)
    }

    /// Has the connection wait for the server's close after its own. Otherwise any late frame
    /// would be answered with a reset, which discards what is unsent (RFC 9112 §9.6).
    pub(super) fn linger(&self) {
        self.state.send_modify(|state| {
            state.linger = (!state.has_ended).then(|| self.lingering.subscribe());
        });
    }

    fn end(&self) {
        self.state.send_modify(|state| state.has_ended = true);
    }
}

/// A stream that reports to its [`Socket`].
pub(super) struct Watched<S> {
    stream: S,
    socket: Socket,
    /// Set once this end has shut down and lingers.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<S> Watched<S> {
    pub(super) fn new(stream: S, socket: Socket) -> Intercepted<Self> {
        Intercepted(Self { stream, socket, deadline: None })
    }

    fn note<T>(&self, result: io::Result<T>, change: fn(&mut State)) -> Polled<T> {
        match result {
            Ok(_) => self.socket.state.send_modify(change),
            Err(_) => self.socket.end(),
        }
        Poll::Ready(result)
    }
}

impl<S> Drop for Watched<S> {
    fn drop(&mut self) {
        self.socket.state.send_modify(|state| (state.has_ended, state.linger) = (true, None));
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Intercept for Watched<S> {
    type Stream = S;

    fn stream(&mut self) -> io::Result<Pin<&mut S>> {
        Ok(Pin::new(&mut self.stream))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Polled<()> {
        let room = out.remaining();
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, out));
        if room > 0 && out.remaining() == room {
            self.socket.end();
        }
        Poll::Ready(result)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Polled<usize> {
        let result = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, data));
        self.note(result, |state| state.writes += 1)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Polled<()> {
        let result = ready!(Pin::new(&mut self.stream).poll_flush(cx));
        // A flush can leave hyper idle without a wake-up for the end of its connection.
        if result.is_ok() && self.socket.state.borrow().flushed < self.socket.writes() {
            cx.waker().wake_by_ref();
        }
        self.note(result, |state| state.flushed = state.writes)
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Polled<()> {
        if self.deadline.is_none() {
            self.socket.end();
            ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
            if self.socket.state.borrow().linger.is_none() {
                return Poll::Ready(Ok(()));
            }
        }
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(LINGER)));
        let mut discarded = [0; 1024];
        while deadline.as_mut().poll(cx).is_pending() {
            let mut out = ReadBuf::new(&mut discarded);
            _ = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut out));
            if out.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
