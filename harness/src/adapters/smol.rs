//! smol as an endpoint's runtime.

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use eddy_quic::runtime::{AsyncTimer, Interest, Readiness, Runtime};

/// smol's global executor and reactor.
#[derive(Debug)]
pub struct Smol;

impl Runtime for Smol {
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        smol::spawn(task).detach();
    }

    fn new_timer(&self) -> Box<dyn AsyncTimer> {
        Box::new(Timer(smol::Timer::never(), None))
    }

    fn register(&self, socket: UdpSocket) -> io::Result<Box<dyn Readiness>> {
        Ok(Box::new(Socket(smol::Async::new(socket)?)))
    }
}

/// With the deadline that it is set to.
struct Timer(smol::Timer, Option<Instant>);

impl AsyncTimer for Timer {
    fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if self.1.replace(deadline) != Some(deadline) {
            self.0.set_at(deadline);
        }
        Pin::new(&mut self.0).poll(cx).map(|_| self.1 = None)
    }
}

struct Socket(smol::Async<UdpSocket>);

impl Readiness for Socket {
    fn poll_ready(&mut self, cx: &mut Context<'_>, interest: Interest) -> Poll<()> {
        match interest {
            Interest::Readable => self.0.poll_readable(cx).map(drop),
            Interest::Writable => self.0.poll_writable(cx).map(drop),
            Interest::Error => Poll::Pending,
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
