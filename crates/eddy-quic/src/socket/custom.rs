//! Sockets that the application implements.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use eddy_core::{Batch, Ecn, Route};

/// Datagrams to send in one call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Burst<'a> {
    /// Where they go from and to.
    pub route: Route,
    /// Their ECN mark. A socket may ignore it.
    pub ecn: Option<Ecn>,
    /// The size of each but the last, which may be shorter.
    pub segment_size: usize,
    /// The datagrams, end to end.
    pub data: &'a [u8],
}

/// Carries an endpoint's datagrams in place of a UDP socket: over a relay or a proxy, or in memory.
/// See [`EndpointBuilder::custom_socket`](crate::EndpointBuilder::custom_socket).
///
/// Only the endpoint's task calls it. Like UDP it may lose and reorder datagrams, and it must carry
/// those of 1200 bytes.
pub trait AsyncUdpSocket: Send + 'static {
    /// Its address, which is asked once and need mean nothing to the system. The socket reaches
    /// the addresses of the same family, and `[::]` reaches both.
    fn local_addr(&self) -> SocketAddr;

    /// Calls `deliver` with batches that have arrived, as many as are at hand up to a bound of the
    /// socket's. `Pending` means that `cx` is woken for the next.
    ///
    /// A batch is decrypted where it lies. Its local address is replaced if it is not the socket's.
    ///
    /// # Errors
    ///
    /// `ConnectionReset`, `ConnectionRefused`, `HostUnreachable`, `NetworkUnreachable`, `Interrupted` and
    /// `TimedOut` are ignored. After any other error this is not called again, and an endpoint that
    /// has no other socket is closed. So stay `Pending` while a relay is being reconnected.
    fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
        deliver: &mut dyn FnMut(Batch<'_>),
    ) -> Poll<io::Result<()>>;

    /// Sends all of a burst, or none of it. After `Pending` the endpoint keeps the burst, and tries
    /// again when `cx` is woken.
    ///
    /// # Errors
    ///
    /// The burst counts as lost. `NetworkUnreachable`, `HostUnreachable` and `PermissionDenied` are
    /// also reported to its connection, as the system's errors are.
    fn poll_send(&mut self, cx: &mut Context<'_>, burst: Burst<'_>) -> Poll<io::Result<()>>;

    /// The most datagrams in one burst. It is asked once, and no burst has more than 64.
    fn max_segments(&self) -> usize {
        1
    }
}

pub(super) struct CustomSocket {
    pub(super) socket: Box<dyn AsyncUdpSocket>,
    /// What its last `poll_recv` has said. It is `Ready(false)` after a lasting error.
    has_more: Poll<bool>,
}

impl CustomSocket {
    pub(super) fn new(socket: Box<dyn AsyncUdpSocket>) -> Self {
        Self { socket, has_more: Poll::Ready(true) }
    }

    pub(super) fn receive(&mut self, cx: &mut Context<'_>, deliver: &mut dyn FnMut(Batch<'_>)) {
        if self.has_failed() {
            return;
        }
        self.has_more = self.socket.poll_recv(cx, deliver).map(|result| match result {
            Err(error) if !is_transient(&error) => {
                tracing::warn!(%error, "a custom socket has failed, and receives no more");
                false
            }
            _ => true,
        });
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_more == Poll::Ready(false)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.has_more == Poll::Ready(true)
    }
}

/// A connected UDP socket reports the ICMP errors of earlier datagrams in this way.
fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::{
        ConnectionRefused, ConnectionReset, HostUnreachable, Interrupted, NetworkUnreachable,
        TimedOut,
    };
    matches!(
        error.kind(),
        ConnectionReset
            | ConnectionRefused
            | HostUnreachable
            | NetworkUnreachable
            | Interrupted
            | TimedOut
    )
}
