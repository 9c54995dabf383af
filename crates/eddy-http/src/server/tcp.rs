//! Accepts TCP connections, and hands them to HTTP/2 or HTTP/1.1 after TLS.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use eddy_quic::{ServerConfig, TransportConfig, Workers, rustls};
use socket2::{Domain, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::exchange::HttpService;
use super::limits::GRACE;
use super::peer::Peer;
use super::settings::Context;
use super::socket::{self, Socket};
use super::{http1, http2};
use crate::http2::WindowBudget;

const BACKLOG: usize = 4096;
/// The pause after a failure to accept. A lack of file descriptors would otherwise spin.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Listeners {
    /// Accepting starts at the front, and the one that had a client goes to the back.
    sockets: Vec<TcpListener>,
    tls: Arc<rustls::ServerConfig>,
    transport: Arc<TransportConfig>,
    budget: WindowBudget,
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
        let mut tls = rustls::ServerConfig::clone(&config.tls);
        tls.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        tls.max_early_data_size = 0;
        Ok(Self {
            sockets: sockets.collect::<io::Result<_>>()?,
            tls: Arc::new(tls),
            transport: config.transport.clone(),
            budget: WindowBudget::within(config.max_buffer_memory),
            max_connections: config.max_connections,
            workers,
        })
    }

    pub(super) fn local_addrs(&self) -> Vec<SocketAddr> {
        self.sockets.iter().filter_map(|socket| socket.local_addr().ok()).collect()
    }

    /// Returns when the server has drained.
    pub(super) async fn serve(mut self, context: Context, service: impl HttpService) {
        let (tls, transport) = (TlsAcceptor::from(self.tls.clone()), self.transport.clone());
        let (shared, budget) = (context.clone(), self.budget.clone());
        let here = || vec![Handle::current()];
        let runtimes = self.workers.as_ref().map_or_else(here, |it| it.runtimes().to_vec());
        let mut turn = 0;
        let mut start = move |stream, connections: &mut JoinSet<()>| {
            let (tls, transport, context) = (tls.clone(), transport.clone(), shared.clone());
            turn = (turn + 1) % runtimes.len();
            let serve =
                serve_connection(stream, tls, transport, budget.clone(), context, service.clone());
            connections.spawn_on(serve, &runtimes[turn]);
        };
        let mut draining = pin!(context.draining());
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = &mut draining => break,
                Some(_) = connections.join_next() => {}
                stream = self.accept(), if connections.len() < self.max_connections => {
                    start(stream, &mut connections);
                }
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

async fn serve_connection(
    stream: std::net::TcpStream,
    tls: TlsAcceptor,
    transport: Arc<TransportConfig>,
    budget: WindowBudget,
    context: Context,
    service: impl HttpService,
) {
    let (Ok(address), Ok(stream)) = (stream.peer_addr(), TcpStream::from_std(stream)) else {
        return;
    };
    _ = stream.set_nodelay(true);
    socket::limit_unsent(&stream);
    let send_timeout = context.settings.limits.send_timeout;
    let (socket, mut released) = Socket::new(stream, send_timeout);
    let handshake = timeout(transport.handshake_timeout, tls.accept(socket));
    let stream = match handshake.await.unwrap_or_else(|late| Err(late.into())) {
        Ok(stream) => stream,
        Err(error) => return tracing::debug!(%address, %error, "a handshake on TCP failed"),
    };
    let (_, session) = stream.get_ref();
    let certificates = session.peer_certificates().map(Vec::from);
    let peer = Peer::new(address, session.server_name().map(String::from), certificates);
    let result = match session.alpn_protocol() {
        Some(b"h2") => http2::serve(stream, peer, &transport, &budget, &context, service).await,
        _ => http1::serve(stream, peer, &context, service).await,
    };
    if let Err(error) = result {
        tracing::debug!(%address, %error, "a TCP connection failed");
    }
    // After an upgrade the service has the socket. That counts as a connection, but has no end
    // for a shutdown to wait for.
    let released = tokio::select! {
        biased;
        stream = &mut released => stream.ok(),
        () = context.draining() => timeout(GRACE, released).await.ok().and_then(Result::ok),
    };
    if let Some(stream) = released {
        _ = socket::close(stream, send_timeout).await;
    }
}
