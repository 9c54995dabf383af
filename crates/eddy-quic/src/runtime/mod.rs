//! What an endpoint needs of an async runtime. tokio's is the default.

mod tokio;

use std::fmt::Debug;
use std::io;
use std::net::UdpSocket;
#[cfg(not(windows))]
pub use std::os::fd::AsFd as AsOsSocket;
#[cfg(windows)]
pub use std::os::windows::io::AsSocket as AsOsSocket;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

pub(crate) use self::tokio::TokioRuntime;

/// Runs an endpoint's task, and gives it timers and the readiness of sockets. See
/// [`EndpointBuilder::runtime`](crate::EndpointBuilder::runtime).
pub trait Runtime: Debug + Send + Sync + 'static {
    /// Runs `task` to its end, in the background.
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>);

    /// Makes a timer.
    fn new_timer(&self) -> Box<dyn AsyncTimer>;

    /// Has the reactor watch a non-blocking socket. The endpoint makes the system calls itself.
    fn register(&self, socket: UdpSocket) -> io::Result<Box<dyn Readiness>>;

    /// The time that the timers go by.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Has the task polled again after the other tasks, and best after the reactor too.
    fn yield_now(&self, cx: &mut Context<'_>) {
        cx.waker().wake_by_ref();
    }
}

/// A timer that is used again and again.
pub trait AsyncTimer: Send + Sync {
    /// Ready once the `deadline` has come. It replaces that of any earlier call.
    fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()>;
}

/// What a socket can be ready for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Receiving.
    Readable,
    /// Sending.
    Writable,
    /// Reading its error queue. A reactor that reports errors as readability never says this.
    Error,
}

/// A socket that is registered with a reactor.
pub trait Readiness: AsOsSocket + Send {
    /// Ready if a call may succeed now. It may be wrong in that, but not for ever.
    fn poll_ready(&mut self, cx: &mut Context<'_>, interest: Interest) -> Poll<()>;

    /// Makes a system call. An edge-triggered reactor clears the readiness if that gives
    /// [`WouldBlock`](io::ErrorKind::WouldBlock), and may skip the call while it is clear.
    fn try_io(&self, _: Interest, call: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        call()
    }

    /// While this is enabled, the socket may be reported as readable once a millisecond, in place
    /// of a wake-up for each arrival. See
    /// [`EndpointBuilder::coalesce_wakeups`](crate::EndpointBuilder::coalesce_wakeups).
    fn set_coalescing(&mut self, _enabled: bool) {}
}
