//! Starts the two ends.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{
    ALPN, ClientConnection, Config, Connector, Error, HttpService, RecvBody, RequestBody, Server,
};
use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{ClientConfig, Connection, ConnectionError, Endpoint, ServerConfig};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::runtime::Builder;

pub(crate) const URL: &str = "https://localhost/";

/// A server's endpoint, and the settings of a client that trusts it.
pub(crate) struct Site {
    pub(crate) endpoint: Endpoint,
    pub(crate) address: SocketAddr,
    pub(crate) config: ClientConfig,
    pub(crate) identity: Identity,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::with_early_data(false)
    }

    pub(crate) fn with_early_data(enabled: bool) -> Self {
        let identity = Identity::self_signed(&["localhost"]).unwrap();
        let mut server = tls::server(&identity, ALPN).unwrap();
        server.max_early_data_size = if enabled { u32::MAX } else { 0 };
        let config = ServerConfig::new(server);
        let endpoint = Endpoint::server(config, "127.0.0.1:0".parse().unwrap()).unwrap();
        let trust = Trust::Certificates(identity.certificates().to_vec());
        let mut client = tls::client(trust, ALPN).unwrap();
        client.enable_early_data = enabled;
        let config = ClientConfig::new(client);
        Self { address: endpoint.local_addr().unwrap(), endpoint, config, identity }
    }

    pub(crate) fn serving(service: impl HttpService) -> Self {
        let site = Self::new();
        tokio::spawn(Server::new(site.endpoint.clone()).with_config(limits()).serve(service));
        site
    }

    pub(crate) fn connector(&self) -> Connector {
        Connector::new(self.config.clone())
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("https://localhost:{}{path}", self.address.port())
    }

    /// A connection on which the test speaks HTTP/3 itself.
    pub(crate) async fn quic(&self) -> Result<Connection, ConnectionError> {
        let endpoint = Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
        endpoint.connect_with(self.config.clone(), self.address, "localhost").unwrap().await
    }

    pub(crate) async fn client(&self) -> ClientConnection {
        ClientConnection::new(self.quic().await.unwrap(), &limits())
    }

    /// A client, and the other end of its connection for the test to play the server.
    pub(crate) async fn pair(&self) -> (ClientConnection, Connection) {
        tokio::join!(self.client(), async { self.endpoint.accept().await.unwrap().await.unwrap() })
    }
}

/// The default limits, except that streams may wait for QPACK table entries.
fn limits() -> Config {
    let mut config = Config::default();
    config.qpack_blocked_streams = 100;
    config
}

/// A service that hands each request to the test, with a way to answer it.
pub(crate) fn relay<B>() -> (impl HttpService, Requests<B>)
where
    B: http_body::Body<Data = Bytes, Error: Into<eddy_http::BoxError>> + Send + 'static,
{
    let (sender, requests) = tokio::sync::mpsc::unbounded_channel();
    let service = tower::service_fn(move |request| {
        let (reply, response) = tokio::sync::oneshot::channel();
        _ = sender.send((request, reply));
        response
    });
    (service, requests)
}

pub(crate) type Requests<B> = tokio::sync::mpsc::UnboundedReceiver<(
    Request<RequestBody>,
    tokio::sync::oneshot::Sender<Response<B>>,
)>;

pub(crate) fn echo() -> impl HttpService {
    tower::service_fn(async |request: Request<RequestBody>| {
        Ok::<_, Infallible>(Response::new(request.into_body()))
    })
}

pub(crate) fn get() -> Request<String> {
    Request::get(URL).body(String::new()).unwrap()
}

pub(crate) fn post<B>(body: B) -> Request<B> {
    Request::post(URL).body(body).unwrap()
}

pub(crate) async fn content(response: Result<Response<RecvBody>, Error>) -> Result<Bytes, Error> {
    Ok(response?.into_body().collect().await?.to_bytes())
}

/// Runs a test on two threads, and fails it instead of hanging.
pub(crate) fn run(test: impl Future<Output = ()>) {
    run_in(Builder::new_multi_thread().worker_threads(2), test);
}

/// The same on one thread, as on a worker. There a request gets a task only if it has to wait.
pub(crate) fn run_alone(test: impl Future<Output = ()>) {
    run_in(&mut Builder::new_current_thread(), test);
}

fn run_in(runtime: &mut Builder, test: impl Future<Output = ()>) {
    let runtime = runtime.enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), test).await.unwrap() });
}
