//! Has a proxy make a tunnel to an origin, by hyper-util's CONNECT and SOCKS clients.

use std::future::{Ready, ready};
use std::io;
use std::task::{Context, Poll};

use eddy_quic::rustls::pki_types::ServerName;
use eddy_quic::tls::{self, Trust};
use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tower_service::Service;

use super::error::ConnectError;
use super::origin::{Origin, remove_zone, server_name};
use super::proxy_rules::ProxyServer;
use super::resolver::Resolver;
use crate::BoxError;

pub(super) trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for T {}

type Stream = Box<dyn ByteStream>;

/// Turns a `stream` to `proxy` into one to `origin`.
pub(super) async fn open(
    stream: Stream,
    proxy: &ProxyServer,
    origin: &Origin,
    resolver: &Resolver,
) -> Result<Stream, ConnectError> {
    let scheme = proxy.settings.uri().scheme_str().unwrap_or_default();
    let place = match scheme {
        "socks4" | "socks5" => local_look_up(resolver, origin, scheme == "socks4").await?,
        _ => origin.to_string(),
    };
    let tunnel = async {
        let mut target: Uri = format!("https://{place}").parse()?;
        remove_zone(&mut target);
        let stream = if scheme == "https" { secure(stream, proxy).await? } else { stream };
        handshake(Connected(Some(stream)), proxy, target).await
    };
    tunnel.await.map_err(|error| proxy.failed(format_args!("made no tunnel: {error}")))
}

/// With `socks4` and `socks5` the client resolves the name. hyper-util would block the thread.
async fn local_look_up(
    resolver: &Resolver,
    origin: &Origin,
    needs_ipv4: bool,
) -> Result<String, ConnectError> {
    let found = resolver.resolve(&origin.host, origin.port).await.map_err(ConnectError::Resolve)?;
    let address = found.iter().find(|it| it.is_ipv4()).or(found.first().filter(|_| !needs_ipv4));
    let none = || ConnectError::Resolve(io::Error::other("it has no address that the proxy takes"));
    address.map(ToString::to_string).ok_or_else(none)
}

/// As in curl, the trust and the identity for origins do not apply to the proxy.
async fn secure(stream: Stream, proxy: &ProxyServer) -> Result<Stream, BoxError> {
    let config = tls::client(Trust::Platform, &["http/1.1"])?;
    let name = ServerName::try_from(server_name(&proxy.place.host).to_owned())?;
    let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(config));
    Ok(Box::new(connector.connect(name, stream).await?))
}

async fn handshake(stream: Connected, proxy: &ProxyServer, to: Uri) -> Result<Stream, BoxError> {
    let (settings, uri) = (&proxy.settings, proxy.settings.uri().clone());
    let tunnel = match settings.uri().scheme_str() {
        Some("socks4" | "socks4a") => SocksV4::new(uri, stream).call(to).await?,
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(uri, stream);
            if let Some((user, password)) = settings.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.call(to).await?
        }
        _ => {
            let mut tunnel = Tunnel::new(uri, stream);
            if let Some(credentials) = settings.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            tunnel.call(to).await?
        }
    };
    Ok(tunnel.into_inner())
}

/// A connector that gives the stream which is open already.
struct Connected(Option<Stream>);

impl Service<Uri> for Connected {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(self.0.take().map(TokioIo::new).ok_or(io::ErrorKind::NotConnected.into()))
    }
}
