//! A socket's queue of ICMP errors, which only Linux has.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::{fmt, io};

use eddy_core::{DeliveryError, IcmpError, Route};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::sys;

/// Enough for a long header up to the end of its connection IDs.
pub(super) const QUOTED_BYTES: usize = 47;
/// How many errors are read in one go, and how many are kept until the driver takes them.
const MAX_ERRORS: usize = 64;

#[cfg_attr(not(any(target_os = "linux", target_os = "android")), allow(dead_code))]
pub(super) enum QueuedError {
    Icmp(Icmp),
    /// The largest UDP payload that the interface towards this address takes.
    LocalLimit(IpAddr, usize),
    /// An ICMP message that is of no use, such as Time Exceeded.
    Other,
}

/// An ICMP error, as the kernel has passed it on.
pub(super) struct Icmp {
    pub(super) local_ip: IpAddr,
    pub(super) remote: SocketAddr,
    pub(super) error: DeliveryError,
    pub(super) quoted: [u8; QUOTED_BYTES],
    pub(super) len: usize,
}

/// What one reading of the queue has found.
#[derive(Default)]
pub(super) struct Drained {
    pub(super) has_icmp: bool,
    pub(super) local_limit: Option<(IpAddr, usize)>,
    pub(super) is_empty: bool,
}

pub(super) struct ErrorQueue {
    icmp: VecDeque<Icmp>,
    /// tokio has no `poll` method for error readiness.
    readiness: Pin<Box<dyn Future<Output = ()> + Send>>,
    /// Whether the reactor has seen an error since the socket was [registered](Self::follow).
    pub(super) was_signalled: bool,
}

impl ErrorQueue {
    pub(super) fn new(io: &Arc<UdpSocket>) -> Self {
        Self { icmp: VecDeque::new(), readiness: readiness(io), was_signalled: false }
    }

    /// Goes over to a new registration of the same socket.
    pub(super) fn follow(&mut self, io: &Arc<UdpSocket>) {
        (self.readiness, self.was_signalled) = (readiness(io), false);
    }

    /// Whether there may be errors to take. If not, `cx` is woken when there are.
    pub(super) fn is_ready(&mut self, io: &Arc<UdpSocket>, cx: &mut Context<'_>) -> bool {
        let is_signalled = self.readiness.as_mut().poll(cx).is_ready();
        if is_signalled {
            self.readiness = readiness(io);
        }
        is_signalled || !self.icmp.is_empty()
    }

    /// Reads the kernel's queue, whether or not the reactor has seen anything in it.
    pub(super) fn drain(&mut self, io: &UdpSocket) -> Drained {
        let mut drained = Drained::default();
        for _ in 0..MAX_ERRORS {
            match sys::next_error(io) {
                None => return Drained { is_empty: true, ..drained },
                Some(QueuedError::LocalLimit(ip, limit)) => drained.local_limit = Some((ip, limit)),
                Some(QueuedError::Icmp(icmp)) if self.icmp.len() < MAX_ERRORS => {
                    drained.has_icmp = true;
                    self.icmp.push_back(icmp);
                }
                Some(_) => drained.has_icmp = true,
            }
        }
        drained
    }

    /// Passes on the errors that have come to the socket at `port`.
    pub(super) fn take(
        &mut self,
        io: &UdpSocket,
        port: u16,
        mut report: impl FnMut(&IcmpError<'_>),
    ) {
        _ = io.try_io(Interest::ERROR, || {
            self.was_signalled = true;
            if self.drain(io).is_empty { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        while let Some(Icmp { local_ip, remote, error, quoted, len }) = self.icmp.pop_front() {
            let route = Route { local: SocketAddr::new(local_ip, port), remote };
            report(&IcmpError::new(route, error, &quoted[..len]));
        }
    }
}

fn readiness(io: &Arc<UdpSocket>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let io = io.clone();
    Box::pin(async move { _ = io.ready(Interest::ERROR).await })
}

impl fmt::Debug for ErrorQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ErrorQueue").finish_non_exhaustive()
    }
}
