//! The program that ssh starts on the other machine.

use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use eddy_http::quic::{Connection, Endpoint, ServerConfig, TransportConfig};
use eddy_http::tls::{self, Certificates, ClientAuth, Identity};
use eddy_http::{ALPN, Peer, RequestBody, Server};
use http::{Request, Response};
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tower_service::Service;

use super::bootstrap::{self, Job, Reply, THROUGH_SSH};
use crate::copy::end::{LINGER, Opening, Role};
use crate::copy::http::{CopyBody, Direction, accept, refuse_version};
use crate::copy::location::remote_path;
use crate::copy::pipe;
use crate::copy::progress::Progress;
use crate::copy::receiver::Destination;
use crate::copy::sender::Source;

/// Once ssh has gone, the copy goes on only while the client is heard this often. It sends a
/// keep-alive each second.
const SILENCE: Duration = Duration::from_secs(3);
/// How long the client has to begin, by QUIC or through ssh.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// The end of a copy that a [`Copier`](crate::copy::Copier) starts over ssh.
///
/// It admits only the client's one-time certificate, uses only the paths that come through ssh, and
/// ends after one copy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FarEnd {
    /// Its QUIC settings.
    pub transport: TransportConfig,
    /// Whether to use segmentation offload. Default: yes.
    pub gso: bool,
    /// The UDP ports to choose from. Default: 0, which is any.
    pub ports: RangeInclusive<u16>,
}

impl Default for FarEnd {
    fn default() -> Self {
        Self { transport: TransportConfig::default(), gso: true, ports: 0..=0 }
    }
}

impl FarEnd {
    /// Serves the client at the other end of `input` and `output`, which is told of any failure of
    /// the copy itself.
    pub async fn run(
        &self,
        mut input: impl AsyncBufRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let request: bootstrap::Request = bootstrap::read(&mut input).await?;
        let role = match &request.job {
            Job::Send(paths) => Role::Send(Source::expanded(
                paths.iter().map(|it| remote_path(it)).collect::<io::Result<Vec<_>>>()?,
            )),
            Job::Receive(path) => Role::Receive(Destination::local(remote_path(path)?)),
        };
        let identity = Identity::self_signed(&["eddy"]).map_err(io::Error::other)?;
        let endpoint = self.listen(&identity, &request.fingerprint);
        let port =
            endpoint.as_ref().map_err(|error| format!("the far end has no UDP port: {error}"));
        let port =
            port.and_then(|it| it.local_addr().map(|it| it.port()).map_err(|it| it.to_string()));
        let reply = Reply {
            fingerprint: identity.fingerprint().to_string(),
            port,
            address: address_of_ssh(),
        };
        bootstrap::write(&mut output, &reply).await?;

        let (report, copied) = oneshot::channel();
        let service = OneCopy {
            job: Arc::new(Mutex::new(Some((role.clone(), report)))),
            connection: Arc::default(),
        };
        let connection = service.connection.clone();
        let byte = tokio::select! {
            () = serve(endpoint.ok(), service) => return Ok(()),
            () = until_done(copied, &connection) => return Ok(()),
            byte = next_byte(&mut input, &connection) => byte,
        };
        if byte == Some(THROUGH_SSH) {
            pipe::copy((input, output), role, Opening::Server, Progress::default()).await;
        }
        Ok(())
    }

    fn listen(&self, identity: &Identity, client: &str) -> io::Result<Endpoint> {
        let clients = ClientAuth::Fingerprints(vec![client.parse().map_err(io::Error::other)?]);
        let tls = Certificates::new([identity]).and_then(|it| tls::server_with(it, clients, ALPN));
        let mut config = ServerConfig::new(tls.map_err(io::Error::other)?);
        config.transport = Arc::new(self.transport.clone());
        let bind = |ip: IpAddr, port| {
            let builder =
                Endpoint::builder().server_config(config.clone()).gso(self.gso).only_v6(false);
            builder.bind(SocketAddr::new(ip, port)).build()
        };
        let mut bound = Err(io::ErrorKind::AddrInUse.into());
        for port in self.ports.clone() {
            // A machine may have no IPv6.
            bound = bind(Ipv6Addr::UNSPECIFIED.into(), port)
                .or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into(), port));
            if bound.is_ok() {
                break;
            }
        }
        bound
    }
}

/// The third word of `SSH_CONNECTION`.
fn address_of_ssh() -> Option<IpAddr> {
    std::env::var("SSH_CONNECTION").ok()?.split(' ').nth(2)?.parse().ok()
}

async fn serve(endpoint: Option<Endpoint>, service: OneCopy) {
    match endpoint {
        Some(endpoint) => Server::new(endpoint).serve(service).await,
        None => pending().await,
    }
}

/// Completes when the copy over QUIC has ended and the client knows it, or if no copy begins.
async fn until_done(mut copied: oneshot::Receiver<()>, connection: &OnceLock<Connection>) {
    if timeout(START_TIMEOUT, &mut copied).await.is_err() && connection.get().is_some() {
        _ = copied.await;
    }
    if let Some(connection) = connection.get() {
        _ = timeout(LINGER, connection.closed()).await;
    }
}

/// `None` once ssh has gone and the client is silent on QUIC too. A change of address ends only ssh.
async fn next_byte(
    input: &mut (impl AsyncBufRead + Unpin),
    connection: &OnceLock<Connection>,
) -> Option<u8> {
    if let Ok(byte) = input.read_u8().await {
        return Some(byte);
    }
    let heard = || {
        connection.get().map(|it| it.paths().iter().map(|path| path.bytes_received).sum::<u64>())
    };
    loop {
        let before = heard()?;
        sleep(SILENCE).await;
        if heard()? == before {
            return None;
        }
    }
}

/// The copy, and where to report its end.
type Unstarted = (Role, oneshot::Sender<()>);

/// Takes one request, whatever its path.
#[derive(Clone)]
struct OneCopy {
    job: Arc<Mutex<Option<Unstarted>>>,
    connection: Arc<OnceLock<Connection>>,
}

impl Service<Request<RequestBody>> for OneCopy {
    type Response = Response<CopyBody>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let take = |_| self.job.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some((role, report)) = Direction::of(&request).and_then(take) else {
            return ready(Ok(refuse_version()));
        };
        _ = request.extensions().get().and_then(Peer::quic).map(|it| self.connection.set(it));
        let (response, running) = accept(role, request.into_body(), Progress::default());
        tokio::spawn(async move {
            running.await;
            _ = report.send(());
        });
        ready(Ok(response))
    }
}
