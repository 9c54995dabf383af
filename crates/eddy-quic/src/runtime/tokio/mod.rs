//! The default runtime.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use socket2::SockRef;
use tokio::net::UdpSocket;
use tokio::runtime::Handle;
use tokio::time::Sleep;

use super::{AsOsSocket, AsyncTimer, Interest, Readiness, Runtime};

#[derive(Debug)]
pub(crate) struct TokioRuntime(pub(crate) Handle);

impl Runtime for TokioRuntime {
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        self.0.spawn(task);
    }

    fn new_timer(&self) -> Box<dyn AsyncTimer> {
        let _context = self.0.enter();
        Box::new(Box::pin(tokio::time::sleep(Default::default())))
    }

    fn register(&self, socket: std::net::UdpSocket) -> io::Result<Box<dyn Readiness>> {
        let _context = self.0.enter();
        Ok(Box::new(TokioSocket::new(socket)?))
    }

    /// tokio's clock, so that `tokio::time::pause` holds for QUIC's timers too.
    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }

    /// After a plain wake-up, tokio would poll its reactor only once in many rounds.
    fn yield_now(&self, cx: &mut Context<'_>) {
        _ = pin!(tokio::task::yield_now()).poll(cx);
    }
}

impl AsyncTimer for Pin<Box<Sleep>> {
    fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if self.deadline().into_std() != deadline {
            self.as_mut().reset(deadline.into());
        }
        self.as_mut().poll(cx)
    }
}

struct TokioSocket {
    io: Arc<UdpSocket>,
    /// tokio has no `poll` method for error readiness.
    error: Pin<Box<dyn Future<Output = ()> + Send>>,
    /// Whether the reactor has reported an error.
    has_had_error: AtomicBool,
}

impl TokioSocket {
    fn new(socket: std::net::UdpSocket) -> io::Result<Self> {
        let io = Arc::new(UdpSocket::from_std(socket)?);
        Ok(Self { error: next_error(&io), io, has_had_error: false.into() })
    }

    /// Once epoll has reported an error, tokio takes the socket for closed and so for always
    /// writable. A driver that waits for room would then spin.
    fn register_again(&mut self) -> io::Result<()> {
        *self = Self::new(SockRef::from(&*self.io).try_clone()?.into())?;
        Ok(())
    }
}

fn next_error(io: &Arc<UdpSocket>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let io = io.clone();
    Box::pin(async move { _ = io.ready(tokio::io::Interest::ERROR).await })
}

impl Readiness for TokioSocket {
    fn poll_ready(&mut self, cx: &mut Context<'_>, interest: Interest) -> Poll<()> {
        match interest {
            Interest::Readable => self.io.poll_recv_ready(cx).map(drop),
            Interest::Writable => {
                if self.has_had_error.load(Relaxed) {
                    _ = self.register_again();
                }
                self.io.poll_send_ready(cx).map(drop)
            }
            Interest::Error => {
                ready!(self.error.as_mut().poll(cx));
                self.error = next_error(&self.io);
                Poll::Ready(())
            }
        }
    }

    fn try_io(
        &self,
        interest: Interest,
        call: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        match interest {
            Interest::Readable => self.io.try_io(tokio::io::Interest::READABLE, call),
            Interest::Writable => self.io.try_io(tokio::io::Interest::WRITABLE, call),
            Interest::Error => self.io.try_io(tokio::io::Interest::ERROR, || {
                self.has_had_error.store(true, Relaxed);
                call()
            }),
        }
    }
}

impl AsOsSocket for TokioSocket {
    #[cfg(not(windows))]
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.io.as_fd()
    }

    #[cfg(windows)]
    fn as_socket(&self) -> std::os::windows::io::BorrowedSocket<'_> {
        self.io.as_socket()
    }
}
