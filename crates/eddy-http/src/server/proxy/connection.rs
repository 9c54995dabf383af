//! A connection to the application, which ends as soon as nobody holds it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::link::Link;
use super::upload::Upload;
use crate::blocking::Blocking;
use crate::budget::{Account, Reservation, Resource};
use crate::http1;
use crate::server::socket::limit_unsent;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) sender: SendRequest<Upload>,
    /// How many responses it has carried.
    pub(super) responses: u32,
    descriptor: Reservation,
    /// hyper's task would go on writing an upload that nobody waits for.
    task: AbortHandle,
}

impl Connection {
    /// `stall_timeout` is how long the application may take nothing of a request.
    pub(super) async fn open(
        upstream: &Authority,
        stall_timeout: Duration,
        account: &Arc<Account>,
    ) -> io::Result<Self> {
        let shortage =
            || io::Error::new(ErrorKind::WouldBlock, "the server is short of descriptors");
        let descriptor = account.reserve_file().await.ok_or_else(shortage)?;
        let stream = connect(upstream).await?;
        _ = stream.set_nodelay(true);
        limit_unsent(&stream);
        Self::over(stream, stall_timeout, descriptor).await
    }

    pub(super) async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        stall_timeout: Duration,
        descriptor: Reservation,
    ) -> io::Result<Self> {
        let link = Link::new(stream, stall_timeout, descriptor.account().budget.clone());
        let mut builder = Builder::new();
        http1::accept_common_responses(&mut builder);
        let (sender, task) =
            builder.handshake(TokioIo::new(link)).await.map_err(io::Error::other)?;
        let task = tokio::spawn(task.with_upgrades()).abort_handle();
        Ok(Self { sender, responses: 0, descriptor, task })
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        self.descriptor.account()
    }

    /// Counts it for another client.
    pub(super) fn transfer(&mut self, account: &Arc<Account>) {
        self.descriptor = account.reserve(Resource::Files, 1);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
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
