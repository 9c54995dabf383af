//! A UDP socket that sends and receives in batches, with fallbacks where the system cannot.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Context;

use eddy_core::{Batch, Ecn, Route};
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};
use tokio::io::Interest;

use crate::steering::Member;

/// What one GRO batch or one datagram can be.
pub(crate) const BATCH_BYTES: usize = 1 << 16;
/// How many of those one call receives.
pub(crate) const BATCHES_PER_CALL: usize = 8;
/// Elsewhere a call may give one message although more are waiting, so only one is asked for.
const HAS_RECVMMSG: bool = cfg!(any(target_os = "linux", target_os = "android"));
/// How many bursts wait for a full socket. More are dropped, as a full queue would drop them.
const MAX_BACKLOG: usize = 64;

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
    io: tokio::net::UdpSocket,
    state: UdpSocketState,
    pub(crate) binding: Binding,
    /// If not, another shard receives for this one.
    receives: bool,
    /// How many datagrams go in one call.
    max_segments: usize,
    /// How many batches come in one call.
    max_batches: usize,
    backlog: VecDeque<Burst<Vec<u8>>>,
}

impl Socket {
    /// It belongs to the current runtime.
    pub(crate) fn new(member: Member, options: SocketOptions) -> io::Result<Self> {
        let Member { socket, receives } = member;
        let is_wildcard_v6 =
            socket.local_addr()?.as_socket_ipv6().is_some_and(|it| it.ip().is_unspecified());
        let dual_stack = is_wildcard_v6 && socket.only_v6().is_ok_and(|only| !only);
        raise_buffers(&socket, options.buffer_size);
        let state = UdpSocketState::new((&socket).into())?;
        disable_timestamps(&socket);
        let io = tokio::net::UdpSocket::from_std(socket.into())?;
        let binding = Binding { address: io.local_addr()?, dual_stack };
        let max_segments = if options.gso { state.max_gso_segments() } else { 1 };
        let max_batches =
            if options.batched_receive && HAS_RECVMMSG { BATCHES_PER_CALL } else { 1 };
        Ok(Self {
            io,
            state,
            binding,
            receives,
            max_segments,
            max_batches,
            backlog: VecDeque::new(),
        })
    }

