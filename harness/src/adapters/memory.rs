//! A pair of sockets in memory, for any runtime.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use eddy_quic::{AsyncUdpSocket, Batch, Burst, Route};
use smol::channel::{Receiver, Sender, bounded};
use smol::stream::Stream;

/// A full queue drops bursts, as a network would.
const QUEUE: usize = 256;

/// The datagrams of a burst, and the size of each.
type Datagrams = (Vec<u8>, usize);

/// One end of the pair.
pub struct MemorySocket {
    route: Route,
    inbox: Pin<Box<Receiver<Datagrams>>>,
    outbox: Sender<Datagrams>,
}

/// Two sockets with these addresses, each of which reaches only the other.
pub fn pair(first: SocketAddr, second: SocketAddr) -> [MemorySocket; 2] {
    let [(to_first, of_first), (to_second, of_second)] = [(); 2].map(|()| bounded(QUEUE));
    let socket = |local, remote, inbox, outbox| MemorySocket {
        route: Route { local, remote },
        inbox: Box::pin(inbox),
        outbox,
    };
    [socket(first, second, of_first, to_second), socket(second, first, of_second, to_first)]
}

impl AsyncUdpSocket for MemorySocket {
    fn local_addr(&self) -> SocketAddr {
        self.route.local
    }

    fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
        deliver: &mut dyn FnMut(Batch<'_>),
    ) -> Poll<io::Result<()>> {
        let (mut data, size) =
            ready!(self.inbox.as_mut().poll_next(cx)).ok_or(io::ErrorKind::BrokenPipe)?;
        deliver(Batch::new(self.route, None, &mut data, size));
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, _: &mut Context<'_>, burst: Burst<'_>) -> Poll<io::Result<()>> {
        _ = self.outbox.try_send((burst.data.into(), burst.segment_size));
        Poll::Ready(Ok(()))
    }

    fn max_segments(&self) -> usize {
        64
    }
}
