//! A UDP socket that sends and receives in batches, with fallbacks where the system cannot.

mod buffers;
mod errors;
mod offloads;
#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "linux.rs")]
#[cfg_attr(not(any(target_os = "linux", target_os = "android")), path = "portable.rs")]
mod sys;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::task::Context;

use eddy_core::{Batch, DeliveryError, Ecn, IcmpError, Route};
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};
use socket2::{Domain, SockRef, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use crate::steering::ReusePortSocket;
use buffers::DropMonitor;
use errors::{Drained, ErrorQueue};
use offloads::{Offloads, SendError};

/// What one GRO batch or one datagram can be.
pub(crate) const BATCH_BYTES: usize = 1 << 16;
/// How many of those one call receives.
pub(crate) const BATCHES_PER_CALL: usize = 8;
/// Elsewhere a call may give one message although more are waiting, so only one is asked for.
const HAS_RECVMMSG: bool = cfg!(any(target_os = "linux", target_os = "android"));
/// How many bursts wait for a full socket. More are dropped, as a full queue would drop them.
const MAX_BACKLOG: usize = 64;
/// On Linux an ICMP error fails the socket's next call once, whichever peer that call is for. So a
/// call is made up to this many times.
const ATTEMPTS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SocketOptions {
    pub(crate) gso: bool,
    pub(crate) batched_receive: bool,
    pub(crate) buffer_size: usize,
    pub(crate) kernel_steering: bool,
}

/// Which addresses a socket serves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    pub(crate) address: SocketAddr,
    /// An IPv6 socket that also carries IPv4. The core sees plain IPv4 addresses.
    dual_stack: bool,
}

impl Binding {
    pub(crate) fn reaches(&self, other: SocketAddr) -> bool {
        self.address.is_ipv4() == other.is_ipv4() || self.dual_stack
    }

    pub(crate) fn owns(&self, local: SocketAddr) -> bool {
        let ip = self.address.ip();
        self.address.port() == local.port()
            && (ip == local.ip() || (ip.is_unspecified() && self.reaches(local)))
    }

    fn transmit<'a>(&self, burst: Burst<&'a [u8]>) -> quinn_udp::Transmit<'a> {
        let Route { local, remote: mut destination } = burst.route;
        destination.set_ip(self.native(destination.ip()));
        // A socket on every address must answer from the one that was spoken to.
        let picks_source = self.address.ip().is_unspecified() && !local.ip().is_unspecified();
        quinn_udp::Transmit {
            destination,
            ecn: burst.ecn.map(|_| EcnCodepoint::Ect0),
            contents: burst.data,
            segment_size: Some(burst.segment_size),
            src_ip: picks_source.then(|| self.native(local.ip())),
        }
    }

    fn native(&self, ip: IpAddr) -> IpAddr {
        match ip {
            IpAddr::V4(v4) if self.dual_stack => v4.to_ipv6_mapped().into(),
            _ => ip,
        }
    }
}

/// An IPv4-mapped address as the IPv4 address that it stands for.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Datagrams to send in one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Burst<D> {
    pub(crate) route: Route,
    pub(crate) ecn: Option<Ecn>,
    pub(crate) segment_size: usize,
    pub(crate) data: D,
}

impl<D> Burst<D> {
    fn with<E>(&self, data: E) -> Burst<E> {
        Burst { route: self.route, ecn: self.ecn, segment_size: self.segment_size, data }
    }
}

/// The memory that a driver receives into. Pages that no datagram has reached are never touched.
pub(crate) struct ReceiveBuffer {
    memory: Vec<u8>,
    metadata: [RecvMeta; BATCHES_PER_CALL],
}

impl ReceiveBuffer {
    pub(crate) fn new() -> Self {
        Self { memory: vec![0; BATCHES_PER_CALL * BATCH_BYTES], metadata: Default::default() }
    }
}

#[derive(Debug)]
pub(crate) struct Socket {
    io: Arc<UdpSocket>,
    state: UdpSocketState,
    pub(crate) binding: Binding,
    interface: Option<String>,
    errors: ErrorQueue,
    drops: Option<DropMonitor>,
    /// If not, another shard receives for this one.
    receives: bool,
    offloads: Offloads,
    /// How many batches come in one call.
    max_batches: usize,
    backlog: VecDeque<Burst<Vec<u8>>>,
}

