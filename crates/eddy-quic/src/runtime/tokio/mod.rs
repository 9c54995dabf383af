//! The default runtime.

#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "epoll.rs")]
#[cfg_attr(not(any(target_os = "linux", target_os = "android")), path = "portable.rs")]
mod socket;

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::time::Sleep;

use self::socket::TokioSocket;
use super::{AsyncTimer, Readiness, Runtime};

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
