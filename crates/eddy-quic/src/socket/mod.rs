//! An endpoint's sockets, the system's or the application's, which send and receive in batches.

mod binding;
mod buffers;
mod coalescing;
mod custom;
mod errors;
mod offloads;
mod registered;
#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "linux.rs")]
#[cfg_attr(not(any(target_os = "linux", target_os = "android")), path = "portable.rs")]
mod sys;
mod system;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io};

use eddy_core::{Batch, DeliveryError, IcmpError};

use crate::runtime::Runtime;
use crate::steering::ReusePortSocket;
pub(crate) use binding::{Binding, Bindings, canonical};
use custom::CustomSocket;
pub use custom::{AsyncUdpSocket, Burst};
use offloads::{Offloads, SendError};
use system::SystemSocket;
pub(crate) use system::{BATCH_BYTES, ReceiveBuffer, SocketOptions};

/// The most datagrams that one call to the kernel takes.
pub(crate) const MAX_SEGMENTS: usize = 64;
/// How many bursts wait for a full socket. More are dropped, as a full queue would drop them.
const MAX_BACKLOG: usize = 64;

enum Io {
    System(Box<SystemSocket>),
    Custom(CustomSocket),
}

pub(crate) struct Socket {
    pub(crate) binding: Binding,
    io: Io,
    offloads: Offloads,
    /// The bursts that the socket has had no room for, each with its data beside it.
    backlog: VecDeque<(Burst<'static>, Vec<u8>)>,
}

impl Socket {
    pub(crate) fn system(
        member: ReusePortSocket,
        options: SocketOptions,
        interface: Option<&str>,
        runtime: &dyn Runtime,
    ) -> io::Result<Self> {
        let (socket, binding) = SystemSocket::new(member, options, interface, runtime)?;
        let max_segments = if options.gso { socket.max_segments() } else { 1 };
        Ok(Self::new(binding, Io::System(Box::new(socket)), max_segments))
    }

    pub(crate) fn custom(socket: Box<dyn AsyncUdpSocket>) -> Self {
        let (address, max_segments) = (canonical(socket.local_addr()), socket.max_segments());
        let dual_stack = address.is_ipv6() && address.ip().is_unspecified();
        let binding = Binding { address, dual_stack, interface: None };
        Self::new(binding, Io::Custom(CustomSocket::new(socket)), max_segments)
    }

    fn new(binding: Binding, io: Io, max_segments: usize) -> Self {
        let offloads = Offloads::new(max_segments.clamp(1, MAX_SEGMENTS));
        Self { binding, io, offloads, backlog: VecDeque::new() }
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(&self.io, Io::Custom(socket) if socket.has_failed())
    }

    pub(crate) fn is_system(&self) -> bool {
        matches!(self.io, Io::System(_))
    }

    pub(crate) fn is_blocked(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Whether there is something to receive, an error to take, or room for the backlog. If not,
    /// `cx` is woken when there is.
    pub(crate) fn is_ready(&mut self, cx: &mut Context<'_>) -> bool {
        match &mut self.io {
            Io::System(socket) => socket.is_ready(cx, !self.backlog.is_empty()),
            Io::Custom(socket) => socket.is_ready(),
        }
    }

    /// No connection with less than `shortest_rtt` has had work in the round.
    pub(crate) fn end_round(&mut self, now: Instant, shortest_rtt: Duration) {
        if let Io::System(socket) = &mut self.io {
            socket.end_round(now, shortest_rtt);
        }
    }

    pub(crate) fn take_icmp_errors(&mut self, report: impl FnMut(&IcmpError<'_>)) {
        if let Io::System(socket) = &mut self.io {
            socket.take_icmp_errors(self.binding.address.port(), report);
        }
    }

    /// Passes on one round's share of what has arrived, with the time at which it was read.
    pub(crate) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReceiveBuffer,
        runtime: &dyn Runtime,
        mut deliver: impl FnMut(Instant, Batch<'_>),
    ) {
        let binding = &self.binding;
        match &mut self.io {
            Io::System(socket) => socket.receive(binding.address, buffer, runtime, deliver),
            Io::Custom(socket) => socket.receive(cx, &mut |mut batch| {
                let local = Some(canonical(batch.route.local)).filter(|&it| binding.owns(it));
                batch.route.local = local.unwrap_or(binding.address);
                batch.route.remote = canonical(batch.route.remote);
                deliver(runtime.now(), batch);
            }),
        }
    }

    /// Sends a burst, or keeps what the socket has no room for. Returns why the system refused it.
    pub(crate) fn send(&mut self, cx: &mut Context<'_>, burst: Burst<'_>) -> Option<DeliveryError> {
        let (sent, error) = if self.is_blocked() { (0, None) } else { self.send_now(cx, burst) };
        if sent < burst.data.len() && self.backlog.len() < MAX_BACKLOG {
            let Burst { route, ecn, segment_size, data } = burst;
            self.backlog
                .push_back((Burst { route, ecn, segment_size, data: &[] }, data[sent..].to_vec()));
        }
        error
    }

    /// Sends the backlog. Returns whether there was one, and all of it has gone.
    pub(crate) fn flush(&mut self, cx: &mut Context<'_>) -> bool {
        let was_blocked = self.is_blocked();
        while let Some((burst, mut data)) = self.backlog.pop_front() {
            // The connection learns of an error with its next burst.
            let (sent, _) = self.send_now(cx, Burst { data: &data, ..burst });
            if sent < data.len() {
                data.drain(..sent);
                self.backlog.push_front((burst, data));
                return false;
            }
        }
        was_blocked
    }

    fn send_now(
        &mut self,
        cx: &mut Context<'_>,
        burst: Burst<'_>,
    ) -> (usize, Option<DeliveryError>) {
        self.offloads.send(burst, |piece| match &mut self.io {
            Io::System(socket) => socket.send(&self.binding, piece),
            Io::Custom(custom) => match custom.socket.poll_send(cx, piece) {
                Poll::Pending => Err(SendError::Full),
                // Only `Pending` promises a wake-up, and there is no offload to turn off.
                Poll::Ready(result) => result.map_err(|error| match SendError::from(&error) {
                    SendError::Full | SendError::Invalid => SendError::Dropped,
                    other => other,
                }),
            },
        })
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Socket").field(&self.binding.address).finish()
    }
}
