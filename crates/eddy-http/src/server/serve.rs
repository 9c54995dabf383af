//! A server that listens, from its last settings to its shutdown.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use eddy_h3::{Code, Config};
use eddy_quic::{Endpoint, MemoryBudget, ServerConfig};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::access_log::{AccessLog, AccessRecord};
use super::exchange::HttpService;
use super::limits::{GRACE, Limits};
use super::settings::{Context, Settings};
use super::{http3, tcp};
use crate::budget::Budget;
use crate::error::wire;

/// A server for HTTP/3 on UDP, and for HTTP/2 and HTTP/1.1 on the same port of TCP.
///
/// Each request gets a clone of the service. When the client cancels a request, or its connection
/// ends, the service's future and the response's body are dropped.
///
/// ```
/// use axum::{Router, routing::get};
/// use eddy_http::Server;
/// use eddy_http::tls::Identity;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), eddy_http::BoxError> {
/// let app = Router::new().route("/", get(async || "Hello"));
/// let identity = Identity::self_signed(&["localhost"])?;
/// let server = Server::bind("127.0.0.1:0".parse()?, &identity)?;
/// println!("https://{}/", server.local_addr()?);
/// let shutdown = eddy_http::shutdown_signal();
/// # let shutdown = async {};
/// server.serve_until(app, shutdown).await;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Server {
    endpoint: Option<Endpoint>,
    /// As it was given, if the endpoint was built here.
    config: Option<ServerConfig>,
    tcp: Option<tcp::Listeners>,
    settings: Settings,
    memory: MemoryBudget,
}

impl Server {
    /// `config` is the one that the endpoint was built from, before it was fitted to the limits.
    pub(super) fn bound(
        endpoint: Option<Endpoint>,
        tcp: Option<tcp::Listeners>,
        config: ServerConfig,
    ) -> Self {
        let own = || MemoryBudget::new(config.max_buffer_memory);
        let memory = endpoint.as_ref().map_or_else(own, Endpoint::memory);
        let is_protected =
            config.transport.extension.as_ref().is_some_and(|it| it.protects_traffic());
        let settings = Settings { needs_quic: is_protected, ..Settings::default() };
        Self { endpoint, config: Some(config), tcp, settings, memory }
    }

    /// Serves only HTTP/3, on an endpoint whose TLS settings offer [`ALPN`](crate::ALPN).
    pub fn new(endpoint: Endpoint) -> Self {
        let (memory, settings) = (endpoint.memory(), Settings::default());
        Self { endpoint: Some(endpoint), config: None, tcp: None, settings, memory }
    }

    /// Replaces the default HTTP/3 settings. The limit on header sections also holds on TCP.
    #[must_use]
    pub fn with_config(mut self, config: Config) -> Self {
        self.settings.config = config;
        self
    }

    /// Replaces the default time-outs and size limits.
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits.clamped();
        if let (Some(endpoint), Some(config)) = (&self.endpoint, &self.config) {
            endpoint.set_server_config(Some(self.settings.limits.fit(config.clone())));
        }
        self
    }

    /// Whether requests with a safe method that came in 0-RTT reach the service, marked with
    /// [`EarlyData`](crate::EarlyData). Other early requests, and by default all, get status 425. There are none
    /// unless the TLS settings have a `max_early_data_size`.
    #[must_use]
    pub fn early_data(mut self, early_data: bool) -> Self {
        self.settings.early_data = early_data;
        self
    }

    /// Whether clients may ask for [WebTransport](crate::webtransport) sessions. Default: false.
    #[must_use]
    pub fn webtransport(mut self, enabled: bool) -> Self {
        self.settings.webtransport = enabled;
        self
    }

    /// Whether clients may ask for [UDP tunnels](crate::connect_udp). Default: false.
    #[must_use]
    pub fn connect_udp(mut self, enabled: bool) -> Self {
        self.settings.connect_udp = enabled;
        self
    }

    /// Whether requests on TCP reach the service. Otherwise they get status 505, whose `alt-svc`
    /// leads to HTTP/3. The default is true, unless the transport has an extension that
    /// [protects the traffic](eddy_quic::extension::ExtensionFactory::protects_traffic).
    #[must_use]
    pub fn tcp_requests(mut self, serve: bool) -> Self {
        self.settings.needs_quic = !serve;
        self
    }

    /// Calls `log` once for each request, when it has been answered or abandoned. It must not
    /// block.
    #[must_use]
    pub fn access_log(mut self, log: impl Fn(&AccessRecord) + Send + Sync + 'static) -> Self {
        self.settings.access_log = Some(AccessLog(Arc::new(log)));
        self
    }

    /// The first address that the server listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.local_addrs().first().copied().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Every address that the server listens on, in the order in which they were bound.
    pub fn local_addrs(&self) -> Vec<SocketAddr> {
        let tcp = self.tcp.as_ref().map(tcp::Listeners::local_addrs);
        self.endpoint.as_ref().map(Endpoint::local_addrs).or(tcp).unwrap_or_default()
    }

    /// The QUIC endpoint, unless QUIC is turned off. Closing it ends HTTP/3 at once.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref()
    }

    /// The memory that the server holds for its clients, on both transports. A service can count
    /// its own buffers there too.
    pub fn memory(&self) -> MemoryBudget {
        self.memory.clone()
    }

    /// Serves for as long as anything listens.
    pub async fn serve(self, service: impl HttpService) {
        self.serve_until(service, pending()).await;
    }

    /// Serves until `shutdown` completes. Then it refuses new connections, sends GOAWAY, and
    /// returns when every request in flight has been answered and the answer delivered.
    ///
    /// After [`Limits::drain_timeout`] it cuts the rest off, as dropping the future does.
    pub async fn serve_until(self, service: impl HttpService, shutdown: impl Future<Output = ()>) {
        let Self { endpoint, config, tcp, mut settings, memory } = self;
        settings.alt_svc = endpoint.is_some() && tcp.is_some();
        let on_udp = endpoint.as_ref().map(Endpoint::local_addrs).unwrap_or_default();
        let on_tcp = tcp.as_ref().map(tcp::Listeners::local_addrs).unwrap_or_default();
        let is_shared = on_tcp.iter().any(|tcp| on_udp.iter().any(|udp| udp.port() == tcp.port()));
        settings.quic_port = on_udp.first().filter(|_| !is_shared).map(SocketAddr::port);
        let draining = watch::Sender::new(false);
        let mut budget = Budget::new(memory);
        if let Some(config) = config {
            budget.first_window =
                config.transport.stream_window.initial.min(u32::MAX.into()) as usize;
        }
        let context = Context::new(settings, budget, draining.subscribe());
        let quic = endpoint.clone().map(|it| http3::serve(it, context.clone(), service.clone()));
        let tcp = tcp.map(|listeners| listeners.serve(context.clone(), service));
        let deadline = async {
            shutdown.await;
            draining.send_replace(true);
            sleep(context.settings.limits.drain_timeout).await;
        };
        tokio::select! {
            _ = async { tokio::join!(if_any(quic), if_any(tcp)) } => return,
            never = context.connections.watch(&context.budget) => match never {},
            () = deadline => {}
        }
        tracing::warn!("the time to drain is over, which cuts the requests in flight off");
        if let Some(endpoint) = endpoint {
            endpoint.close(wire(Code::H3_NO_ERROR), b"the server was stopped");
            _ = timeout(GRACE, endpoint.wait_idle()).await;
        }
    }
}

async fn if_any(work: Option<impl Future<Output = ()>>) {
    if let Some(work) = work {
        work.await;
    }
}
