//! Asks a server for a session.

use eddy_h3::webtransport::{Draft, agreed_protocol};
use http::{HeaderValue, Request, Uri};

use super::session::{Handshake, Session};
use crate::{ClientConnection, Connector, TunnelError};

/// Opening one as a client. Each call fails if the server does not offer WebTransport, or refuses.
impl Session {
    /// Opens a session at an `https` URL, on a connection of its own. That gets the connector's
    /// [paths](Connector::paths) and, unless it has one, a keep-alive.
    pub async fn connect(
        connector: &Connector,
        url: impl TryInto<Uri>,
    ) -> Result<Self, TunnelError> {
        let mut request = Request::new(());
        *request.uri_mut() = url.try_into().or(Err(TunnelError::Url("is malformed")))?;
        Self::connect_with(connector, request).await
    }

    /// Like [`connect`](Self::connect), with the URL and the header fields of `request`, such as
    /// credentials or [offered protocols](super::offer_protocols).
    pub async fn connect_with(
        connector: &Connector,
        request: Request<()>,
    ) -> Result<Self, TunnelError> {
        let mut connector = connector.clone();
        connector.http.webtransport = true;
        Self::request(&connector.connect_for_tunnel(request.uri()).await?, request, true).await
    }

    /// Opens a session on a connection whose [`Config`](crate::Config) has `webtransport`. It can
    /// carry other requests meanwhile, but only one session at a time, so [close](Self::close) the last one
    /// first. An idle session needs a [keep-alive](eddy_quic::TransportConfig::keep_alive) on it.
    pub async fn open(
        connection: &ClientConnection,
        request: Request<()>,
    ) -> Result<Self, TunnelError> {
        Self::request(connection, request, false).await
    }

    async fn request(
        connection: &ClientConnection,
        request: Request<()>,
        owns_connection: bool,
    ) -> Result<Self, TunnelError> {
        let (mut head, ()) = request.into_parts();
        let draft =
            connection.handle.unless_blocked(|it, quic| it.session.webtransport_draft(quic));
        let draft = draft.await?;
        if draft == Draft::Draft02 {
            head.headers.insert("sec-webtransport-http3-draft02", HeaderValue::from_static("1"));
        }
        let opened = connection.open_tunnel(&mut head, draft.protocol(), |request, response| {
            agreed_protocol(&request.headers, &response.headers)
        });
        let (tunnel, response, protocol) = opened.await?;
        let (peer_headers, connection) = (response.headers, Some(connection.clone()));
        Ok(Self::new(
            tunnel,
            Handshake { draft, protocol, peer_headers, connection, owns_connection },
        ))
    }
}
