//! The client's end of one HTTP/3 connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use eddy_h3::{Code, Config, Part};
use eddy_quic::{Connection, Endpoint};
use http::{Request, Response};
use http_body::Body;

use super::multipath::PathReports;
use super::origin::remove_zone;
use super::upload::Upload;
use crate::error::wire;
use crate::recv::Receiver;
use crate::send::{Sender, announce_length};
use crate::session::Handle;
use crate::{BoxError, Error, RecvBody};

/// An HTTP/3 connection to one server. It is also a tower service.
///
/// Clones share the connection, which closes when they and all bodies have been dropped.
#[derive(Clone, Debug)]
pub struct ClientConnection {
    pub(crate) handle: Handle,
    /// Set if the endpoint was made for this connection alone.
    pub(super) endpoint: Option<Endpoint>,
    pub(super) path_reports: Option<PathReports>,
}

impl ClientConnection {
    /// Starts HTTP/3 on a connection that has negotiated [`ALPN`](crate::ALPN).
    pub fn new(quic: Connection, config: &Config) -> Self {
        Self { handle: Handle::new(quic, config), endpoint: None, path_reports: None }
    }

    /// The connection underneath, for its addresses, version and statistics.
    pub fn quic(&self) -> &Connection {
        self.handle.quic()
    }

    /// The endpoint, if a [`Connector`](crate::Connector) made it. More paths need sockets on it.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref()
    }

    /// Tells of links that fail and return, if [`Connector::paths`](crate::Connector::paths) asks
    /// for more than one.
    pub fn path_reports(&self) -> Option<PathReports> {
        self.path_reports.clone()
    }

    /// Whether new requests can start: the connection is alive and the server has sent no GOAWAY.
    pub fn is_open(&self) -> bool {
        self.handle.with(|http3, _| http3.session.goaway().is_none())
            && self.quic().close_reason().is_none()
    }

    /// Ends the connection at once, with any requests in flight. If a [`Connector`](crate::Connector)
    /// made it, this waits until the server has been told, so the program can exit.
    pub async fn close(&self) {
        self.quic().close(wire(Code::H3_NO_ERROR), b"");
        if let Some(endpoint) = &self.endpoint {
            endpoint.wait_idle().await;
        }
    }

    /// Sends a request, and waits for the head of the final response.
    ///
    /// The request's body is sent in the background, also after the response has begun. Dropping
    /// this future, or the response's body before its end, cancels the request.
    ///
    /// On a connection with early data, only a request with a safe method goes out before the
    /// handshake is complete. If it gets status 425, send it again after the handshake.
    ///
    /// # Errors
    ///
    /// If no response comes. After [`Error::Rejected`] it is safe to try on a new connection.
    pub async fn send<B>(&self, request: Request<B>) -> Result<Response<RecvBody>, Error>
    where
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        Ok(self.exchange(request, || ()).await?.map(|(body, _)| RecvBody::new(body)))
    }

    /// Calls `on_open` when the request has its stream, and also gives the upload's outcome.
    pub(super) async fn exchange<B>(
        &self,
        request: Request<B>,
        on_open: impl FnOnce(),
    ) -> Result<Response<(Receiver, Upload)>, Error>
    where
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        remove_zone(&mut head.uri);
        if !(body.is_end_stream() && head.method.is_safe()) {
            announce_length(&mut head.headers, &body);
        }
        // RFC 8470 §4: early data can be replayed. A failed handshake shows in the next call.
        if !head.method.is_safe() {
            _ = self.quic().handshake().await;
        }
        let stream = self.handle.send_request(&head).await?;
        on_open();
        let mut response = Receiver::new(stream.clone());
        let mut sender = Sender::new(stream, Code::H3_REQUEST_CANCELLED);
        let upload = match body.is_end_stream() {
            true => sender.finish().map(|()| Upload::Empty)?,
            false => Upload::Http3(tokio::spawn(upload(sender, body))),
        };
        let pick = |part| if let Part::Response(head) = part { Some(head) } else { None };
        let answer = poll_fn(|cx| response.poll_head(cx, pick)).await?;
        let (method, path, status) = (&head.method, head.uri.path(), answer.status.as_u16());
        tracing::debug!(%method, ?path, status, "got a response");
        Ok(Response::from_parts(answer, (response, upload)))
    }
}

/// Ends when the server has acknowledged the whole body, or has declined the rest.
async fn upload(mut sender: Sender, body: impl Body<Error: Into<BoxError>>) -> Result<(), Error> {
    let end = match sender.message(None, pin!(body), true).await {
        Ok(()) => poll_fn(|cx| sender.poll_stopped(cx)).await,
        Err(error) => error,
    };
    match end {
        // RFC 9114 §4.1. Some servers leave the code at zero.
        Error::Aborted(Code::H3_NO_ERROR | Code(0)) => return Ok(()),
        Error::Application(_) | Error::Unsendable(_) => sender.fail_response(end.clone()),
        // What the server or the network did need not spoil the response.
        _ => {}
    }
    Err(end)
}

impl<B> tower_service::Service<Request<B>> for ClientConnection
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<RecvBody>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let this = self.clone();
        Box::pin(async move { this.send(request).await })
    }
}
