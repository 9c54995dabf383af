//! A connection to the application, which ends as soon as nobody holds it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::link::Link;
use super::sender::Sender;
use super::upstream::Upstream;
use crate::blocking::Blocking;
use crate::budget::{Account, Reservation, Resource};
use crate::server::socket::limit_unsent;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) sender: Sender,
    /// How many responses it has carried.
    pub(super) responses: u32,
    descriptor: Reservation,
}

impl Connection {
    /// `stall_timeout` is how long the application may take nothing of a request.
    pub(super) async fn open(
        upstream: &Upstream,
        stall_timeout: Duration,
        account: &Arc<Account>,
    ) -> io::Result<Self> {
        let shortage =
            || io::Error::new(ErrorKind::WouldBlock, "the server is short of descriptors");
        let descriptor = account.reserve_file().await.ok_or_else(shortage)?;
        if let Some(path) = &upstream.socket {
            let stream = connect_to_socket(path).await?;
            return Self::over(stream, upstream, stall_timeout, descriptor).await;
        }
        let stream = connect(&upstream.authority).await?;
        _ = stream.set_nodelay(true);
        limit_unsent(&stream);
        Self::over(stream, upstream, stall_timeout, descriptor).await
    }

    pub(super) async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        upstream: &Upstream,
        stall_timeout: Duration,
        descriptor: Reservation,
    ) -> io::Result<Self> {
        let link = Link::new(stream, stall_timeout, descriptor.account().budget.clone());
        let sender = Sender::handshake(link, upstream.is_http2).await.map_err(io::Error::other)?;
        Ok(Self { sender, responses: 0, descriptor })
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        self.descriptor.account()
    }

    /// Counts it for another client.
    pub(super) fn transfer(&mut self, account: &Arc<Account>) {
        self.descriptor = account.reserve(Resource::Files, 1);
    }
}

/// A Unix socket whose backlog is full refuses at once, where TCP would try again.
#[cfg(unix)]
async fn connect_to_socket(path: &Path) -> io::Result<tokio::net::UnixStream> {
    let attempts = async {
        loop {
            match tokio::net::UnixStream::connect(path).await {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(CONNECT_TIMEOUT, attempts).await?
}

#[cfg(not(unix))]
async fn connect_to_socket(_: &Path) -> io::Result<TcpStream> {
    Err(io::Error::new(ErrorKind::Unsupported, "this system has no Unix sockets"))
}

/// Tries the addresses in turn, each for its share of the time.
async fn connect(upstream: &Authority) -> io::Result<TcpStream> {
    let addresses = timeout(CONNECT_TIMEOUT, resolve(upstream)).await??;
    let mut result = Err(io::Error::other("the name has no address"));
    for address in &addresses {
        let attempt =
            timeout(CONNECT_TIMEOUT / addresses.len() as u32, TcpStream::connect(address));
        result = attempt.await.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()));
        if result.is_ok() {
            break;
        }
    }
    result
}

async fn resolve(upstream: &Authority) -> io::Result<Vec<SocketAddr>> {
    let (host, port) =
        (upstream.host().trim_matches(['[', ']']), upstream.port_u16().unwrap_or(80));
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    let name = (host.to_owned(), port);
    Blocking::spawn(move || Ok(name.to_socket_addrs()?.collect())).await
}
