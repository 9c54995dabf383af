//! A user's browser: HTTP/3 on Eddy, or HTTP/2 on the kernel's TCP. It checks every byte.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use eddy_http::{ClientConnection, Connector};
use eddy_quic::{ClientConfig, ZeroRtt};
use eddy_sim::workload::Visit;
use harness::credentials::Credentials;
use harness::data::{PatternCheck, Sink};
use harness::setup::{Purpose, Setup};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::network::program::Program;

/// The user gives up. A latency that is not over by then counts as this.
pub const LIMIT: Duration = Duration::from_secs(40);
/// HTTP/2's flow control is not to limit anything.
const WINDOW: u32 = 16 << 20;

/// It keeps the tickets and the address tokens that it gets.
pub enum Client {
    Http3(Box<Connector>),
    Http2(tokio_rustls::TlsConnector),
}

#[derive(Clone)]
enum Connection {
    Http3(ClientConnection),
    Http2(h2::client::SendRequest<Bytes>),
}

pub struct Visited {
    pub latency: Duration,
    pub rebuffer_rate: Option<f64>,
    pub bytes: u64,
    pub had_zero_rtt: bool,
}

impl Client {
    pub fn new(program: Program, credentials: &Credentials) -> Result<Self> {
        let setup = Setup { credentials: credentials.clone(), purpose: Purpose::Http3 };
        let mut tls = Arc::unwrap_or_clone(setup.rustls_client()?);
        if program != Program::Eddy {
            tls.alpn_protocols = vec![b"h2".into()];
            return Ok(Self::Http2(Arc::new(tls).into()));
        }
        tls.enable_early_data = true;
        Ok(Self::Http3(Connector::new(ClientConfig::new(Arc::new(tls))).into()))
    }

    /// Makes one connection from this thread's namespace.
    pub fn visit(&self, server: SocketAddr, mut visit: Visit) -> Result<Visited> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let (start, mut bytes, mut connection) = (Instant::now(), 0, None);
            let browse = async {
                let connection = &*connection.insert(self.connect(server).await?);
                while let Some(requests) = visit.advance(start.elapsed()) {
                    if requests.at > start.elapsed() {
                        sleep_until(start + requests.at).await;
                    }
                    let fetch = |&size| connection.clone().fetch(server, size);
                    let fetches: JoinSet<_> = requests.sizes.iter().map(fetch).collect();
                    bytes += fetches.join_all().await.into_iter().sum::<Result<u64>>()?;
                }
                anyhow::Ok(())
            };
            timeout(LIMIT, browse).await.unwrap_or(Ok(()))?;
            let mut had_zero_rtt = false;
            if let Some(Connection::Http3(http)) = connection {
                had_zero_rtt = http.quic().stats().zero_rtt == ZeroRtt::Accepted;
                // Long enough for the close to be sent.
                _ = timeout(Duration::from_millis(20), http.close()).await;
            }
            let latency = visit.latency().unwrap_or(LIMIT);
            Ok(Visited { latency, rebuffer_rate: visit.rebuffer_rate(LIMIT), bytes, had_zero_rtt })
        })
    }

    async fn connect(&self, server: SocketAddr) -> Result<Connection> {
        match self {
            Self::Http3(connector) => {
                Ok(Connection::Http3(connector.resume(&server.ip().to_string(), server).await?))
            }
            Self::Http2(tls) => {
                let socket = TcpStream::connect(server).await?;
                socket.set_nodelay(true)?;
                let stream = tls.connect(server.ip().into(), socket).await?;
                let mut builder = h2::client::Builder::new();
                builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
                let (requests, driver) = builder.handshake(stream).await?;
                tokio::spawn(driver);
                Ok(Connection::Http2(requests))
            }
        }
    }
}

impl Connection {
    async fn fetch(self, server: SocketAddr, size: u64) -> Result<u64> {
        let request = Request::get(format!("https://{server}/{size}"));
        let mut check = PatternCheck::default();
        match self {
            Self::Http3(http) => {
                let mut response = http.send(request.body(Empty::<Bytes>::new())?).await?;
                ensure!(response.status() == StatusCode::OK, "the status is {}", response.status());
                while let Some(frame) = response.frame().await {
                    frame?.data_ref().inspect(|data| check.put(data));
                }
            }
            Self::Http2(http) => {
                let (response, _) = http.ready().await?.send_request(request.body(())?, true)?;
                let mut body = response.await?.into_body();
                while let Some(data) = body.data().await.transpose()? {
                    body.flow_control().release_capacity(data.len())?;
                    check.put(&data);
                }
            }
        }
        check.expect(size).map(|()| size)
    }
}
