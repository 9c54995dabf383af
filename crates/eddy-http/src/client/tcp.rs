//! HTTP/2 and HTTP/1.1 on TLS and TCP. HTTP/1.1 is hyper's.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use eddy_quic::TransportConfig;
use eddy_quic::rustls::{self, pki_types::ServerName};
use h2::Reason;
use http::{HeaderValue, Request, Response, Uri, Version, header, uri};
use http_body::Body;
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tokio::time::timeout;

use super::addresses;
use super::connect::Connector;
use super::error::{ClientError, ConnectError};
use super::http2::{Http2Failure, Http2Sender};
use super::origin::{Origin, remove_zone, server_name};
use super::proxy_rules::ProxyServer;
use super::request_body::RequestBody;
use super::resolver::Resolver;
use super::socket::{LINGER, Socket, Watched};
use super::tcp_body::TcpBody;
use super::tcp_link::{TcpLink, open};
use super::tunnel::{self, ByteStream};
use super::upload::{TrackedBody, Upload};
use crate::http1::{accept_common_responses, unknown_transfer_coding};
use crate::http2::WindowBudget;
use crate::send::announce_length;

/// The memory limit from which a client's HTTP/2 windows grow: that of a QUIC endpoint by default.
const BUFFER_MEMORY: usize = 1 << 30;

#[derive(Clone, Debug)]
pub(super) struct TcpConnector {
    tls: Arc<rustls::ClientConfig>,
    transport: Arc<TransportConfig>,
    budget: WindowBudget,
    max_field_section_size: u32,
    lingering: watch::Sender<()>,
    resolver: Resolver,
    local_ip: Option<IpAddr>,
}

impl TcpConnector {
    /// Takes its trust, windows and limits from the settings for QUIC.
    pub(super) fn new(connector: &Connector, offer_http2: bool) -> Self {
        let mut tls = rustls::ClientConfig::clone(&connector.quic.tls);
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        tls.alpn_protocols.drain(..usize::from(!offer_http2));
        tls.enable_early_data = false;
        // A ticket from TCP would take the place of one that allows QUIC's 0-RTT.
        tls.resumption = rustls::client::Resumption::default();
        Self {
            tls: tls.into(),
            transport: connector.quic.transport.clone(),
            budget: WindowBudget::within(BUFFER_MEMORY),
            max_field_section_size: connector.http.max_field_section_size,
            lingering: watch::Sender::new(()),
            resolver: connector.resolver.clone(),
            local_ip: connector.local_ip,
        }
    }

    /// Waits for the end of the connections that may still hold a part of an upload.
    pub(super) async fn linger(&self) {
        _ = timeout(LINGER, self.lingering.closed()).await;
    }

    pub(super) async fn connect(&self, origin: &Origin) -> Result<TcpConnection, ConnectError> {
        let name = tls_name(origin)?;
        addresses::race((&self.resolver, self.local_ip), &origin.host, origin.port, |address| {
            let (this, name) = (self.clone(), name.clone());
            let attempt = async move {
                let (stream, link) = open(this.local_ip, address).await?;
                this.start(Box::new(stream), link, name).await
            };
            self.in_time(attempt)
        })
        .await
    }

    /// Connects by a tunnel. The link's addresses are those of the connection to the proxy.
    pub(super) async fn connect_through(
        &self,
        proxy: &ProxyServer,
        origin: &Origin,
    ) -> Result<TcpConnection, ConnectError> {
        let (name, Origin { host, port }) = (tls_name(origin)?, &proxy.place);
        let opened = addresses::race((&self.resolver, self.local_ip), host, *port, |address| {
            self.in_time(open(self.local_ip, address))
        })
        .await;
        let (stream, link) =
            opened.map_err(|error| proxy.failed(format_args!("cannot be reached: {error}")))?;
        let tunnel = tunnel::open(Box::new(stream), proxy, origin, &self.resolver);
        let tunnel = timeout(self.transport.handshake_timeout, tunnel).await;
        let stream = tunnel.map_err(|_| proxy.failed("does not answer"))??;
        self.in_time(self.clone().start(stream, link, name)).await
    }

    fn in_time<T, F: Future<Output = io::Result<T>>>(
        &self,
        step: F,
    ) -> impl Future<Output = Result<T, ConnectError>> + use<T, F> {
        let step = timeout(self.transport.handshake_timeout, step);
        async { step.await.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(classify) }
    }

    /// Starts TLS and HTTP.
    async fn start(
        self,
        stream: Box<dyn ByteStream>,
        link: TcpLink,
        name: ServerName<'static>,
    ) -> io::Result<TcpConnection> {
        let tls = tokio_rustls::TlsConnector::from(self.tls.clone()).connect(name, stream).await?;

        let is_http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
        let socket = Socket::new(self.lingering.clone());
        let tls = Watched::new(tls, socket.clone());
        let (version, sender) = if is_http2 {
            let Self { transport, budget, max_field_section_size, .. } = &self;
            let started = Http2Sender::start(tls, transport, budget, *max_field_section_size).await;
            (Version::HTTP_2, Sender::Http2(started.map_err(io::Error::other)?))
        } else {
            let mut builder = http1::Builder::new();
            accept_common_responses(&mut builder);
            let started = builder.handshake(TokioIo::new(tls)).await;
            let (sender, connection) = started.map_err(io::Error::other)?;
            tokio::spawn(connection);
            (Version::HTTP_11, Sender::Http1(sender))
        };
        tracing::debug!(remote = %link.remote, ?version, "connected over TCP");
        Ok(TcpConnection { link: TcpLink { version, ..link }, sender, socket })
    }
}

