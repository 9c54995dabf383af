//! Sends one request or response.

use std::future::poll_fn;
use std::pin::pin;

use bytes::{Buf, Bytes};
use eddy_h3::{Code, MessageWriter};
use eddy_quic::{SendStream, WriteError};
use http::{HeaderMap, header};
use http_body::Body;
use tokio::sync::oneshot;

use crate::error::{BoxError, Error, wire};
use crate::session::Handle;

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
        encode: impl FnOnce(
            &mut MessageWriter,
            &mut eddy_h3::Connection,
        ) -> Result<Bytes, eddy_h3::Error>,
    ) -> Result<(), Error> {
        let session = &self.handle.session;
        let (frame, instructions) = session.update(|state| {
            (encode(&mut self.writer, &mut state.h3), state.unwritten_instructions())
        });
        // RFC 9204 §2.1.3: the peer may not read this stream until it has the table entries, so
        // they must get their flow-control credit first.
        if let Some(batch) = instructions {
            session.instructions_written(batch).await;
        }
        self.write(&mut [frame.map_err(Error::Unsendable)?]).await
    }

    /// Sends the content and trailers, and ends the stream.
    pub(crate) async fn body(
        &mut self,
        body: impl Body<Error: Into<BoxError>>,
    ) -> Result<(), Error> {
        let mut body = pin!(body);
        while self.writer.allows_content() && !body.is_end_stream() {
            let next = poll_fn(|cx| body.as_mut().poll_frame(cx).map_err(Error::application));
            let Some(frame) = self.unless_stopped(next).await? else { break };
            // This takes a `Bytes` as it is.
            let frame = frame?.map_data(|mut data| data.copy_to_bytes(data.remaining()));
            match frame.into_data().map_err(|frame| frame.into_trailers()) {
                Ok(data) if !data.is_empty() => {
                    let mut frame = self.writer.data(data).map_err(Error::Unsendable)?;
                    self.write(&mut frame).await?;
                }
                Err(Ok(trailers)) => {
                    self.fields(|writer, h3| writer.trailers(&trailers, h3)).await?
                }
                _ => {}
            }
            // A body that is always ready must not starve the other tasks.
            tokio::task::consume_budget().await;
        }
        self.finish()
    }

    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.writer.finish().map_err(Error::Unsendable)?;
        // If this fails the stream is already gone, and the peer knows it.
        _ = self.stream.finish();
        self.reset_code = None;
        Ok(())
    }

    /// Waits for `work`, but drops it when the peer no longer wants the message.
    pub(crate) async fn unless_stopped<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            stopped = self.stream.stopped() => Err(match stopped {
                Ok(code) => Error::aborted(code.unwrap_or(wire(Code::H3_NO_ERROR))),
                Err(reason) => self.handle.session.lost(reason),
            }),
        }
    }

    pub(crate) fn reset(mut self, code: Code) {
        self.reset_code = self.reset_code.and(Some(code));
    }

    async fn write(&mut self, chunks: &mut [Bytes]) -> Result<(), Error> {
        self.stream.write_all_chunks(chunks).await.map_err(|error| match error {
            WriteError::Stopped(code) => Error::aborted(code),
            WriteError::ConnectionLost(reason) => self.handle.session.lost(reason),
            other => Error::application(other),
        })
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
    mut aborted: oneshot::Receiver<Code>,
    work: impl Future<Output = Result<(), Error>>,
) -> Result<Result<(), Error>, Code> {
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
