//! Opens a TCP connection, and keeps facts about it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Context;
use std::time::{Duration, Instant};

use http::Version;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};

use crate::intercept::{Intercept, Intercepted, Polled};

/// Facts about a TCP connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TcpLink {
    /// This end's address.
    pub local: SocketAddr,
    /// The server's address, or the proxy's.
    pub remote: SocketAddr,
    /// HTTP/2 or HTTP/1.1.
    pub version: Version,
    /// How long TCP's handshake took.
    pub rtt: Duration,
    pub(super) received: Arc<AtomicU64>,
}

impl TcpLink {
    /// The bytes of TCP payload received so far.
    pub fn bytes_received(&self) -> u64 {
        self.received.load(Ordering::Relaxed)
    }
}

/// The link's version is HTTP/1.1 until TLS has negotiated one.
pub(super) async fn open(
    local_ip: Option<IpAddr>,
    remote: SocketAddr,
) -> io::Result<(Intercepted<Counted>, TcpLink)> {
    let start = Instant::now();
    let socket = if remote.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    local_ip.map_or(Ok(()), |ip| socket.bind((ip, 0).into()))?;
    let stream = socket.connect(remote).await?;
    let (local, rtt, received) = (stream.local_addr()?, start.elapsed(), Arc::default());
    stream.set_nodelay(true)?;
    let stream = Intercepted(Counted { stream, received: Arc::clone(&received) });
    Ok((stream, TcpLink { local, remote, version: Version::HTTP_11, rtt, received }))
}

/// Counts what is read.
pub(super) struct Counted {
    stream: TcpStream,
    received: Arc<AtomicU64>,
}

impl Intercept for Counted {
    type Stream = TcpStream;

    fn stream(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        Ok(Pin::new(&mut self.stream))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Polled<()> {
        let before = out.filled().len();
        let result = self.stream()?.poll_read(cx, out);
        self.received.fetch_add((out.filled().len() - before) as u64, Ordering::Relaxed);
        result
    }
}
