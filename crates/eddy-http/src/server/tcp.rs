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
use tokio::time::{Instant, sleep};

use super::exchange::HttpService;
use super::settings::Context;
use super::tcp_connection::{Accepted, Acceptor};

const BACKLOG: usize = 4096;
/// The pause after a failure to accept, and while the server has no room.
const PAUSE: Duration = Duration::from_millis(100);
/// By then a connection without progress would have been closed to make room.
const LASTING: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(super) struct Listeners {
    /// Accepting starts at the front, and the one that had a client goes to the back.
    sockets: Vec<TcpListener>,
    acceptor: Arc<Acceptor>,
    max_connections: usize,
    workers: Option<Workers>,
}

impl Listeners {
    /// The sockets on `addresses` come before the `given` ones.
    pub(super) fn bind(
        addresses: &[SocketAddr],
        given: &[std::net::TcpListener],
        config: &ServerConfig,
        workers: Option<Workers>,
    ) -> io::Result<Self> {
        let dual_stack = addresses.iter().all(SocketAddr::is_ipv6);
        let sockets = addresses.iter().map(|&address| {
            listen(address, dual_stack).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot bind {address} for TCP: {error}"))
            })
        });
        let given = given.iter().map(|listener| {
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener.try_clone()?)
        });
        Ok(Self {
            sockets: sockets.chain(given).collect::<io::Result<_>>()?,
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
        let mut start = move |stream, share, connections: &mut JoinSet<()>| {
            if let Some(accepted) = Accepted::new(stream, share, &acceptor, &shared) {
                turn = (turn + 1) % runtimes.len();
                connections.spawn_on(accepted.serve(service.clone()), &runtimes[turn]);
            }
        };
        let mut draining = pin!(context.draining());
        // One client is accepted ahead of its turn, which shows that somebody wants room.
        let (mut connections, mut next, mut room) = (JoinSet::new(), None, Room::default());
        loop {
            if next.is_some()
                && connections.len() < self.max_connections
                && let Some(share) = room.share(&context, connections.len())
                && let Some(stream) = next.take()
            {
                start(stream, share, &mut connections);
            }
            tokio::select! {
                () = &mut draining => break,
                Some(_) = connections.join_next() => {}
                stream = self.accept(), if next.is_none() => next = Some(stream),
                () = sleep(PAUSE), if next.is_some() => {}
            }
        }
        for stream in next.into_iter().chain(self.sockets.into_iter().flat_map(backlog)) {
            start(stream, usize::MAX, &mut connections);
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

/// Decides whether a new client may come in.
#[derive(Default)]
struct Room {
    full_since: Option<Instant>,
}

impl Room {
    /// How many of the `open` connections the client's address may have, or `None` if it must wait.
    ///
    /// If the server stays full and closes none of them, they all make progress. Another sixteenth
    /// then goes to addresses other than one that has most of them.
    fn share(&mut self, context: &Context, open: usize) -> Option<usize> {
        let budget = &context.budget;
        if budget.has_room_for_connection(14) {
            self.full_since = None;
            return Some(usize::MAX);
        }
        budget.note_demand();
        let since = *self.full_since.get_or_insert_with(Instant::now);
        let since = context.connections.last_eviction().map_or(since, |last| last.max(since));
        let is_lasting = since.elapsed() >= LASTING;
        (is_lasting && budget.has_room_for_connection(15)).then_some((open - open / 4).max(1))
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
