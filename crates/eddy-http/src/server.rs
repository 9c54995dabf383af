//! Accepts connections and requests, and shuts down without losing any.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use eddy_h3::{Code, Config, Role};
use eddy_quic::{Endpoint, Incoming};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::error::wire;
use crate::respond::respond;
use crate::session::Session;
use crate::{HttpService, driver};

/// An HTTP/3 server.
///
/// Each request gets a task and a clone of the service. When the client cancels a request, or its
/// connection ends, the service's future and the response's body are dropped.
#[derive(Debug)]
pub struct Server {
    endpoint: Endpoint,
    config: Config,
    early_data: bool,
}

impl Server {
    /// Takes over an endpoint whose TLS settings offer [`ALPN`](crate::ALPN).
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, config: Config::default(), early_data: false }
    }

    /// Replaces the default HTTP/3 limits.
    #[must_use]
    pub fn with_config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Whether requests that came in 0-RTT reach the service, marked with
    /// [`EarlyData`](crate::EarlyData). By default they get status 425. There are none unless the
    /// TLS settings have a `max_early_data_size`.
    #[must_use]
    pub fn early_data(self, early_data: bool) -> Self {
        Self { early_data, ..self }
    }

    /// Serves until the endpoint is closed.
    pub async fn serve(self, service: impl HttpService) {
        self.serve_until(service, pending()).await;
    }

    /// Serves until `shutdown` completes. Then it refuses new connections, sends GOAWAY, and
    /// returns when every request in flight has been answered and the answer acknowledged.
    ///
    /// That takes as long as the slowest client. To set a deadline, close a clone of the endpoint.
    pub async fn serve_until(self, service: impl HttpService, shutdown: impl Future<Output = ()>) {
        let mut shutdown = pin!(shutdown);
        let draining = watch::Sender::new(false);
        let mut connections = JoinSet::new();
        while !(*draining.borrow() && connections.is_empty()) {
            tokio::select! {
                () = &mut shutdown, if !*draining.borrow() => draining.send_modify(|now| *now = true),
                Some(_) = connections.join_next() => {}
                incoming = self.endpoint.accept() => match incoming {
                    Some(incoming) if !*draining.borrow() => {
                        let (config, draining) = (self.config.clone(), draining.subscribe());
                        connections.spawn(serve_connection(incoming, config, self.early_data, service.clone(), draining));
                    }
                    Some(refused) => refused.refuse(),
                    None => break,
                },
            }
        }
        self.endpoint.close(wire(Code::H3_NO_ERROR), b"");
        self.endpoint.wait_idle().await;
    }
}

async fn serve_connection(
    incoming: Incoming,
    config: Config,
    early_data: bool,
    service: impl HttpService,
    draining: watch::Receiver<bool>,
) {
    let quic = match incoming.accept().with_early_data().await {
        Ok(quic) => quic,
        Err(error) => return tracing::debug!(%error, "a handshake failed"),
    };
    let handle = driver::start(quic.clone(), Role::Server, &config);
    let session = handle.session.clone();
    let mut going_away = pin!(go_away(&session, draining));
    let mut gone = false;
    // QUIC's limit on streams bounds this set.
    let mut requests = JoinSet::new();
    while !(gone && requests.is_empty()) {
        tokio::select! {
            biased;
            Some(_) = requests.join_next() => {}
            () = &mut going_away, if !gone => gone = true,
            streams = quic.accept_bi() => {
                let Ok(streams) = streams else { return };
                let admitted = session.update(|state| state.h3.accept_request(streams.0.id().into()));
                requests.spawn(respond(handle.clone(), streams, admitted, early_data, service.clone()));
            }
        }
    }
    drop(handle);
    quic.closed().await;
}

/// RFC 9114 §5.2: the first GOAWAY stops the client, and the second follows when the requests
/// that crossed the first have arrived.
async fn go_away(session: &Session, mut draining: watch::Receiver<bool>) {
    _ = draining.wait_for(|&draining| draining).await;
    session.update(|state| state.h3.announce_shutdown());
    // Long enough for a loss in each direction.
    tokio::time::sleep(session.quic.rtt() * 6 + Duration::from_millis(100)).await;
    session.update(|state| state.h3.go_away());
}
