//! Accepts TCP connections.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use eddy_quic::{ServerConfig, Workers};
use socket2::{Domain, Type};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::exchange::HttpService;
use super::settings::Context;
use super::tcp_connection::{Accepted, Acceptor};

const BACKLOG: usize = 4096;
/// The pause after a failure to accept, and while the server has no room.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Listeners {
    /// Accepting starts at the front, and the one that had a client goes to the back.
    sockets: Vec<TcpListener>,
    acceptor: Arc<Acceptor>,
    max_connections: usize,
    workers: Option<Workers>,
}

impl Listeners {
    pub(super) fn bind(
        addresses: &[SocketAddr],
        config: &ServerConfig,
        workers: Option<Workers>,
    ) -> io::Result<Self> {
        let dual_stack = addresses.iter().all(SocketAddr::is_ipv6);
        let sockets = addresses.iter().map(|&address| {
            listen(address, dual_stack).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot bind {address} for TCP: {error}"))
            })
        });
        Ok(Self {
            sockets: sockets.collect::<io::Result<_>>()?,
            acceptor: Arc::new(Acceptor::new(config)),
            max_connections: config.max_connections,
            workers,
        })
    }

    pub(super) fn local_addrs(&self) -> Vec<SocketAddr> {
        self.sockets.iter().filter_map(|socket| socket.local_addr().ok()).collect()
    }

    /// Returns when the server has drained.
    pub(super) async fn serve(mut self, context: Context, service: impl HttpService) {
        let here = || vec![Handle::current()];
        let runtimes = self.workers.as_ref().map_or_else(here, |it| it.runtimes().to_vec());
        let (acceptor, shared, mut turn) = (self.acceptor.clone(), context.clone(), 0);
        let mut start = move |stream, connections: &mut JoinSet<()>| {
            if let Some(accepted) = Accepted::new(stream, &acceptor, &shared) {
                turn = (turn + 1) % runtimes.len();
                connections.spawn_on(accepted.serve(service.clone()), &runtimes[turn]);
            }
        };
        let mut draining = pin!(context.draining());
        let mut connections = JoinSet::new();
        loop {
            let has_room = connections.len() < self.max_connections
                && context.budget.has_room_for_connection();
            tokio::select! {
                () = &mut draining => break,
                Some(_) = connections.join_next() => {}
                stream = self.accept(), if has_room => start(stream, &mut connections),
                () = sleep(PAUSE), if !has_room => {}
            }
        }
        for stream in self.sockets.into_iter().flat_map(backlog) {
            start(stream, &mut connections);
        }
        while connections.join_next().await.is_some() {}
    }

    /// The stream belongs to no runtime yet.
    async fn accept(&mut self) -> std::net::TcpStream {
        loop {
            let accepted = poll_fn(|cx| {
                for _ in 0..self.sockets.len() {
                    let polled = self.sockets[0].poll_accept(cx);
                    self.sockets.rotate_left(1);
                    if polled.is_ready() {
                        return polled;
                    }
                }
                Poll::Pending
            });
            match accepted.await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => return stream,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a TCP connection");
                    sleep(PAUSE).await;
                }
            }
        }
    }
}

fn listen(address: SocketAddr, dual_stack: bool) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        _ = socket.set_only_v6(!dual_stack);
    }
    // A restart must not wait for TIME_WAIT. On Windows this option would share the port instead.
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG as i32)?;
    TcpListener::from_std(socket.into())
}

/// The connections that the system has completed, which closing the listener would reset.
fn backlog(listener: TcpListener) -> impl Iterator<Item = std::net::TcpStream> {
    let listener = listener.into_std().ok();
    let next = move || {
        let (stream, _) = listener.as_ref()?.accept().ok()?;
        stream.set_nonblocking(true).ok().map(|()| stream)
    };
    std::iter::from_fn(next).take(BACKLOG)
}
