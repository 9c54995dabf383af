//! Receives one request or response.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use eddy_h3::{Code, MessageReader, Part, Role};
use eddy_quic::{ReadError, RecvStream};
use http_body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;

use crate::error::{Error, wire};
use crate::session::Handle;

/// The body of a received request or response.
///
/// Its data are slices of the buffers that QUIC decrypted into, and the peer can send only as fast
/// as they are taken. It ends without an error only if the message is whole. Dropping it early
/// tells the peer to stop.
#[derive(Debug)]
pub struct RecvBody {
    stream: RecvStream,
    reader: MessageReader,
    input: Bytes,
    bytes_read: usize,
    outcome: Option<Result<(), Error>>,
    /// Makes the sending half of the stream reset itself.
    abort_sender: Option<oneshot::Sender<Code>>,
    abort_code: Option<Code>,
    /// Brings the failure of the request's body to whoever reads the response.
    upload_failure: Option<oneshot::Receiver<Error>>,
    handle: Handle,
}

impl RecvBody {
    pub(crate) fn new(handle: Handle, stream: RecvStream, reader: MessageReader) -> Self {
        Self {
            stream,
            reader,
            input: Bytes::new(),
            bytes_read: 0,
            outcome: None,
            abort_sender: None,
            abort_code: None,
            upload_failure: None,
            handle,
        }
    }

    /// Where the sending half learns that it must reset the stream, unless the message is whole.
    pub(crate) fn watch_abort(&mut self) -> Option<oneshot::Receiver<Code>> {
        let (sender, aborted) = (!self.is_end_stream()).then(oneshot::channel)?;
        self.abort_sender = Some(sender);
        self.report_abort();
        Some(aborted)
    }

    fn report_abort(&mut self) {
        if let Some(code) = self.abort_code.filter(|&code| code != Code::H3_NO_ERROR)
            && let Some(sender) = self.abort_sender.take()
        {
            _ = sender.send(code);
        }
    }

    pub(crate) fn watch_upload(&mut self) -> oneshot::Sender<Error> {
        let (sender, receiver) = oneshot::channel();
        self.upload_failure = Some(receiver);
        sender
    }

    /// Waits for the part that `pick` takes, and skips those before it.
    pub(crate) fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        pick: impl Fn(Part) -> Option<T>,
    ) -> Poll<Result<T, Error>> {
        loop {
            // A reader reports an error, not the end, until it has seen a head.
            if let Some(head) = ready!(self.poll_part(cx))?.and_then(&pick) {
                self.look_for_end();
                return Poll::Ready(Ok(head));
            }
        }
    }

    /// How much of the stream has been taken from QUIC.
    pub(crate) fn bytes_read(&self) -> usize {
        self.bytes_read
    }

    /// Notices an end that has already arrived, so that an unread empty body cancels nothing.
    fn look_for_end(&mut self) {
        if self.outcome.is_none()
            && self.input.is_empty()
            && !self.reader.is_blocked()
            && let Poll::Ready(Err(error)) =
                self.poll_input(&mut Context::from_waker(Waker::noop()))
        {
            self.fail(error);
        }
    }

    /// Like dropping it, but discards what arrives for a while before it stops the peer.
    pub(crate) fn linger(mut self, limit: Duration) {
        self.look_for_end();
        if self.outcome.is_none() {
            tokio::spawn(async move {
                let discard =
                    async { while let Ok(Some(_)) = self.stream.read_chunk(usize::MAX).await {} };
                _ = tokio::time::timeout(limit, discard).await;
                self.abort(Code::H3_NO_ERROR);
            });
        }
    }

    fn poll_part(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Part>, Error>> {
        loop {
            if let Some(outcome) = &self.outcome {
                return Poll::Ready(outcome.clone().map(|()| None));
            }
            match ready!(self.poll_step(cx)) {
                Ok(None) => {}
                Ok(part) => return Poll::Ready(Ok(part)),
                Err(error) => self.fail(error),
            }
        }
    }

    /// Takes a part from the input, or else fetches more input.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Part>, Error>> {
        if let Some(failure) = &mut self.upload_failure
            && let Poll::Ready(result) = Pin::new(failure).poll(cx)
        {
            self.upload_failure = None;
            result.map_or(Ok(()), Err)?;
        }
        if self.input.is_empty() && !self.reader.is_blocked() {
            ready!(self.poll_input(cx))?;
        }
        self.handle.session.update(|state| {
            let part = self.reader.read(&mut self.input, &mut state.h3).map_err(Error::Protocol)?;
            if !self.reader.is_blocked() {
                return Poll::Ready(Ok(part));
            }
            if let Some(error) = &state.ended {
                return Poll::Ready(Err(error.clone()));
            }
            state.blocked.insert(self.stream.id().into(), cx.waker().clone());
            Poll::Pending
        })
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        match ready!(self.stream.poll_read_chunk(cx, usize::MAX)) {
            Ok(Some(chunk)) => {
                self.bytes_read = self.bytes_read.saturating_add(chunk.len());
                self.input = chunk;
            }
            Ok(None) => {
                self.reader.finish().map_err(Error::Protocol)?;
                self.outcome = Some(Ok(()));
            }
            Err(ReadError::Reset(code)) => Err(Error::aborted(code))?,
            Err(ReadError::ConnectionLost(reason)) => Err(self.handle.session.lost(reason))?,
            Err(other) => Err(Error::application(other))?,
        }
        Poll::Ready(Ok(()))
    }

    fn fail(&mut self, error: Error) {
        match error {
            Error::Protocol(error) if error.closes_connection => self.handle.session.fail(error),
            Error::Protocol(error) => self.abort(error.code),
            _ => self.abort(Code::H3_REQUEST_CANCELLED),
        }
        self.outcome = Some(Err(error));
    }

    /// Stops reading, and has the sending half reset unless `code` says that all is well.
    pub(crate) fn abort(&mut self, code: Code) {
        self.stream.stop(wire(code));
        self.input = Bytes::new();
        self.outcome = Some(Err(Error::Aborted(code)));
        self.abort_code.get_or_insert(code);
        self.report_abort();
        let abandoned = self.handle.session.update(|state| {
            state.blocked.remove(&self.stream.id().into());
            self.reader.abandon(&mut state.h3)
        });
        if let Err(error) = abandoned {
            self.handle.session.fail(error);
        }
    }
}

impl Body for RecvBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Poll::Ready(match ready!(self.poll_part(cx))? {
            Some(Part::Data(data)) => Some(Ok(Frame::data(data))),
            Some(Part::Trailers(trailers)) => {
                // Consumers take trailers for the end, and may not ask again.
                self.look_for_end();
                Some(Ok(Frame::trailers(trailers)))
            }
            // No head follows the final one.
            _ => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.outcome, Some(Ok(())))
    }

    fn size_hint(&self) -> SizeHint {
        let remaining =
            if self.is_end_stream() { Some(0) } else { self.reader.remaining_content() };
        remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for RecvBody {
    fn drop(&mut self) {
        self.look_for_end();
        if self.outcome.is_none() {
            // RFC 9114 §4.1: a server may answer without reading the whole request.
            self.abort(match self.handle.session.role {
                Role::Server => Code::H3_NO_ERROR,
                Role::Client => Code::H3_REQUEST_CANCELLED,
            });
        }
    }
}
