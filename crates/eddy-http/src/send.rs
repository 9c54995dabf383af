//! Sends one request or response.

use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use eddy_h3::{Code, MessageWriter};
use eddy_quic::{SendStream, WriteError};
use http::{HeaderMap, header};
use http_body::{Body, Frame};
use tokio::sync::oneshot;

use crate::error::{BoxError, Error, wire};
use crate::session::Handle;

type Encoded = Result<Bytes, eddy_h3::Error>;

/// The sending half of a request stream. Unless the whole message is sent, the stream is reset.
#[derive(Debug)]
pub(crate) struct Sender {
    stream: SendStream,
    writer: MessageWriter,
    /// The code for the reset on drop; `None` once the stream is finished.
    reset_code: Option<Code>,
    handle: Handle,
}

impl Sender {
    pub(crate) fn new(handle: Handle, stream: SendStream, reset_code: Code) -> Self {
        let writer = MessageWriter::new(stream.id().into());
        Self { stream, writer, reset_code: Some(reset_code), handle }
    }

    /// Sends the HEADERS frame that `encode` makes.
    pub(crate) async fn fields(
        &mut self,
        encode: impl FnOnce(&mut MessageWriter, &mut eddy_h3::Connection) -> Encoded,
    ) -> Result<(), Error> {
        let frame = self.encode(encode).await?;
        self.write(&mut [frame]).await
    }

    /// Gives the HEADERS frame that `encode` makes, once that may be written.
    pub(crate) async fn encode(
        &mut self,
        encode: impl FnOnce(&mut MessageWriter, &mut eddy_h3::Connection) -> Encoded,
    ) -> Result<Bytes, Error> {
        let session = &self.handle.session;
        let (frame, instructions) = session.update(|state| {
            (encode(&mut self.writer, &mut state.h3), state.unwritten_instructions())
        });
        // RFC 9204 §2.1.3: the peer may not read this stream until it has the table entries, so
        // they must get their flow-control credit first.
        if let Some(batch) = instructions {
            session.instructions_written(batch).await;
        }
        frame.map_err(Error::Unsendable)
    }

    /// Sends what is left of the `head`, the content and trailers, and ends the stream. A message
    /// that is ready in one piece takes one write.
    pub(crate) async fn body(
        &mut self,
        mut head: Bytes,
        mut body: Pin<&mut impl Body<Error: Into<BoxError>>>,
    ) -> Result<(), Error> {
        while self.writer.allows_content() && !body.is_end_stream() {
            let next = poll_fn(|cx| self.poll_frame(cx, &mut head, body.as_mut())).await?;
            let Some(frame) = next else { break };
            let [first, second] = match frame.into_data().map_err(Frame::into_trailers) {
                Ok(data) if !data.is_empty() => {
                    self.writer.data(data).map_err(Error::Unsendable)?
                }
                Err(Ok(trailers)) => {
                    [self.encode(|writer, h3| writer.trailers(&trailers, h3)).await?, Bytes::new()]
                }
                _ => Default::default(),
            };
            let mut chunks = [take(&mut head), first, second];
            if body.is_end_stream() {
                return self.finish_with(&mut chunks).await;
            }
            self.write(&mut chunks).await?;
            // A body that is always ready must not starve the other tasks.
            tokio::task::consume_budget().await;
        }
        if head.is_empty() { self.finish() } else { self.finish_with(&mut [head]).await }
    }

    /// The body's next frame. The `head` does not wait for one that is late.
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        head: &mut Bytes,
        body: Pin<&mut impl Body<Error: Into<BoxError>>>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        if let Poll::Ready(frame) = body.poll_frame(cx).map_err(Error::application)? {
            // This takes a `Bytes` as it is.
            let frame =
                frame.map(|it| it.map_data(|mut data| data.copy_to_bytes(data.remaining())));
            return Poll::Ready(Ok(frame));
        }
        while !head.is_empty() {
            ready!(self.stream.poll_write_chunks(cx, std::slice::from_mut(head)))
                .map_err(|error| self.explain(error))?;
        }
        self.poll_stopped(cx).map(Err)
    }

    async fn finish_with(&mut self, chunks: &mut [Bytes]) -> Result<(), Error> {
        self.writer.finish().map_err(Error::Unsendable)?;
        self.stream.finish_with(chunks).await.map_err(|error| self.explain(error))?;
        self.reset_code = None;
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.writer.finish().map_err(Error::Unsendable)?;
        // If this fails the stream is already gone, and the peer knows it.
        _ = self.stream.finish();
        self.reset_code = None;
        Ok(())
    }

    /// Waits for `work`, but drops it when the peer no longer wants the message.
    pub(crate) fn unless_stopped<T>(
        &mut self,
        mut work: impl Future<Output = T> + Unpin,
    ) -> impl Future<Output = Result<T, Error>> {
        poll_fn(move |cx| match Pin::new(&mut work).poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => self.poll_stopped(cx).map(Err),
        })
    }

    fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        self.stream.poll_stopped(cx).map(|stopped| match stopped {
            Ok(code) => Error::aborted(code.unwrap_or(wire(Code::H3_NO_ERROR))),
            Err(reason) => self.handle.session.lost(reason),
        })
    }

    pub(crate) fn reset(mut self, code: Code) {
        self.reset_code = self.reset_code.and(Some(code));
    }

    async fn write(&mut self, chunks: &mut [Bytes]) -> Result<(), Error> {
        self.stream.write_all_chunks(chunks).await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: WriteError) -> Error {
        match error {
            WriteError::Stopped(code) => Error::aborted(code),
            WriteError::ConnectionLost(reason) => self.handle.session.lost(reason),
            other => Error::application(other),
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if let Some(code) = self.reset_code {
            self.stream.reset(wire(code));
        }
    }
}

/// Waits for `work`, unless the receiving half of the stream asks for a reset with some code.
pub(crate) async fn unless_aborted(
    aborted: Option<oneshot::Receiver<Code>>,
    work: Pin<&mut impl Future<Output = Result<(), Error>>>,
) -> Result<Result<(), Error>, Code> {
    let Some(mut aborted) = aborted else { return Ok(work.await) };
    let result = tokio::select! {
        biased;
        Ok(code) = &mut aborted => return Err(code),
        result = work => result,
    };
    // The work may have failed because of what the receiving half found.
    match aborted.try_recv() {
        Ok(code) if result.is_err() => Err(code),
        _ => Ok(result),
    }
}

/// Adds `content-length` if the body knows it.
pub(crate) fn announce_length(headers: &mut HeaderMap, body: &impl Body) {
    if let Some(length) = body.size_hint().exact() {
        headers.entry(header::CONTENT_LENGTH).or_insert_with(|| length.into());
    }
}

/// The number in `content-length`.
pub(crate) fn announced_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
