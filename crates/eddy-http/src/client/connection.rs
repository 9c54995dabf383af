//! The client's end of one HTTP/3 connection.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use eddy_h3::{Code, Config, MessageReader, Part, Role};
use eddy_quic::{Connection, Endpoint, RecvStream, SendStream};
use http::{Method, Request, Response};
use http_body::Body;
use tokio::sync::oneshot;

use super::multipath::PathReports;
use super::origin::remove_zone;
use super::upload::Upload;
use crate::error::wire;
use crate::send::{Sender, announce_length, unless_aborted};
use crate::session::Handle;
use crate::{BoxError, Error, RecvBody, driver};

/// An HTTP/3 connection to one server. It is also a tower service.
///
/// Clones share the connection, which closes when they and all bodies have been dropped.
#[derive(Clone, Debug)]
pub struct ClientConnection {
    handle: Handle,
    /// Set if the endpoint was made for this connection alone.
    pub(super) endpoint: Option<Endpoint>,
    pub(super) path_reports: Option<PathReports>,
}

impl ClientConnection {
    /// Starts HTTP/3 on a connection that has negotiated [`ALPN`](crate::ALPN).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new(quic: Connection, config: &Config) -> Self {
        Self {
            handle: driver::start(quic, Role::Client, config),
            endpoint: None,
            path_reports: None,
        }
    }

    /// The connection underneath, for its addresses, version and statistics.
    pub fn quic(&self) -> &Connection {
        &self.handle.session.quic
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
        self.handle.session.goaway().is_none() && self.quic().close_reason().is_none()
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
        Ok(self.exchange(request, || ()).await?.map(|(body, _)| body))
    }

    /// Calls `on_open` when the request has its stream, and also gives the upload's outcome.
    pub(super) async fn exchange<B>(
        &self,
        request: Request<B>,
        on_open: impl FnOnce(),
    ) -> Result<Response<(RecvBody, Upload)>, Error>
    where
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        remove_zone(&mut head.uri);
        if !(body.is_end_stream() && head.method.is_safe()) {
            announce_length(&mut head.headers, &body);
        }
        let (send, recv) = self.open(&head.method).await?;
        on_open();
        let id = send.id().into();
        let mut sender = Sender::new(self.handle.clone(), send, Code::H3_REQUEST_CANCELLED);
        let reader = MessageReader::response(id, head.method.clone());
        let mut response = RecvBody::new(self.handle.clone(), recv, reader);
        let exchange = async {
            let upload = match sender.fields(|writer, h3| writer.request(&head, h3)).await {
                Ok(()) => start_upload(sender, body, &mut response)?,
                // RFC 9114 §4.1: a server that stops reading may still answer.
                Err(Error::Aborted(_)) => {
                    drop(sender);
                    Upload::Empty
                }
                Err(error) => return Err(error),
            };
            let pick = |part| if let Part::Response(head) = part { Some(head) } else { None };
            Ok((poll_fn(|cx| response.poll_head(cx, pick)).await?, upload))
        };
        let (answer, upload) = match self.unless_excluded(id, exchange).await {
            Err(Error::Aborted(Code::H3_REQUEST_REJECTED)) => return Err(Error::Rejected),
            outcome => outcome?,
        };
        let (method, path, status) = (&head.method, head.uri.path(), answer.status.as_u16());
        tracing::debug!(%method, ?path, status, "got a response");
        Ok(Response::from_parts(answer, (response, upload)))
    }

    /// A stream for a request with this `method`, once that may be sent.
    async fn open(&self, method: &Method) -> Result<(SendStream, RecvStream), Error> {
        let lost = |reason| self.handle.session.lost(reason);
        // RFC 8470 §4: early data can be replayed.
        if !method.is_safe() {
            self.quic().handshake().await.map_err(lost)?;
        }
        // RFC 9114 §5.2: after any GOAWAY no request starts, and those from its ID on are void.
        self.unless_excluded(u64::MAX, async { self.quic().open_bi().await.map_err(lost) }).await
    }

    /// Waits for `work`, unless a GOAWAY excludes the request on stream `id`.
    async fn unless_excluded<T>(
        &self,
        id: u64,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.handle.session.excluded(id) => Err(Error::Rejected),
            result = work => result,
        }
    }
}

/// Ends a request that has no body, and sends any other's in the background.
fn start_upload<B>(mut sender: Sender, body: B, response: &mut RecvBody) -> Result<Upload, Error>
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    if body.is_end_stream() {
        return sender.finish().map(|()| Upload::Empty);
    }
    let task = upload(sender, body, response.watch_abort(), response.watch_upload());
    Ok(Upload::Http3(tokio::spawn(task)))
}

/// Ends when the server has acknowledged the whole body, or has declined the rest.
async fn upload(
    mut sender: Sender,
    body: impl Body<Error: Into<BoxError>>,
    aborted: Option<oneshot::Receiver<Code>>,
    failure: oneshot::Sender<Error>,
) -> Result<(), Error> {
    let delivery = async {
        sender.body(Bytes::new(), pin!(body)).await?;
        sender.unless_stopped(pending::<()>()).await
    };
    let outcome = unless_aborted(aborted, pin!(delivery)).await;
    match outcome {
        Err(code) => {
            sender.reset(code);
            Err(Error::Aborted(code))
        }
        // RFC 9114 §4.1. Some servers leave the code at zero.
        Ok(Err(Error::Aborted(Code::H3_NO_ERROR | Code(0)))) => Ok(()),
        Ok(Err(error @ (Error::Application(_) | Error::Unsendable(_)))) => {
            _ = failure.send(error.clone());
            Err(error)
        }
        // What the server or the network did need not spoil the response.
        Ok(result) => result,
    }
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
