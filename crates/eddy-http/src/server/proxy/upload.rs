//! A request's body on its way to the application.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::oneshot;

use crate::server::request_body::{RequestBody, RequestBodyError};

#[derive(Debug)]
pub(super) struct Upload {
    first: Option<Frame<Bytes>>,
    /// `None` if the body is empty.
    rest: Option<RequestBody>,
    _alive: oneshot::Sender<()>,
}

impl Upload {
    /// Also returns a future that completes when hyper is done with the body.
    ///
    /// On HTTP/2 and HTTP/3 a request without a body may end a moment after its head. Many
    /// applications cannot read chunks, so this looks whether there are any.
    pub(super) async fn new(
        mut body: RequestBody,
    ) -> Result<(Self, impl Future<Output = ()>), RequestBodyError> {
        let (first, rest) = match body.size_hint().exact() {
            Some(length) => (None, (length > 0).then_some(body)),
            None => body.frame().await.transpose()?.map(|first| (first, body)).unzip(),
        };
        let (_alive, dropped) = oneshot::channel();
        Ok((Self { first, rest, _alive }, async { _ = dropped.await }))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = RequestBodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, RequestBodyError>>> {
        let frame = match (self.first.take(), &mut self.rest) {
            (None, Some(rest)) => ready!(Pin::new(rest).poll_frame(cx)?),
            (first, _) => first,
        };
        // Trailers stay behind: an application might take them for header fields.
        Poll::Ready(frame.filter(Frame::is_data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.first, &self.rest) {
            (Some(_), _) => SizeHint::default(),
            (None, Some(rest)) => rest.size_hint(),
            (None, None) => SizeHint::with_exact(0),
        }
    }
}
