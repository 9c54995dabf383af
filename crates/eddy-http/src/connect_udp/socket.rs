//! A tunnel as the socket of a QUIC endpoint.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::task::{Context, Poll, ready};

use eddy_h3::session::TunnelEnd;
use eddy_quic::{AsyncUdpSocket, Batch, Burst, Route};

use super::tunnel::UdpTunnel;

/// The most datagrams in a burst or a batch.
const MAX_SEGMENTS: usize = 64;
/// The most batches that one call delivers.
const MAX_BATCHES: usize = 8;

impl UdpTunnel {
    /// The address that stands for the target, on an endpoint that has the tunnel as its socket. Only
    /// the proxy knows the real one. This one is reserved for documentation, and reaches no network.
    pub const TARGET: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 443);
    const LOCAL: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)), 443);
}

fn closed(end: TunnelEnd) -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, end)
}

impl AsyncUdpSocket for UdpTunnel {
    fn local_addr(&self) -> SocketAddr {
        Self::LOCAL
    }

    fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
        deliver: &mut dyn FnMut(Batch<'_>),
    ) -> Poll<io::Result<()>> {
        let route = Route { local: Self::LOCAL, remote: Self::TARGET };
        for count in 0..MAX_BATCHES {
            match self.payloads.poll_recv(cx, &mut self.batch, MAX_SEGMENTS) {
                Poll::Ready(Ok(size)) => deliver(Batch::new(route, None, &mut self.batch, size)),
                other if count == 0 => return other.map(|result| result.map(drop).map_err(closed)),
                _ => break,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, burst: Burst<'_>) -> Poll<io::Result<()>> {
        // A server may name a preferred address, but the tunnel has only one target.
        if burst.route.remote != Self::TARGET {
            return Poll::Ready(Err(io::ErrorKind::HostUnreachable.into()));
        }
        let all = burst.data.chunks(burst.segment_size.max(1));
        let mut unsent = all.clone();
        unsent.by_ref().take(self.sent_of_burst).for_each(drop);
        let polled = self.payloads.poll_send(cx, &mut unsent);
        self.sent_of_burst = if polled.is_pending() { all.len() - unsent.len() } else { 0 };
        Poll::Ready(ready!(polled).map_err(closed))
    }

    fn max_segments(&self) -> usize {
        MAX_SEGMENTS
    }
}
