//! Moves payloads between a tunnel and the proxy's socket to its target.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::{Context, Poll, ready};

use eddy_h3::Code;
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::payloads::Payloads;
use crate::BoxError;
use crate::tunnel::Tunnel;

/// Room for a few bursts from the target. The system may allow less.
const RECEIVE_BUFFER: usize = 1 << 20;
/// The largest GRO batch.
const MAX_BATCH: usize = 1 << 16;
/// How many batches go each way before other tasks get their turn.
const BATCHES_PER_TURN: usize = 16;
/// A turn also ends with so many bytes for the client, so that they leave before their queue is full.
const INWARD_PER_TURN: usize = 16 << 10;

// All tunnels share them, so that an idle one holds no buffer.
thread_local! {
    static OUTWARD: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static INWARD: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_BATCH]);
}

/// A socket that reaches one target. It never fragments (RFC 9298 §3.1).
#[derive(Debug)]
pub(super) struct TargetSocket {
    socket: UdpSocket,
    state: UdpSocketState,
    target: SocketAddr,
}

impl TargetSocket {
    pub(super) fn connect(target: SocketAddr) -> io::Result<Self> {
        let socket = match target {
            SocketAddr::V4(_) => std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
            SocketAddr::V6(_) => std::net::UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
        };
        // Other systems refuse to send to an address on a connected socket.
        if cfg!(target_os = "linux") {
            socket.connect(target)?;
        }
        _ = SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER);
        let state = UdpSocketState::new((&socket).into())?;
        Ok(Self { socket: UdpSocket::from_std(socket)?, state, target })
    }

    /// Runs until the tunnel ends, or the system reports that the target cannot be reached.
    pub(super) async fn relay(self, tunnel: Tunnel) {
        let mut payloads = Payloads::new(tunnel);
        let error = tokio::select! {
            Err(error) = poll_fn(|cx| self.poll_turn(cx, &mut payloads)) => error,
            Err(error) = self.icmp_error() => error,
        };
        tracing::debug!(target = %self.target, %error, "a tunnel has ended");
        payloads.tunnel.abort(Code::H3_CONNECT_ERROR);
    }

    fn poll_turn(
        &self,
        cx: &mut Context<'_>,
        payloads: &mut Payloads,
    ) -> Poll<Result<Infallible, BoxError>> {
        let mut queued = 0;
        for _ in 0..BATCHES_PER_TURN {
            let (outward, inward) =
                (self.poll_outward(cx, payloads)?, self.poll_inward(cx, payloads)?);
            if outward.is_pending() && inward.is_pending() {
                return Poll::Pending;
            }
            queued += if let Poll::Ready(len) = inward { len } else { 0 };
            if queued >= INWARD_PER_TURN {
                break;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// An ICMP message does not make the socket readable.
    async fn icmp_error(&self) -> Result<Infallible, BoxError> {
        let take =
            || Err::<(), _>(self.socket.take_error()?.unwrap_or(ErrorKind::WouldBlock.into()));
        loop {
            self.socket.ready(Interest::ERROR).await?;
            unless_unreachable(self.socket.try_io(Interest::ERROR, take))?;
        }
    }

    /// Sends a batch from the client to the target.
    fn poll_outward(
        &self,
        cx: &mut Context<'_>,
        payloads: &mut Payloads,
    ) -> Poll<Result<(), BoxError>> {
        ready!(self.socket.poll_send_ready(cx))?;
        OUTWARD.with_borrow_mut(|batch| {
            let size = ready!(payloads.poll_recv(cx, batch, self.state.max_gso_segments()))?;
            let segment_size = (size < batch.len()).then_some(size);
            let transmit = Transmit {
                destination: self.target,
                ecn: None,
                contents: batch,
                segment_size,
                src_ip: None,
            };
            let send = || self.state.try_send((&self.socket).into(), &transmit);
            Poll::Ready(unless_unreachable(self.socket.try_io(Interest::WRITABLE, send)).map(drop))
        })
    }

    /// Sends a batch from the target to the client. What the tunnel has no room for is dropped, as a
    /// router would drop it. Returns the batch's size.
    fn poll_inward(
        &self,
        cx: &mut Context<'_>,
        payloads: &Payloads,
    ) -> Poll<Result<usize, BoxError>> {
        ready!(self.socket.poll_recv_ready(cx))?;
        INWARD.with_borrow_mut(|batch| {
            let mut meta = [RecvMeta::default()];
            let receive =
                || self.state.recv((&self.socket).into(), &mut [IoSliceMut::new(batch)], &mut meta);
            let received = unless_unreachable(self.socket.try_io(Interest::READABLE, receive))?;
            let [RecvMeta { addr, len, stride, .. }] = meta;
            if received.is_some()
                && (addr.ip(), addr.port()) == (self.target.ip(), self.target.port())
            {
                payloads.send_or_drop(&batch[..len], stride);
            }
            Poll::Ready(Ok(len))
        })
    }
}

/// Any other error, such as a full buffer or a payload above the MTU, only loses that batch.
fn unless_unreachable<T>(result: io::Result<T>) -> Result<Option<T>, BoxError> {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    match result {
        Err(error)
            if matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable) =>
        {
            Err(error.into())
        }
        result => Ok(result.ok()),
    }
}
