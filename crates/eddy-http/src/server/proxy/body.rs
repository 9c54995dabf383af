//! A response's body on its way from the application.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};
use hyper::body::Incoming;

use crate::BoxError;

/// The body of a response from a [`Proxy`](crate::Proxy): the application's, or an error page.
///
/// It fails if the application's connection ends before the body does.
#[derive(Debug)]
pub struct ProxyBody(Either<Incoming, Full<Bytes>>);

impl ProxyBody {
    pub(super) fn relayed(body: Incoming) -> Self {
        Self(Either::Left(body))
    }

    pub(super) fn text(text: String) -> Self {
        Self(Either::Right(text.into()))
    }
}

impl Body for ProxyBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
