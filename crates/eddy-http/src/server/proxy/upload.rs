//! A request's body on its way to the application.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::fields;
use super::read_ahead::ReadAhead;
use super::spool::Spool;
use crate::budget::{Account, Reservation, Resource};
use crate::server::request_body::{RequestBody, RequestBodyError};
use crate::{BoxError, owner};

/// How long an upload waits for the application's `100 Continue`, which many never send. curl
/// waits a second for ours.
const CONTINUE_TIMEOUT: Duration = Duration::from_millis(750);
/// After this much, the next piece waits until hyper has written the last. It would queue 400 KB.
pub(super) const BATCH: usize = 64 << 10;
/// What a batch can keep alive, with the block of QUIC's that its last piece lies in.
pub(super) const MAX_QUEUED: usize = BATCH + (256 << 10);

#[derive(Debug)]
pub(super) enum Content {
    Empty,
    Streamed {
        first: Option<Bytes>,
        rest: RequestBody,
    },
    /// For an application on HTTP/2.
    WithTrailers(RequestBody),
    ReadAhead(ReadAhead),
    Spooled(Spool),
}

impl Content {
    /// On HTTP/2 and HTTP/3 a request without a body may end a moment after its head. Many
    /// applications cannot read chunks, so this looks whether there are any.
    pub(super) async fn unless_empty(mut rest: RequestBody) -> Result<Self, RequestBodyError> {
        let first = rest.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
        Ok(if first.is_some() { Self::Streamed { first, rest } } else { Self::Empty })
    }

    /// What is left to send, if that is known.
    pub(super) fn length(&self) -> Option<u64> {
        match self {
            Self::Empty => Some(0),
            Self::Streamed { first: Some(_), .. } => None,
            Self::Streamed { rest, .. } | Self::WithTrailers(rest) => rest.size_hint().exact(),
            Self::ReadAhead(body) => Some(body.remaining()),
            Self::Spooled(spool) => Some(spool.remaining()),
        }
    }
}

/// Whether the application wants the body (RFC 9110 §10.1.1).
type Permission = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(super) struct Upload {
    content: Content,
    /// Set while the body is held back, so that the client is not asked for it either.
    permission: Option<Permission>,
    sent: usize,
    /// What has been handed to hyper since it last had to finish writing.
    batch: usize,
    /// Completes when hyper has written the batch.
    written: Option<oneshot::Receiver<()>>,
    queued: Reservation,
    _alive: oneshot::Sender<()>,
}

impl Upload {
    /// Also returns a receiver that completes when hyper is done with the body.
    pub(super) fn new(content: Content, account: &Arc<Account>) -> (Self, oneshot::Receiver<()>) {
        let ((_alive, dropped), queued) =
            (oneshot::channel(), account.reserve(Resource::Buffers, 0));
        (
            Self { content, permission: None, sent: 0, batch: 0, written: None, queued, _alive },
            dropped,
        )
    }

    fn add_to_batch(&mut self, data: Bytes) -> Bytes {
        self.batch += data.len();
        if self.batch < BATCH {
            return data;
        }
        let (guard, written) = oneshot::channel::<()>();
        self.written = Some(written);
        owner::with_guard(data, guard)
    }

    /// Holds the body back until the result is sent `true`, or nothing in time.
    pub(super) fn await_permission(&mut self) -> mpsc::Sender<bool> {
        let (sender, mut verdict) = mpsc::channel(1);
        self.permission = Some(Box::pin(async move {
            if let Ok(Some(false)) = timeout(CONTINUE_TIMEOUT, verdict.recv()).await {
                std::future::pending().await
            }
        }));
        sender
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if let Some(permission) = &mut this.permission {
            ready!(permission.as_mut().poll(cx));
            this.permission = None;
        }
        if let Some(written) = &mut this.written {
            _ = ready!(Pin::new(written).poll(cx));
            (this.batch, this.written) = (0, None);
        }
        let data = match &mut this.content {
            Content::Spooled(spool) if spool.remaining() > 0 => Some(ready!(spool.poll_piece(cx))?),
            Content::Empty | Content::Spooled(_) => None,
            Content::Streamed { first: first @ Some(_), .. } => first.take(),
            // Trailers stay behind: an application might take them for header fields.
            Content::Streamed { rest, .. } => {
                ready!(Pin::new(rest).poll_frame(cx)?).and_then(|it| it.into_data().ok())
            }
            Content::WithTrailers(body) => {
                match ready!(Pin::new(body).poll_frame(cx)?).map(Frame::into_data).transpose() {
                    Ok(data) => data,
                    Err(mut trailers) => {
                        trailers.trailers_mut().into_iter().for_each(fields::clean_trailers);
                        return Poll::Ready(Some(Ok(trailers)));
                    }
                }
            }
            Content::ReadAhead(body) => ready!(body.poll_piece(cx)?),
        };
        if !matches!(this.content, Content::Spooled(_)) {
            this.sent = MAX_QUEUED.min(this.sent + data.as_ref().map_or(0, Bytes::len));
            this.queued.set(this.sent);
        }
        Poll::Ready(data.map(|data| Ok(Frame::data(this.add_to_batch(data)))))
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::WithTrailers(body) => body.is_end_stream(),
            content => content.length() == Some(0),
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.content.length().map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl std::fmt::Debug for Upload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.content.fmt(f)
    }
}
