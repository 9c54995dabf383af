//! One TCP connection: TLS, then HTTP/2 or HTTP/1.1, then the close.

use std::net::SocketAddr;
use std::sync::Arc;

use eddy_quic::{AddressCounts, ServerConfig, TransportConfig, rustls};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::exchange::HttpService;
use super::limits::GRACE;
use super::peer::Peer;
use super::settings::Context;
use super::socket::{self, Socket};
use super::{http1, http2};
use crate::BoxError;
use crate::budget::{Account, Reservation, Resource};
use crate::http2::WindowBudget;
use crate::intercept::Intercepted;

/// About what an idle connection takes in memory, with TLS and either version of HTTP.
const CONNECTION_STATE: usize = 32 << 10;

/// What a server's TCP connections share.
#[derive(Debug)]
pub(super) struct Acceptor {
    tls: Arc<rustls::ServerConfig>,
    transport: Arc<TransportConfig>,
    windows: WindowBudget,
    by_address: AddressCounts,
    max_per_address: usize,
}

impl Acceptor {
    pub(super) fn new(config: &ServerConfig) -> Self {
        let mut tls = rustls::ServerConfig::clone(&config.tls);
        tls.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        tls.max_early_data_size = 0;
        Self {
            tls: Arc::new(tls),
            transport: config.transport.clone(),
            windows: WindowBudget::within(config.max_buffer_memory),
            by_address: AddressCounts::default(),
            max_per_address: config.connections_per_address(),
        }
    }
}

/// A connection that belongs to no runtime yet.
pub(super) struct Accepted {
    stream: std::net::TcpStream,
    client: Client,
}

/// A connection's place in the server, which it has until this is dropped.
struct Client {
    address: SocketAddr,
    acceptor: Arc<Acceptor>,
    context: Context,
    account: Arc<Account>,
    _held: [Reservation; 2],
}

impl Drop for Client {
    fn drop(&mut self) {
        self.acceptor.by_address.remove(self.address.ip());
    }
}

impl Accepted {
    /// `None` if the client has left, or its address has its `share` of the connections.
    pub(super) fn new(
        stream: std::net::TcpStream,
        share: usize,
        acceptor: &Arc<Acceptor>,
        context: &Context,
    ) -> Option<Self> {
        let address = stream.peer_addr().ok()?;
        if !acceptor.by_address.try_add(address.ip(), acceptor.max_per_address.min(share)) {
            tracing::warn!("refusing {}, which has its share of the connections", address.ip());
            return None;
        }
        let account = Account::new(context.budget.clone(), false);
        let _held = [(Resource::State, CONNECTION_STATE), (Resource::Socket, 1)]
            .map(|(resource, amount)| account.reserve(resource, amount));
        let (acceptor, context) = (acceptor.clone(), context.clone());
        Some(Self { stream, client: Client { address, acceptor, context, account, _held } })
    }

    pub(super) async fn serve(self, service: impl HttpService) {
        let Self { stream, client } = self;
        let Ok(stream) = TcpStream::from_std(stream) else { return };
        let _registration = client.context.connections.add(client.account.clone(), None);
        tokio::select! {
            biased;
            () = client.serve_and_close(stream, service) => {}
            () = client.account.ended() => {}
        }
    }
}

impl Client {
    async fn serve_and_close(&self, stream: TcpStream, service: impl HttpService) {
        _ = stream.set_nodelay(true);
        socket::limit_unsent(&stream);
        let send_timeout = self.context.settings.limits.send_timeout;
        let (socket, mut released) = Socket::new(stream, send_timeout, &self.account);
        if let Err(error) = self.serve(socket, service).await {
            tracing::debug!(address = %self.address, %error, "a TCP connection failed");
        }
        // After an upgrade the service has the socket. That counts as a request, but has no end
        // for a shutdown to wait for.
        let upgraded = self.account.begin_request(0);
        let released = tokio::select! {
            biased;
            stream = &mut released => stream.ok(),
            () = self.context.draining() => timeout(GRACE, released).await.ok().and_then(Result::ok),
        };
        drop(upgraded);
        if let Some(stream) = released {
            _ = socket::close(stream, send_timeout).await;
        }
    }

    async fn serve(
        &self,
        socket: Intercepted<Socket>,
        service: impl HttpService,
    ) -> Result<(), BoxError> {
        let (Acceptor { tls, transport, windows, .. }, context) = (&*self.acceptor, &self.context);
        let handshake = TlsAcceptor::from(tls.clone()).accept(socket);
        let stream = timeout(transport.handshake_timeout, handshake).await??;
        let (_, session) = stream.get_ref();
        let (name, certificates) =
            (session.server_name().map(String::from), session.peer_certificates().map(Vec::from));
        let peer = Peer::new(self.address, name, certificates, self.account.clone());
        // Boxed, so that a connection has room for only the version that it speaks.
        match session.alpn_protocol() {
            Some(b"h2") => {
                Box::pin(http2::serve(stream, peer, transport, windows, context, service)).await
            }
            _ => Box::pin(http1::serve(stream, peer, context, service)).await,
        }
    }
}
