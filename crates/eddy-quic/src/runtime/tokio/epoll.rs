//! A socket in tokio's reactor on Linux, registered for no more events than the driver waits for.
//!
//! epoll wakes the thread for each registered event, whether or not a task waits for it. A UDP socket
//! becomes writable anew whenever a datagram has left, so that event is wanted only while it is full.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest as Events;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep};

use crate::runtime::{Interest, Readiness};

pub(super) struct TokioSocket {
    socket: Arc<UdpSocket>,
    runtime: Handle,
    /// `None` while no event is wanted, or if the kernel has refused. The `tick` then stands for all.
    registration: Option<Registration>,
    is_coalescing: bool,
    wants_room: bool,
    /// Whether the last datagram found no room.
    is_full: Cell<bool>,
    /// The next millisecond of tokio's timer.
    tick: Pin<Box<Sleep>>,
    /// Whether the socket has been found empty since the `tick`.
    is_tick_used: Cell<bool>,
    /// A new registration has forgotten what the old one reported.
    may_have_error: Cell<bool>,
}

struct Registration {
    io: Arc<AsyncFd<Arc<UdpSocket>>>,
    /// tokio has no `poll` method for error readiness.
    error: Pin<Box<dyn Future<Output = ()> + Send>>,
}

impl Registration {
    fn new(socket: &Arc<UdpSocket>, events: Events) -> io::Result<Self> {
        #[allow(deprecated, reason = "it is sound for a type that owns its descriptor")]
        let io = Arc::new(AsyncFd::with_interest(socket.clone(), events)?);
        Ok(Self { error: next_error(&io), io })
    }

    fn poll_error(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.error.as_mut().poll(cx));
        self.error = next_error(&self.io);
        Poll::Ready(())
    }
}

fn next_error(io: &Arc<AsyncFd<Arc<UdpSocket>>>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let io = io.clone();
    Box::pin(async move { _ = io.ready(Events::ERROR).await })
}

impl TokioSocket {
    pub(super) fn new(socket: UdpSocket) -> io::Result<Self> {
        let socket = Arc::new(socket);
        Ok(Self {
            registration: Some(Registration::new(&socket, Events::READABLE)?),
            socket,
            runtime: Handle::current(),
            is_coalescing: false,
            wants_room: false,
            is_full: false.into(),
            tick: Box::pin(tokio::time::sleep(Duration::ZERO)),
            is_tick_used: false.into(),
            may_have_error: false.into(),
        })
    }

    /// Errors are reported with any event.
    fn register_again(&mut self) {
        let wanted = [(!self.is_coalescing, Events::READABLE), (self.wants_room, Events::WRITABLE)];
        let events =
            wanted.into_iter().filter_map(|(is, event)| is.then_some(event)).reduce(Events::add);
        let _context = self.runtime.enter();
        // epoll takes a descriptor only once.
        self.registration = None;
        self.registration = events.and_then(|it| Registration::new(&self.socket, it).ok());
        self.may_have_error.set(true);
    }

    fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_tick_used.take() {
            // tokio rounds a deadline up to its next millisecond.
            self.tick.as_mut().reset(Instant::now() + Duration::from_micros(1));
        }
        self.tick.as_mut().poll(cx)
    }

    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !std::mem::replace(&mut self.wants_room, true) {
            self.register_again();
        }
        match &self.registration {
            Some(it) => drop(ready!(it.io.poll_write_ready(cx))),
            None => ready!(self.poll_tick(cx)),
        }
        self.wants_room = false;
        self.register_again();
        Poll::Ready(())
    }

    fn is_tick_due(&self) -> bool {
        self.tick.is_elapsed() && !self.is_tick_used.get()
    }

    fn read_on_tick(&self, call: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        if !self.is_tick_due() {
            return Err(ErrorKind::WouldBlock.into());
        }
        call().inspect_err(|error| self.is_tick_used.set(error.kind() == ErrorKind::WouldBlock))
    }
}

impl Readiness for TokioSocket {
    fn poll_ready(&mut self, cx: &mut Context<'_>, interest: Interest) -> Poll<()> {
        if interest != Interest::Writable && self.wants_room && !self.is_full.get() {
            self.wants_room = false;
            self.register_again();
        }
        match (interest, &mut self.registration) {
            (Interest::Readable, Some(it)) if !self.is_coalescing => {
                it.io.poll_read_ready(cx).map(drop)
            }
            (Interest::Readable, _) => self.poll_tick(cx),
            (Interest::Writable, _) => self.poll_room(cx),
            (Interest::Error, Some(it)) => it.poll_error(cx),
            (Interest::Error, None) => self.poll_tick(cx),
        }
    }

    fn try_io(
        &self,
        interest: Interest,
        call: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        match (interest, &self.registration) {
            (Interest::Readable, Some(it)) if !self.is_coalescing => {
                it.io.try_io(Events::READABLE, |_| call())
            }
            (Interest::Readable, _) => self.read_on_tick(call),
            (Interest::Error, Some(it)) if !self.may_have_error.take() => {
                it.io.try_io(Events::ERROR, |_| call())
            }
            (Interest::Error, None) if !self.is_tick_due() => Err(ErrorKind::WouldBlock.into()),
            (Interest::Error, _) => call(),
            (Interest::Writable, _) => {
                let result = call();
                self.is_full
                    .set(result.as_ref().is_err_and(|it| it.kind() == ErrorKind::WouldBlock));
                result
            }
        }
    }

    fn set_coalescing(&mut self, enabled: bool) {
        self.is_coalescing = enabled;
        self.register_again();
    }
}

impl AsFd for TokioSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
