//! A UDP socket of the system, with GSO, GRO and ECN where the system has them.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::task::Context;
use std::time::{Duration, Instant};

use eddy_core::{Batch, DeliveryError, Ecn, IcmpError, Route};
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};
use socket2::SockRef;

use super::buffers::{self, DropMonitor};
use super::coalescing::Coalescing;
use super::errors::{Drained, ErrorQueue};
use super::offloads::SendError;
use super::registered::Registered;
use super::{Binding, Burst, canonical, sys};
use crate::runtime::{Interest, Runtime};
use crate::steering::ReusePortSocket;

/// What one GRO batch or one datagram can be.
pub(crate) const BATCH_BYTES: usize = 1 << 16;
/// How many of those one call receives.
const BATCHES_PER_CALL: usize = 8;
/// Elsewhere a call may give one message although more are waiting, so only one is asked for.
const HAS_RECVMMSG: bool = cfg!(any(target_os = "linux", target_os = "android"));
/// While a socket has given fewer bytes than this in a round, it is read again if it may have more.
/// Small datagrams are mostly requests, and answers that leave together share a system call. Large
/// ones without GRO would otherwise cost an acknowledgement and a wake-up of the reader for every
/// eight, just when the socket's buffer is filling.
const LIGHT_ROUND: usize = BATCH_BYTES;
/// The most such calls, since datagrams can be empty.
const CALLS_PER_ROUND: usize = 8;
/// On Linux an ICMP error fails the socket's next call once, whichever peer that call is for. So a
/// call is made up to this many times.
const ATTEMPTS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SocketOptions {
    pub(crate) gso: bool,
    pub(crate) batched_receive: bool,
    pub(crate) coalesce_wakeups: bool,
    pub(crate) buffer_size: usize,
    pub(crate) kernel_steering: bool,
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

pub(super) struct SystemSocket {
    pub(super) io: Registered,
    state: UdpSocketState,
    errors: ErrorQueue,
    drops: Option<DropMonitor>,
    coalescing: Option<Coalescing>,
    /// If not, another shard receives for this one.
    receives: bool,
    /// How many batches come in one call.
    max_batches: usize,
}

impl SystemSocket {
    pub(super) fn new(
        ReusePortSocket { socket, receives }: ReusePortSocket,
        options: SocketOptions,
        interface: Option<&str>,
        runtime: &dyn Runtime,
    ) -> io::Result<(Self, Binding)> {
        let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
        let is_wildcard_v6 = address.is_ipv6() && address.ip().is_unspecified();
        let dual_stack = is_wildcard_v6 && socket.only_v6().is_ok_and(|only| !only);
        if let Some(name) = interface {
            sys::bind_device(&socket, name).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot use the interface {name:?}: {error}"))
            })?;
        }
        let drops = buffers::resize(&socket, options.buffer_size);
        let granted = drops.as_ref().map_or(options.buffer_size, |drops| drops.granted);
        let coalescing = (options.coalesce_wakeups && receives).then(|| Coalescing::new(granted));
        let state = UdpSocketState::new((&socket).into())?;
        sys::configure(&socket, &state);
        let max_batches =
            if options.batched_receive && HAS_RECVMMSG { BATCHES_PER_CALL } else { 1 };
        let (io, errors) = (Registered(runtime.register(socket.into())?), ErrorQueue::default());
        let binding = Binding { address, dual_stack, interface: interface.map(Into::into) };
        Ok((Self { io, state, errors, drops, coalescing, receives, max_batches }, binding))
    }

    pub(super) fn max_segments(&self) -> usize {
        self.state.max_gso_segments()
    }

    pub(super) fn is_ready(&mut self, cx: &mut Context<'_>, wants_room: bool) -> bool {
        // Waiting for room may register the socket anew, so it comes first.
        (wants_room && self.io.poll_ready(cx, Interest::Writable).is_ready())
            || (self.receives && self.io.poll_ready(cx, Interest::Readable).is_ready())
            || self.io.poll_ready(cx, Interest::Error).is_ready()
            || !self.errors.is_empty()
    }

    pub(super) fn end_round(&mut self, now: Instant, shortest_rtt: Duration) {
        if let Some(enabled) = self.coalescing.as_mut().and_then(|it| it.update(now, shortest_rtt))
        {
            self.io.set_coalescing(enabled);
        }
    }

    pub(super) fn take_icmp_errors(&mut self, port: u16, report: impl FnMut(&IcmpError<'_>)) {
        self.errors.take(&self.io, port, report);
    }

    pub(super) fn receive(
        &mut self,
        bound: SocketAddr,
        buffer: &mut ReceiveBuffer,
        runtime: &dyn Runtime,
        mut deliver: impl FnMut(Instant, Batch<'_>),
    ) {
        let mut bytes = 0;
        for _ in 0..CALLS_PER_ROUND {
            // An earlier call's time may be from before these arrived, and shorten RTT samples.
            let (mut batches, mut read_at) = (0, None);
            for batch in self.receive_once(bound, buffer) {
                (batches, bytes) = (batches + 1, bytes + batch.data.len());
                self.coalescing
                    .iter_mut()
                    .for_each(|it| it.on_received(batch.data.len(), batch.segment_size));
                deliver(*read_at.get_or_insert_with(|| runtime.now()), batch);
            }
            if batches < BATCHES_PER_CALL || bytes >= LIGHT_ROUND {
                break;
            }
        }
    }

    /// What has arrived, in one call.
    fn receive_once<'b>(
        &mut self,
        bound: SocketAddr,
        buffer: &'b mut ReceiveBuffer,
    ) -> impl Iterator<Item = Batch<'b>> + use<'b> {
        let mut count = 0;
        let result = self.io.try_io(Interest::Readable, &mut || {
            if !self.receives {
                return Ok(());
            }
            let mut parts = buffer.memory.chunks_mut(BATCH_BYTES);
            let mut slices =
                [(); BATCHES_PER_CALL].map(|()| IoSliceMut::new(parts.next().unwrap_or_default()));
            let slices = &mut slices[..self.max_batches];
            let mut call = || self.state.recv((&self.io).into(), slices, &mut buffer.metadata);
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
            drops.on_received(count, &SockRef::from(&self.io));
        }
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

    pub(super) fn send(&mut self, binding: &Binding, burst: Burst<'_>) -> Result<(), SendError> {
        self.coalescing.iter_mut().for_each(|it| it.on_sent(burst.data.len(), burst.segment_size));
        let (Self { io, state, errors, .. }, transmit) = (self, transmit(binding, burst));
        let socket = SockRef::from(&*io);
        let call = || io.try_io(Interest::Writable, &mut || sys::send(&socket, state, &transmit));
        own_result(call, || errors.drain(&socket), burst.route.remote.ip())
    }
}

fn transmit<'a>(binding: &Binding, burst: Burst<'a>) -> quinn_udp::Transmit<'a> {
    let native = |ip| match ip {
        IpAddr::V4(v4) if binding.dual_stack => v4.to_ipv6_mapped().into(),
        _ => ip,
    };
    let Route { local, remote: mut destination } = burst.route;
    destination.set_ip(native(destination.ip()));
    // A socket on every address must answer from the one that was spoken to.
    let picks_source = binding.address.ip().is_unspecified() && !local.ip().is_unspecified();
    quinn_udp::Transmit {
        destination,
        ecn: burst.ecn.map(|_| EcnCodepoint::Ect0),
        contents: burst.data,
        segment_size: Some(burst.segment_size),
        src_ip: picks_source.then(|| native(local.ip())),
    }
}

/// The result of a `call` that sends to `peer`, without the errors that ICMP has left on the socket.
/// An error is the call's own if it comes twice in a row while the error queue holds no ICMP.
pub(super) fn own_result(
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

/// An answer to these would be refused.
fn is_answerable(meta: &RecvMeta) -> bool {
    let is_group = |ip: IpAddr| ip.is_multicast() || ip == Ipv4Addr::BROADCAST;
    meta.addr.port() != 0 && !meta.dst_ip.is_some_and(|ip| is_group(ip.to_canonical()))
}
