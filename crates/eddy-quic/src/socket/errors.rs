//! A socket's queue of ICMP errors, which only Linux has.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};

use eddy_core::{DeliveryError, IcmpError, Route};
use socket2::SockRef;

use super::registered::Registered;
use super::sys;
use crate::runtime::Interest;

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

#[derive(Default)]
pub(super) struct ErrorQueue {
    icmp: VecDeque<Icmp>,
}

impl ErrorQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.icmp.is_empty()
    }

    /// Reads the kernel's queue, whether or not the reactor has seen anything in it.
    pub(super) fn drain(&mut self, io: &socket2::Socket) -> Drained {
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
        io: &Registered,
        port: u16,
        mut report: impl FnMut(&IcmpError<'_>),
    ) {
        _ = io.try_io(Interest::Error, &mut || {
            let is_empty = self.drain(&SockRef::from(io)).is_empty;
            if is_empty { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        while let Some(Icmp { local_ip, remote, error, quoted, len }) = self.icmp.pop_front() {
            let route = Route { local: SocketAddr::new(local_ip, port), remote };
            report(&IcmpError::new(route, error, &quoted[..len]));
        }
    }
}