impl Socket {
    /// It belongs to the current runtime.
    pub(crate) fn new(member: ReusePortSocket, options: SocketOptions) -> io::Result<Self> {
        let ReusePortSocket { socket, receives } = member;
        let is_wildcard_v6 =
            socket.local_addr()?.as_socket_ipv6().is_some_and(|it| it.ip().is_unspecified());
        let dual_stack = is_wildcard_v6 && socket.only_v6().is_ok_and(|only| !only);
        let drops = buffers::resize(&socket, options.buffer_size);
        let state = UdpSocketState::new((&socket).into())?;
        sys::configure(&socket, &state);
        let io = Arc::new(UdpSocket::from_std(socket.into())?);
        let binding = Binding { address: io.local_addr()?, dual_stack };
        let max_segments = if options.gso { state.max_gso_segments() } else { 1 };
        let max_batches =
            if options.batched_receive && HAS_RECVMMSG { BATCHES_PER_CALL } else { 1 };
        Ok(Self {
            errors: ErrorQueue::new(&io),
            io,
            state,
            binding,
            receives,
            interface: None,
            drops,
            offloads: Offloads::new(max_segments),
            max_batches,
            backlog: VecDeque::new(),
        })
    }

    pub(crate) fn keep_to_interface(&mut self, name: &str) -> io::Result<()> {
        self.interface = Some(name.into());
        sys::bind_device(&SockRef::from(&*self.io), name).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot use the interface {name:?}: {error}"))
        })
    }

    /// The source address that the kernel would use over `route`, if it would send at all.
    pub(crate) fn source_for(&self, route: Route) -> Option<IpAddr> {
        // Connecting a UDP socket looks the route up, and sends nothing.
        let probe =
            socket2::Socket::new(Domain::for_address(route.remote), Type::DGRAM, None).ok()?;
        self.interface.as_ref().map_or(Ok(()), |name| sys::bind_device(&probe, name)).ok()?;
        if !route.local.ip().is_unspecified() {
            // A link-local source has the scope of its destination.
            let mut source = route.remote;
            source.set_ip(route.local.ip());
            source.set_port(0);
            probe.bind(&source.into()).ok()?;
        }
        probe.connect(&route.remote.into()).ok()?;
        Some(probe.local_addr().ok()?.as_socket()?.ip())
            .filter(|&ip| can_answer(route.remote.ip(), ip))
    }

    /// Whether there is something to receive, an error to take, or room for the backlog.
    pub(crate) fn is_ready(&mut self, cx: &mut Context<'_>) -> bool {
        (self.receives && self.io.poll_recv_ready(cx).is_ready())
            || (self.is_blocked() && self.io.poll_send_ready(cx).is_ready())
            || self.errors.is_ready(&self.io, cx)
    }

    pub(crate) fn take_icmp_errors(&mut self, report: impl FnMut(&IcmpError<'_>)) {
        self.errors.take(&self.io, self.binding.address.port(), report);
    }

    pub(crate) fn is_blocked(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// What has arrived, in one call.
    pub(crate) fn receive<'b>(
        &mut self,
        buffer: &'b mut ReceiveBuffer,
    ) -> impl Iterator<Item = Batch<'b>> + use<'b> {
        let mut count = 0;
        let result = self.io.try_io(Interest::READABLE, || {
            if !self.receives {
                return Ok(());
            }
            let mut parts = buffer.memory.chunks_mut(BATCH_BYTES);
            let mut slices =
                [(); BATCHES_PER_CALL].map(|()| IoSliceMut::new(parts.next().unwrap_or_default()));
            let slices = &mut slices[..self.max_batches];
            let mut call = || self.state.recv((&*self.io).into(), slices, &mut buffer.metadata);
            let mut result = call();
            for _ in 1..ATTEMPTS {
                if result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
                    result = call();
                }
            }
            count = result?;
            // A call that left room has emptied the socket, and another need not find that out.
            let emptied = count < self.max_batches;
            if emptied { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        if let Some(error) = result.err().filter(|error| error.kind() != io::ErrorKind::WouldBlock)
        {
            tracing::debug!(%error, "receiving failed");
        }
        if let Some(drops) = &mut self.drops {
            drops.on_received(count, &SockRef::from(&*self.io));
        }
        let bound = self.binding.address;
        let received = buffer.memory.chunks_mut(BATCH_BYTES).zip(&buffer.metadata[..count]);
        received.filter(|(_, meta)| is_answerable(meta)).map(move |(data, meta)| {
            let local =
                SocketAddr::new(meta.dst_ip.unwrap_or(bound.ip()).to_canonical(), bound.port());
            let ecn = meta.ecn.map(|mark| match mark {
                EcnCodepoint::Ect0 => Ecn::Ect0,
                EcnCodepoint::Ect1 => Ecn::Ect1,
                EcnCodepoint::Ce => Ecn::Ce,
            });
            let route = Route { local, remote: canonical(meta.addr) };
            Batch::new(route, ecn, &mut data[..meta.len.min(BATCH_BYTES)], meta.stride)
        })
    }

    /// Sends a burst, or keeps what the socket has no room for. Returns why the system refused it.
    pub(crate) fn send(&mut self, burst: Burst<&[u8]>) -> Option<DeliveryError> {
        let (sent, error) = if self.is_blocked() { (0, None) } else { self.send_now(burst) };
        if sent < burst.data.len() && self.backlog.len() < MAX_BACKLOG {
            self.backlog.push_back(burst.with(burst.data[sent..].to_vec()));
        }
        error
    }

    pub(crate) fn flush(&mut self) {
        while let Some(mut burst) = self.backlog.pop_front() {
            // The connection learns of an error with its next burst.
            let (sent, _) = self.send_now(burst.with(&burst.data));
            if sent < burst.data.len() {
                if self.errors.was_signalled {
                    _ = self.register_again();
                }
                burst.data.drain(..sent);
                return self.backlog.push_front(burst);
            }
        }
    }

    /// Once epoll has reported an error, tokio takes the socket for closed and so for always
    /// writable. A driver that waits for room would then spin.
    fn register_again(&mut self) -> io::Result<()> {
        self.io = Arc::new(UdpSocket::from_std(SockRef::from(&*self.io).try_clone()?.into())?);
        self.errors.follow(&self.io);
        Ok(())
    }

    fn send_now(&mut self, burst: Burst<&[u8]>) -> (usize, Option<DeliveryError>) {
        let Self { io, state, binding, errors, offloads, .. } = self;
        offloads.send(burst, |piece| {
            let transmit = binding.transmit(piece);
            let call = || io.try_io(Interest::WRITABLE, || sys::send(io, state, &transmit));
            own_result(call, || errors.drain(io), piece.route.remote.ip())
        })
    }
}

/// The result of a `call` that sends to `peer`, without the errors that ICMP has left on the socket.
/// An error is the call's own if it comes twice in a row while the error queue holds no ICMP.
fn own_result(
    mut call: impl FnMut() -> io::Result<()>,
    mut drain: impl FnMut() -> Drained,
    peer: IpAddr,
) -> Result<(), SendError> {
    let mut previous = None;
    for _ in 0..ATTEMPTS {
        let Err(error) = call().map_err(|error| SendError::from(&error)) else { return Ok(()) };
        if matches!(error, SendError::Full | SendError::Dropped | SendError::Invalid) {
            return Err(error);
        }
        if previous.replace(error) == Some(error) {
            let Drained { has_icmp, local_limit, .. } = drain();
            let limit = local_limit.filter(|&(ip, _)| ip == peer).map(|(_, limit)| limit);
            match error {
                _ if has_icmp => previous = None,
                SendError::Delivery(DeliveryError::TooBig(_)) => {
                    return Err(SendError::Delivery(DeliveryError::TooBig(limit)));
                }
                _ => return Err(error),
            }
        }
    }
    Err(SendError::Dropped)
}

/// While an interface has no other IPv6 address, the kernel picks the link-local one for any peer.
fn can_answer(peer: IpAddr, source: IpAddr) -> bool {
    let is_link_local = |ip| matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    !source.is_unspecified() && (is_link_local(peer) || !is_link_local(source))
}

/// An answer to these would be refused.
fn is_answerable(meta: &RecvMeta) -> bool {
    let is_group = |ip: IpAddr| ip.is_multicast() || ip == Ipv4Addr::BROADCAST;
    meta.addr.port() != 0 && !meta.dst_ip.is_some_and(|ip| is_group(ip.to_canonical()))
}
