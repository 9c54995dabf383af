//! A server on both transports, and single connections to it in a chosen version.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use eddy_http::{ALPN, BoxError, ClientConnection, Config, HttpService, Limits, Server};
use eddy_quic::rustls::pki_types::CertificateDer;
use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{ClientConfig, Connection, Endpoint, ServerConfig, rustls};
use http::{Request, Response, Version};
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub(super) const VERSIONS: [Version; 3] = [Version::HTTP_11, Version::HTTP_2, Version::HTTP_3];

pub(super) type AnyBody = BoxBody<Bytes, BoxError>;

pub(super) fn config() -> ServerConfig {
    ServerConfig::new(tls::server(&Identity::self_signed(&["localhost"]).unwrap(), ALPN).unwrap())
}

pub(super) fn bind(config: ServerConfig) -> (Server, Target) {
    let server = Server::builder(config).bind(([127, 0, 0, 1], 0).into()).build().unwrap();
    let (address, tls) = (server.local_addr().unwrap(), tls::client(Trust::Insecure, ALPN));
    (server, Target { address, name: "localhost", tls: tls.unwrap() })
}

pub(super) fn serving(service: impl HttpService) -> Target {
    limited(service, |_| ())
}

pub(super) fn limited(service: impl HttpService, change: impl FnOnce(&mut Limits)) -> Target {
    let ((server, target), mut limits) = (bind(config()), Limits::default());
    change(&mut limits);
    tokio::spawn(server.with_limits(limits).serve(service));
    target
}

#[derive(Clone)]
pub(super) struct Target {
    pub(super) address: SocketAddr,
    pub(super) name: &'static str,
    pub(super) tls: rustls::ClientConfig,
}

impl Target {
    pub(super) async fn quic(&self) -> Result<Connection, BoxError> {
        let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into())?;
        let config = ClientConfig::new(self.tls.clone());
        Ok(endpoint.connect_with(config, self.address, self.name)?.await?)
    }

    pub(super) async fn tcp(&self, alpn: &str) -> Result<TlsStream<TcpStream>, BoxError> {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![alpn.into()];
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(TlsConnector::from(Arc::new(tls)).connect(self.name.try_into()?, stream).await?)
    }

    /// What the server says to these bytes on HTTP/1.1, up to its close.
    pub(super) async fn raw(&self, request: &str) -> String {
        let (mut stream, mut response) = (self.tcp("http/1.1").await.unwrap(), Vec::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        _ = stream.read_to_end(&mut response).await;
        String::from_utf8(response).unwrap()
    }

    pub(super) async fn h2(&self) -> h2::client::SendRequest<Bytes> {
        let (sender, driver) = h2::client::handshake(self.tcp("h2").await.unwrap()).await.unwrap();
        tokio::spawn(driver);
        sender.ready().await.unwrap()
    }

    pub(super) async fn connect(&self, version: Version) -> Result<Visitor, BoxError> {
        if version == Version::HTTP_3 {
            let quic = self.quic().await?;
            let chain = quic.peer_certificates().unwrap_or_default();
            let sender = Sender::Http3(ClientConnection::new(quic, &Config::default()));
            return Ok(Visitor { sender, chain });
        }
        let stream = self.tcp(if version == Version::HTTP_2 { "h2" } else { "http/1.1" }).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let sender = if version == Version::HTTP_2 {
            let (sender, driver) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(driver);
            Sender::Http2(sender)
        } else {
            let (sender, driver) =
                http1::Builder::new().max_headers(1000).handshake(TokioIo::new(stream)).await?;
            tokio::spawn(driver);
            Sender::Http1(sender)
        };
        Ok(Visitor { sender, chain })
    }

    /// One request on a new connection.
    pub(super) async fn send(
        &self,
        version: Version,
        request: Request<impl Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static>,
    ) -> Result<Response<AnyBody>, BoxError> {
        self.connect(version).await?.send(request).await
    }
}

pub(super) struct Visitor {
    sender: Sender,
    /// The server's certificates.
    pub(super) chain: Vec<CertificateDer<'static>>,
}

enum Sender {
    Http1(http1::SendRequest<AnyBody>),
    Http2(http2::SendRequest<AnyBody>),
    Http3(ClientConnection),
}

impl Visitor {
    pub(super) async fn send(
        &mut self,
        request: Request<impl Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static>,
    ) -> Result<Response<AnyBody>, BoxError> {
        let mut request = request.map(boxed);
        Ok(match &mut self.sender {
            Sender::Http1(sender) => {
                let uri = request.uri().clone();
                request.headers_mut().insert("host", uri.authority().unwrap().as_str().parse()?);
                *request.uri_mut() = uri.path_and_query().unwrap().as_str().parse()?;
                sender.ready().await?;
                sender.send_request(request).await?.map(boxed)
            }
            Sender::Http2(sender) => sender.send_request(request).await?.map(boxed),
            Sender::Http3(client) => {
                client.send(request.map(axum::body::Body::new)).await?.map(boxed)
            }
        })
    }
}

fn boxed(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static) -> AnyBody {
    body.map_err(Into::into).boxed()
}

pub(super) async fn text(
    response: Result<Response<AnyBody>, BoxError>,
) -> Result<String, BoxError> {
    Ok(String::from_utf8(response?.into_body().collect().await?.to_bytes().into())?)
}

/// An HTTP/3 HEADERS frame for `https://a/`, with short fields.
pub(super) fn headers_frame(is_post: bool, fields: &[(&str, &str)]) -> Vec<u8> {
    let mut section = vec![0, 0, if is_post { 0xd4 } else { 0xd1 }, 0xd7, 0xc1, 0x50, 1, b'a'];
    for (name, value) in fields {
        match name.len() as u8 {
            length @ ..7 => section.push(0x20 | length),
            length => section.extend([0x27, length - 7]),
        }
        section.extend([name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
    }
    [&[1, section.len() as u8], &section[..]].concat()
}

/// The status of each response head in the bytes of an HTTP/3 stream.
pub(super) fn statuses(wire: impl Into<Bytes>) -> Vec<u16> {
    use eddy_h3::{MessageReader, Part, Role};
    let (mut wire, mut h3) =
        (wire.into(), eddy_h3::Connection::new(Role::Client, &Config::default()));
    let mut reader = MessageReader::response(0, http::Method::GET);
    let status = |part| match part {
        Part::Interim(head) | Part::Response(head) => Some(head.status.as_u16()),
        _ => None,
    };
    std::iter::from_fn(|| reader.read(&mut wire, &mut h3).unwrap()).filter_map(status).collect()
}
