//! The settings of a [`Client`](crate::Client).

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::alt_svc::AltSvcCache;
use super::link::Link;
use super::proxy_rules::ProxyRules;

/// Which versions of HTTP a [`Client`](crate::Client) may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocols {
    /// HTTP/3 where QUIC gets through, and otherwise HTTP/2 or HTTP/1.1. With an extension that
    /// protects the traffic, see [`ClientOptions::unprotected_fallback`].
    #[default]
    Any,
    /// Only HTTP/3.
    Http3,
    /// Only TCP: HTTP/2, or HTTP/1.1 if the server lacks that.
    Tcp,
    /// Only HTTP/1.1.
    Http1,
}

type Observer = Arc<dyn Fn(&Link) + Send + Sync>;

/// The settings of a [`Client`](crate::Client), beyond those of its [`Connector`](crate::Connector).
#[derive(Clone)]
#[non_exhaustive]
pub struct ClientOptions {
    /// Which versions of HTTP to use. Default: any.
    pub protocols: Protocols,
    /// Whether [`Protocols::Any`] may use TCP although an extension of the QUIC connections, such
    /// as the plugin `privacy-padding`, protects the traffic. Default: false.
    pub unprotected_fallback: bool,
    /// Which origins are reached through a proxy, and so over TCP. Default: as the environment says.
    pub proxy: ProxyRules,
    /// How much longer than TCP QUIC may take to connect, and still be used. Default: 300 ms.
    pub head_start: Duration,
    /// How many redirects a request may follow. With `None` a redirect is a response like any
    /// other. Default: 10.
    pub max_redirects: Option<usize>,
    /// Whether a redirect that drops the body keeps the method, as after curl's `-X`. PUT, PATCH or DELETE still
    /// becomes GET, since an empty one would erase its target. Default: false.
    pub redirect_keeps_method: bool,
    /// How long a request on a connection may make no progress. Connecting is limited by the
    /// transport's `handshake_timeout`, for TCP too. Default: 300 s.
    pub timeout: Option<Duration>,
    /// How long an origin's connections are kept when it has no request. Default: 60 s.
    pub pool_timeout: Duration,
    /// How many HTTP/1.1 requests an origin gets at once. More wait for their turn. Default: 32.
    pub max_http1_connections: u16,
    /// Where the client remembers alternative services. Keep a clone to load or save it.
    pub alt_svc: AltSvcCache,
    pub(super) observer: Option<Observer>,
}

impl ClientOptions {
    /// Has `observer` called with each new connection, before its first request.
    pub fn on_connect(&mut self, observer: impl Fn(&Link) + Send + Sync + 'static) {
        self.observer = Some(Arc::new(observer));
    }
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            protocols: Protocols::Any,
            unprotected_fallback: false,
            proxy: ProxyRules::from_env(),
            head_start: Duration::from_millis(300),
            max_redirects: Some(10),
            redirect_keeps_method: false,
            timeout: Some(Duration::from_secs(300)),
            pool_timeout: Duration::from_secs(60),
            max_http1_connections: 32,
            alt_svc: AltSvcCache::default(),
            observer: None,
        }
    }
}

impl fmt::Debug for ClientOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientOptions").field("protocols", &self.protocols).finish_non_exhaustive()
    }
}
