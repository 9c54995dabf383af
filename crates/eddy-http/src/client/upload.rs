//! Follows a request's body to its end, which may come after the response's.
//!
//! hyper and h2 report nothing about a body once the response has begun. So the body and each of
//! its chunks share a [`Tracker`], which gives its verdict when the last of them has been dropped.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::{Version, request};
use http_body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::error::ClientError;
use super::request_body::RequestBody;
use super::response_timeout::UploadClock;
use super::socket::Socket;
use crate::send::announced_length;
use crate::{BoxError, Error};

/// The outcome of sending a request's body.
#[derive(Debug)]
pub(super) enum Upload {
    Empty,
    Http3(JoinHandle<Result<(), Error>>),
    /// Gets the number of the socket's writes that hold the body.
    Tcp(oneshot::Receiver<Result<u64, ClientError>>, Socket),
}

impl Upload {
    pub(super) async fn finished(self) -> Result<(), ClientError> {
        match self {
            Self::Empty => Ok(()),
            Self::Http3(outcome) => Ok(outcome.await.or(Err(ClientError::UploadCutOff))??),
            Self::Tcp(outcome, socket) => {
                let writes = outcome.await.or(Err(ClientError::UploadCutOff))??;
                socket.linger();
                socket.flushed(writes).await.then_some(()).ok_or(ClientError::UploadCutOff)
            }
        }
    }
}

struct Tracker {
    socket: Socket,
    version: Version,
    clock: Option<UploadClock>,
    failure: OnceLock<ClientError>,
    verdict: Option<oneshot::Sender<Result<u64, ClientError>>>,
}

impl Tracker {
    /// Something unsent has been dropped. On an HTTP/2 connection that lives on, the server has
    /// declined the rest, as it may (RFC 9113 §8.1).
    fn note_unsent(&self) {
        if self.version != Version::HTTP_2 || self.socket.has_ended() {
            _ = self.failure.set(ClientError::UploadCutOff);
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if let Some(verdict) = self.verdict.take() {
            _ = verdict.send(self.failure.take().map_or(Ok(self.socket.writes()), Err));
        }
    }
}

/// A request's body, as it is sent over TCP.
pub(super) struct TrackedBody {
    body: RequestBody,
    /// What is left of the `content-length`, after which hyper asks no further.
    remaining: Option<u64>,
    has_ended: bool,
    tracker: Arc<Tracker>,
}

impl TrackedBody {
    pub(super) fn new(head: &request::Parts, body: RequestBody, socket: &Socket) -> (Self, Upload) {
        let (verdict, outcome) = oneshot::channel();
        let has_ended = body.is_end_stream();
        let upload = if has_ended { Upload::Empty } else { Upload::Tcp(outcome, socket.clone()) };
        let remaining = announced_length(&head.headers).or(body.size_hint().exact());
        let tracker = Arc::new(Tracker {
            socket: socket.clone(),
            version: head.version,
            clock: body.clock.clone(),
            failure: OnceLock::new(),
            verdict: Some(verdict),
        });
        (Self { body, remaining, has_ended, tracker }, upload)
    }
}

impl Body for TrackedBody {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        let this = self.get_mut();
        Poll::Ready(match ready!(Pin::new(&mut this.body).poll_frame(cx)) {
            Some(Ok(frame)) => {
                this.has_ended = frame.is_trailers() || this.body.is_end_stream();
                Some(Ok(frame.map_data(|data| {
                    this.remaining = this.remaining.map(|n| n.saturating_sub(data.len() as u64));
                    Chunk { data, tracker: this.tracker.clone() }
                })))
            }
            Some(Err(error)) => {
                let error: Arc<dyn std::error::Error + Send + Sync> = error.into();
                _ = this.tracker.failure.set(ClientError::Body(error.clone()));
                Some(Err(Box::new(error) as BoxError))
            }
            None => {
                this.has_ended = this.remaining.is_none();
                None
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for TrackedBody {
    fn drop(&mut self) {
        if !self.has_ended && self.remaining != Some(0) {
            self.tracker.note_unsent();
        }
    }
}

pub(super) struct Chunk {
    data: Bytes,
    tracker: Arc<Tracker>,
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk").field("len", &self.data.len()).finish_non_exhaustive()
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
        self.tracker.clock.iter().for_each(UploadClock::tick);
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if !self.data.is_empty() {
            self.tracker.note_unsent();
        }
    }
}