    #[cfg(any(target_os = "linux", target_os = "android"))]
    pub(crate) fn keep_to_interface(&self, name: &str) -> io::Result<()> {
        self.io.bind_device(Some(name.as_bytes())).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot use the interface {name:?}: {error}"))
        })
    }

    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    pub(crate) fn keep_to_interface(&self, _name: &str) -> io::Result<()> {
        Ok(())
    }

    /// Whether there is something to receive, or room for the backlog.
    pub(crate) fn is_ready(&self, cx: &mut Context<'_>) -> bool {
        (self.receives && self.io.poll_recv_ready(cx).is_ready())
            || (self.is_blocked() && self.io.poll_send_ready(cx).is_ready())
    }

    pub(crate) fn is_blocked(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// What has arrived, in one call.
    pub(crate) fn receive<'b>(
        &self,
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
            count = self.state.recv((&self.io).into(), slices, &mut buffer.metadata)?;
            // A call that left room has emptied the socket, and another need not find that out.
            let emptied = count < self.max_batches;
            if emptied { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        if let Some(error) = result.err().filter(|error| error.kind() != io::ErrorKind::WouldBlock)
        {
            tracing::debug!(%error, "receiving failed");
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

    /// Sends a burst, or keeps what the socket has no room for.
    pub(crate) fn send(&mut self, burst: Burst<&[u8]>) {
        let sent = if self.is_blocked() { 0 } else { self.send_now(burst) };
        if sent < burst.data.len() && self.backlog.len() < MAX_BACKLOG {
            self.backlog.push_back(burst.with(burst.data[sent..].to_vec()));
        }
    }

    pub(crate) fn flush(&mut self) {
        while let Some(mut burst) = self.backlog.pop_front() {
            let sent = self.send_now(burst.with(&burst.data));
            if sent < burst.data.len() {
                burst.data.drain(..sent);
                return self.backlog.push_front(burst);
            }
        }
    }

    fn send_now(&mut self, burst: Burst<&[u8]>) -> usize {
        let mut max_segments = self.max_segments;
        let call = |contents: &[u8]| self.call(burst.with(contents));
        let sent = send_in_calls(burst.data, burst.segment_size, &mut max_segments, call);
        self.max_segments = max_segments;
        sent
    }

    fn call(&self, burst: Burst<&[u8]>) -> io::Result<()> {
        let (Route { local, remote: mut destination }, binding) = (burst.route, self.binding);
        destination.set_ip(binding.native(destination.ip()));
        // A socket on every address must answer from the one that was spoken to.
        let picks_source = binding.address.ip().is_unspecified() && !local.ip().is_unspecified();
        let transmit = quinn_udp::Transmit {
            destination,
            ecn: burst.ecn.map(|_| EcnCodepoint::Ect0),
            contents: burst.data,
            segment_size: Some(burst.segment_size),
            src_ip: picks_source.then(|| binding.native(local.ip())),
        };
        self.io.try_io(Interest::WRITABLE, || self.state.try_send((&self.io).into(), &transmit))
    }
}

/// An answer to these would be refused, which quinn-udp takes for a lack of ECN support.
fn is_answerable(meta: &RecvMeta) -> bool {
    let is_group = |ip: IpAddr| ip.is_multicast() || ip == Ipv4Addr::BROADCAST;
    meta.addr.port() != 0 && !meta.dst_ip.is_some_and(|ip| is_group(ip.to_canonical()))
}

/// Passes `data` to `call` in as few pieces as GSO allows. Returns how much is dealt with.
fn send_in_calls(
    data: &[u8],
    segment_size: usize,
    max_segments: &mut usize,
    mut call: impl FnMut(&[u8]) -> io::Result<()>,
) -> usize {
    let mut sent = 0;
    while sent < data.len() {
        let mut contents = &data[sent..data.len().min(sent + *max_segments * segment_size)];
        let mut result = call(contents);
        // The same errors come from a peer's bad address, so GSO is blamed only if one alone works.
        if contents.len() > segment_size
            && result.as_ref().is_err_and(may_mean_no_gso)
            && call(&contents[..segment_size]).is_ok()
        {
            tracing::info!("the network driver lacks GSO; sending datagrams one by one");
            (*max_segments, contents, result) = (1, &contents[..segment_size], Ok(()));
        }
        match result {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            // To QUIC this is loss, and for an MTU probe it is the answer.
            Err(error) => tracing::debug!(%error, "sending failed"),
        }
        sent += contents.len();
    }
    sent
}

const EIO: i32 = 5;

fn may_mean_no_gso(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidInput || error.raw_os_error() == Some(EIO)
}

/// quinn-udp turns them on, and then has no room left for the ECN mark of a GRO batch.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn disable_timestamps(socket: &socket2::Socket) {
    use nix::sys::socket::{setsockopt, sockopt::ReceiveTimestampns};
    // ECN is best effort.
    _ = setsockopt(socket, ReceiveTimestampns, &false);
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn disable_timestamps(_: &socket2::Socket) {}

/// Returns whether this has warned that the system gives less, which it does once.
fn raise_buffers(socket: &socket2::Socket, size: usize) -> bool {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let set = socket.set_recv_buffer_size(size).and(socket.set_send_buffer_size(size));
    let granted = set.and_then(|()| socket.recv_buffer_size()).unwrap_or(0);
    let warns = granted < size && !WARNED.swap(true, Ordering::Relaxed);
    if warns {
        const ADVICE: &str = "on Linux raise net.core.rmem_max and net.core.wmem_max";
        tracing::warn!(wanted = size, granted, "small UDP buffers slow fast transfers; {ADVICE}");
    }
    warns
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the calls for a burst of three datagrams, and how many a call takes afterwards.
    fn calls(fails: fn(&[u8]) -> bool) -> (Vec<usize>, usize) {
        let (mut max_segments, mut sizes) = (64, Vec::new());
        let call = |contents: &[u8]| {
            sizes.push(contents.len());
            if fails(contents) { Err(io::Error::from_raw_os_error(EIO)) } else { Ok(()) }
        };
        assert_eq!(send_in_calls(&[0; 25], 10, &mut max_segments, call), 25);
        (sizes, max_segments)
    }

    #[test]
    fn a_burst_that_gso_refuses_is_resent_unsegmented_at_once() {
        assert_eq!(calls(|contents| contents.len() > 10), (vec![25, 10, 10, 5], 1));
    }

    #[test]
    fn an_address_that_takes_nothing_does_not_turn_gso_off() {
        assert_eq!(calls(|_| true), (vec![25, 10], 64));
    }

    #[test]
    fn a_full_socket_keeps_the_rest_but_another_error_is_only_loss() {
        let mut results =
            [Err(io::Error::other("EPERM")), Ok(()), Err(io::ErrorKind::WouldBlock.into())]
                .into_iter();
        assert_eq!(send_in_calls(&[0; 40], 10, &mut 1, |_| results.next().unwrap()), 20);
    }

    #[test]
    fn buffers_are_resized_and_a_refusal_is_mentioned_once() {
        use socket2::{Domain, Type};
        let socket = socket2::Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        let sizes = [10_000, 100_000].map(|size| {
            assert!(!raise_buffers(&socket, size));
            socket.recv_buffer_size().unwrap()
        });
        assert!(sizes[0] < 100_000 && sizes[1] >= 100_000);
        assert_eq!([(); 2].map(|()| raise_buffers(&socket, i32::MAX as usize)), [true, false]);
    }
}
