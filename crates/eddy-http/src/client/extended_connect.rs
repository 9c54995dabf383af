//! Asks a server for a tunnel (RFC 9220).

use std::future::poll_fn;

use eddy_h3::{Code, ConnectProtocol, Part};
use http::{Method, Response, Uri, request, response};

use super::connect::Connector;
use super::connection::ClientConnection;
use super::error::ConnectError;
use super::origin::{Origin, remove_zone};
use crate::recv::Receiver;
use crate::send::Sender;
use crate::tunnel::Tunnel;
use crate::{Error, Violation};

/// Why a WebTransport session or a UDP tunnel did not open.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TunnelError {
    /// The URL cannot be used. The text completes "the URL ...".
    #[error("the URL {0}")]
    Url(&'static str),
    /// The request is invalid, or one of the ends has not enabled what it asks for.
    #[error("{}", .0.reason)]
    Unsendable(Violation),
    /// No connection could be made.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The server answered with another status than 2xx. Redirects are not followed.
    #[error("the server refused with status {}{}", .0.status(), proxy_status(.0))]
    Refused(Box<Response<()>>),
    /// No response came.
    #[error(transparent)]
    Http3(Error),
}

/// A proxy's reason (RFC 9209), for a message.
fn proxy_status(response: &Response<()>) -> String {
    response.headers().get("proxy-status").map(|it| format!(" and {it:?}")).unwrap_or_default()
}

impl From<Error> for TunnelError {
    fn from(error: Error) -> Self {
        match error {
            Error::Unsendable(violation) => Self::Unsendable(violation),
            other => Self::Http3(other),
        }
    }
}

impl Connector {
    /// A connection to the origin of `uri` that stays open while a tunnel is idle.
    pub(crate) async fn connect_for_tunnel(
        mut self,
        uri: &Uri,
    ) -> Result<ClientConnection, TunnelError> {
        let origin = Origin::of(uri).map_err(TunnelError::Url)?;
        self.prepare_for_long_requests();
        Ok(self.connect(&origin.host, origin.port).await?)
    }
}

impl ClientConnection {
    /// Sends `head` as a request for `protocol`. `check` may refuse a 2xx response.
    pub(crate) async fn open_tunnel<T>(
        &self,
        head: &mut request::Parts,
        protocol: ConnectProtocol,
        check: impl FnOnce(&request::Parts, &response::Parts) -> Result<T, Violation>,
    ) -> Result<(Tunnel, response::Parts, T), TunnelError> {
        head.method = Method::CONNECT;
        head.extensions.insert(protocol);
        remove_zone(&mut head.uri);
        // CONNECT is not safe, so it must not be early data. A failure shows in the next call.
        _ = self.quic().handshake().await;
        let stream = self.handle.send_request(head).await?;
        let mut receiver = Receiver::new(stream.clone());
        let mut sender = Sender::new(stream.clone(), Code::H3_REQUEST_CANCELLED);
        let pick = |part| if let Part::Response(head) = part { Some(head) } else { None };
        let response = poll_fn(|cx| receiver.poll_head(cx, pick)).await?;
        if !response.status.is_success() {
            return Err(TunnelError::Refused(Box::new(Response::from_parts(response, ()))));
        }
        let checked = check(head, &response).inspect_err(|error| receiver.abort(error.code));
        let checked = checked.map_err(Error::Protocol)?;
        let (id, now) = (stream.id, self.handle.now());
        let tunnel = Tunnel::new(stream, |it, quic| it.establish_tunnel(quic, now, id, &response))?;
        receiver.release();
        sender.release();
        Ok((tunnel, response, checked))
    }
}