fn tls_name(origin: &Origin) -> Result<ServerName<'static>, ConnectError> {
    let name = server_name(&origin.host);
    ServerName::try_from(name.to_owned())
        .map_err(|_| ConnectError::Start(eddy_quic::ConnectError::InvalidServerName(name.into())))
}

fn classify(error: io::Error) -> ConnectError {
    error.downcast().map_or_else(ConnectError::Tcp, ConnectError::Tls)
}

#[derive(Debug)]
enum Sender {
    Http1(http1::SendRequest<TrackedBody>),
    Http2(Http2Sender),
}

#[derive(Debug)]
pub(super) struct TcpConnection {
    pub(super) link: TcpLink,
    sender: Sender,
    socket: Socket,
}

/// A request's failure.
pub(super) struct TcpFailure {
    pub(super) error: ClientError,
    /// Whether the server is known not to have processed the request.
    pub(super) unprocessed: bool,
    /// Whether the request or the response is malformed, so that another try would fail too.
    pub(super) is_malformed: bool,
}

impl TcpConnection {
    /// Another handle, if the connection can carry several requests at once.
    pub(super) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let (link, socket) = (self.link.clone(), self.socket.clone());
        Some(Self { link, sender: Sender::Http2(sender.clone()), socket })
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.link.received, &other.link.received)
    }

    pub(super) fn is_open(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => !sender.is_closed(),
            Sender::Http2(sender) => sender.is_open(),
        }
    }

    /// Waits until the connection can take another request, or says that it never will.
    pub(super) async fn ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.is_open(),
        }
    }

    pub(super) async fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> Result<Response<(TcpBody, Upload)>, TcpFailure> {
        let (mut head, body) = request.into_parts();
        head.version = self.link.version;
        remove_zone(&mut head.uri);
        if !head.method.is_safe() || !body.is_end_stream() {
            announce_length(&mut head.headers, &body);
        }
        let (body, upload) = TrackedBody::new(&head, body, &self.socket);
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                to_origin_form(&mut head);
                let response = sender.try_send_request(Request::from_parts(head, body)).await?;
                check_coding(&response)?;
                response.map(TcpBody::Http1)
            }
            Sender::Http2(sender) => {
                move_host_to_uri(&mut head);
                sender.send(Request::from_parts(head, body)).await?.map(TcpBody::Http2)
            }
        };
        Ok(response.map(|body| (body, upload)))
    }
}

/// hyper would hand over the coded bytes as if they were the content.
fn check_coding(response: &Response<impl Body>) -> Result<(), TcpFailure> {
    let coding = unknown_transfer_coding(response.headers());
    let Some(coding) = coding.filter(|_| !response.body().is_end_stream()) else { return Ok(()) };
    let problem = format!("the response has the transfer coding {coding:?}, which was not offered");
    let error = ClientError::tcp(io::Error::other(problem));
    Err(TcpFailure { error, unprocessed: false, is_malformed: true })
}

impl<T> From<TrySendError<T>> for TcpFailure {
    fn from(mut error: TrySendError<T>) -> Self {
        let (unprocessed, error) = (error.take_message().is_some(), error.into_error());
        let is_malformed = error.is_user() || error.is_parse();
        Self { error: ClientError::tcp(error), unprocessed, is_malformed }
    }
}

impl From<Http2Failure> for TcpFailure {
    fn from(failure: Http2Failure) -> Self {
        let (unprocessed, error) = match failure {
            Http2Failure::Unsent(error) => (true, error),
            // RFC 9113 §8.7
            Http2Failure::Sent(error) => {
                let refusal =
                    if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
                (error.is_remote() && error.reason() == Some(refusal), error)
            }
        };
        Self { error: ClientError::tcp(error), unprocessed, is_malformed: false }
    }
}

/// RFC 9112 §3.2.1.
fn to_origin_form(head: &mut http::request::Parts) {
    if let Some(host) = head.uri.authority().and_then(|a| HeaderValue::from_str(a.as_str()).ok()) {
        head.headers.entry(header::HOST).or_insert(host);
    }
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{}{query}", head.uri.path()).parse().unwrap_or_default();
}

/// RFC 9113 §8.3.1: a `host` field must not differ from `:authority`.
fn move_host_to_uri(head: &mut http::request::Parts) {
    let Some(host) = head.headers.remove(header::HOST) else { return };
    let mut parts = uri::Parts::from(head.uri.clone());
    parts.authority = host.as_bytes().try_into().ok();
    if let Ok(uri) = Uri::from_parts(parts) {
        head.uri = uri;
    }
}
