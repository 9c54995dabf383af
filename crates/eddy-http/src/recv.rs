//! Receives one request or response.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use eddy_h3::{Code, Part};
use eddy_quic::Side;
use http_body::{Body, Frame, SizeHint};

use crate::contiguous::{Polled, ReadAhead};
use crate::error::Error;
use crate::session::RequestStream;

/// The body of a received request or response.
///
/// Its data are slices of the buffers that QUIC decrypted into, and the peer can send only as fast
/// as they are taken. It ends without an error only if the message is whole. Dropping it early
/// tells the peer to stop.
#[derive(Debug)]
pub struct RecvBody {
    source: Receiver,
    ahead: ReadAhead,
}

impl RecvBody {
    pub(crate) fn new(source: Receiver) -> Self {
        Self { source, ahead: ReadAhead::default() }
    }

    /// Takes the next `len` bytes of content in one piece. Cancel-safe.
    ///
    /// Over HTTP/3 those that arrive after the call are decrypted where they lie, if they are in
    /// one DATA frame. Eddy sends all content of a known length as one. Others are copied. This
    /// may allocate `len` bytes at once, so check a length that came from the peer.
    ///
    /// # Errors
    ///
    /// [`Error::FinishedEarly`] if the body ends first, beside those of any read.
    pub async fn read_contiguous(&mut self, len: usize) -> Result<Bytes, Error> {
        let read = self.ahead.read(len, |cx, len| self.source.poll_frame(cx, len));
        read.await?.map_err(Error::FinishedEarly)
    }
}

impl Body for RecvBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<Error> {
        match self.ahead.take() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => self.source.poll_frame(cx, 0),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.ahead.size_hint(self.source.size_hint())
    }
}

/// The receiving half of a request stream.
#[derive(Debug)]
pub(crate) struct Receiver {
    stream: Arc<RequestStream>,
    outcome: Option<Result<(), Error>>,
    /// How much content is still to come, if that is known.
    remaining: Option<u64>,
    /// How much of a piece that is being gathered had arrived at the last poll, and whether that
    /// was more than before.
    gathered: u64,
    has_progressed: bool,
}

impl Receiver {
    pub(crate) fn new(stream: Arc<RequestStream>) -> Self {
        Self { stream, outcome: None, remaining: None, gathered: 0, has_progressed: false }
    }

    /// Waits for the part that `pick` takes, and skips those before it.
    pub(crate) fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        pick: impl Fn(Part) -> Option<T>,
    ) -> Poll<Result<T, Error>> {
        loop {
            // A read gives an error, not the end, until it has given a head.
            if let Some(head) = ready!(self.poll_part(cx, 0))?.and_then(&pick) {
                return Poll::Ready(Ok(head));
            }
        }
    }

    /// The next frame of the body. Content comes in a piece of `gathered` bytes where it can.
    pub(crate) fn poll_frame(&mut self, cx: &mut Context<'_>, gathered: usize) -> Polled<Error> {
        Poll::Ready(match ready!(self.poll_part(cx, gathered))? {
            Some(Part::Data(data)) => Some(Ok(Frame::data(data))),
            Some(Part::Trailers(trailers)) => Some(Ok(Frame::trailers(trailers))),
            // No head follows the final one.
            _ => None,
        })
    }

    fn poll_part(
        &mut self,
        cx: &mut Context<'_>,
        gathered: usize,
    ) -> Poll<Result<Option<Part>, Error>> {
        if let Some(outcome) = &self.outcome {
            return Poll::Ready(outcome.clone().map(|()| None));
        }
        let (id, now) = (self.stream.id, self.stream.handle.now());
        let part = ready!(self.stream.with(|session, quic, waiters| {
            if let Some(error) = waiters.upload_failure.take() {
                session.abort(quic, now, id, Code::H3_REQUEST_CANCELLED);
                return Poll::Ready(Err(*error));
            }
            let part = Error::unless_blocked(session.read_gathered(quic, now, id, gathered));
            self.remaining = session.remaining_content(id);
            if part.is_pending() {
                waiters.reader = Some(cx.waker().clone());
                let arrived = if gathered > 0 { quic.recv_stream(id).available() } else { 0 };
                self.has_progressed = arrived > std::mem::replace(&mut self.gathered, arrived);
            } else if matches!(part, Poll::Ready(Ok(Some(_)))) && session.is_at_end(quic, id) {
                // Consumers take trailers or the last byte for the end, and may not ask again.
                self.outcome =
                    Some(session.read(quic, now, id).map(drop).map_err(Error::of_session));
            }
            part
        }));
        if !matches!(part, Ok(Some(_))) {
            self.outcome = Some(part.as_ref().map(drop).map_err(Error::clone));
        }
        Poll::Ready(part)
    }

    /// Whether bytes arrived before the last poll, although it gave none.
    pub(crate) fn has_progressed(&self) -> bool {
        self.has_progressed
    }

    /// How much of an incomplete head is held.
    pub(crate) fn buffered(&self) -> usize {
        self.stream.with(|session, _, _| session.buffered(self.stream.id))
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        matches!(self.outcome, Some(Ok(())))
    }

    pub(crate) fn size_hint(&self) -> SizeHint {
        let remaining = if self.is_end_stream() { Some(0) } else { self.remaining };
        remaining.map(SizeHint::with_exact).unwrap_or_default()
    }

    /// Ends both directions of the request.
    pub(crate) fn abort(&mut self, code: Code) {
        let RequestStream { handle, id } = &*self.stream;
        self.stream.with(|session, quic, _| session.abort(quic, handle.now(), *id, code));
        self.outcome = Some(Err(Error::Aborted(code)));
    }

    /// Leaves the stream to its tunnel.
    pub(crate) fn release(mut self) {
        self.outcome = Some(Ok(()));
    }

    /// Like dropping it, but discards what arrives for a while before it stops the peer.
    pub(crate) fn linger(self, limit: Duration) {
        let discard = |this: &Self, cx: Option<&Context<'_>>| {
            this.stream.with(|session, quic, waiters| {
                waiters.reader = cx.map(|cx| cx.waker().clone());
                if session.discard(quic, this.stream.id) { Poll::Ready(()) } else { Poll::Pending }
            })
        };
        if self.outcome.is_none() && discard(&self, None).is_pending() {
            tokio::spawn(tokio::time::timeout(limit, poll_fn(move |cx| discard(&self, Some(cx)))));
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.outcome.is_some() {
            return;
        }
        let (id, now) = (self.stream.id, self.stream.handle.now());
        self.stream.with(|session, quic, _| match quic.side() {
            // RFC 9114 §4.1: a server may answer without reading the whole request.
            Side::Server => session.stop(quic, now, id, Code::H3_NO_ERROR),
            // A response of which only the end is unread cancels nothing.
            Side::Client if session.is_at_end(quic, id) => _ = session.read(quic, now, id),
            Side::Client => session.abort(quic, now, id, Code::H3_REQUEST_CANCELLED),
        });
    }
}
