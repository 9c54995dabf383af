//! The sending half of a stream.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use eddy_core::{ConnectionError, StreamId, VarInt};
use tokio::io::AsyncWrite;
use tokio::sync::watch;

use crate::shared::{ConnectionRef, State};
use crate::stop_watches::Stopped;
use crate::stream_context::{ErrorCodes, StreamContext};

/// Why a stream takes no more data.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The peer wants no more, and the stream has been reset.
    #[error("the peer stopped the stream with code {0}")]
    Stopped(VarInt),
    /// A protocol that carries the stream has ended it with this code of its own, as WebTransport
    /// does when the session closes.
    #[error("the stream was aborted with the protocol's code {:#x}", .0.into_inner())]
    Aborted(VarInt),
    /// The connection has ended.
    #[error(transparent)]
    ConnectionLost(#[from] ConnectionError),
    /// The stream has been finished or reset.
    #[error("the stream is closed")]
    ClosedStream,
}

impl From<WriteError> for io::Error {
    fn from(error: WriteError) -> Self {
        let kind = match error {
            WriteError::Stopped(_) | WriteError::Aborted(_) => io::ErrorKind::ConnectionReset,
            WriteError::ConnectionLost(_) => io::ErrorKind::ConnectionAborted,
            WriteError::ClosedStream => io::ErrorKind::BrokenPipe,
        };
        Self::new(kind, error)
    }
}

/// The sending half of a stream.
///
/// Dropping it without [`finish`](Self::finish) resets the stream with code 0, so that cut-off
/// data never looks complete. Writing and finishing fail with a [`WriteError`] once the stream or
/// the connection has ended.
///
#[doc = crate::doctest::connected!()]
/// let mut send = client.open_uni().await?;
/// send.write_all(b"copied, ").await?;
/// send.write_chunk(Bytes::from("and not copied")).await?;
/// send.finish()?;
/// // Waits until the server has acknowledged all of it.
/// assert_eq!(send.stopped().await?, None);
/// # assert_eq!(server.accept_uni().await?.read_to_end(64).await?, b"copied, and not copied");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct SendStream {
    connection: Arc<ConnectionRef>,
    id: StreamId,
    finished: bool,
    context: StreamContext,
}

type CoreResult<T> = Result<T, eddy_core::WriteError>;

impl SendStream {
    pub(crate) fn new(
        connection: Arc<ConnectionRef>,
        id: StreamId,
        context: StreamContext,
    ) -> Self {
        Self { connection, id, finished: false, context }
    }

    /// The stream's ID.
    pub fn id(&self) -> StreamId {
        self.id
    }

    /// Runs an `operation` of the core. If that is blocked, `cx` is woken when to try again.
    fn attempt<T>(
        &self,
        cx: Option<&mut Context<'_>>,
        operation: impl FnOnce(eddy_core::SendStream<'_>) -> CoreResult<T>,
    ) -> Poll<Result<T, WriteError>> {
        let stopped = |code| {
            (self.context.codes.from_wire)(code)
                .map_or(WriteError::Aborted(code), WriteError::Stopped)
        };
        self.connection.update_and_wake(|State { core, senders, .. }| {
            let sender = senders.entry(self.id).or_default();
            if let Some(error) = core.error().filter(|_| sender.stopped.is_none()) {
                return Poll::Ready(Err(error.clone().into()));
            }
            Poll::Ready(match operation(core.send_stream(self.id)) {
                Ok(value) => Ok(value),
                Err(eddy_core::WriteError::Blocked) => {
                    sender.waker = cx.map(|cx| cx.waker().clone());
                    return Poll::Pending;
                }
                Err(eddy_core::WriteError::Stopped(code)) => {
                    Err(stopped(*sender.stopped.insert(code)))
                }
                Err(_) => Err(sender.stopped.map_or(WriteError::ClosedStream, stopped)),
            })
        })
    }

    /// Copies some of `data` to the stream and returns how much. Cancel-safe.
    pub async fn write(&mut self, data: &[u8]) -> Result<usize, WriteError> {
        poll_fn(|cx| self.attempt(Some(cx), |mut stream| stream.write(data))).await
    }

    /// Copies all of `data` to the stream. If this is cancelled, a first part may have been
    /// written; [`write_all_chunks`](Self::write_all_chunks) keeps track of how much.
    pub async fn write_all(&mut self, mut data: &[u8]) -> Result<(), WriteError> {
        while !data.is_empty() {
            data = &data[self.write(data).await?..];
        }
        Ok(())
    }

    /// Takes as much of `chunks` as there is room for, without copying, and returns how much.
    /// What was taken is removed from them. Cancel-safe.
    pub async fn write_chunks(&mut self, chunks: &mut [Bytes]) -> Result<usize, WriteError> {
        poll_fn(|cx| self.poll_write_chunks(cx, chunks)).await
    }

    /// Like [`write_all`](Self::write_all), but without copying.
    pub async fn write_chunk(&mut self, chunk: Bytes) -> Result<(), WriteError> {
        self.write_all_chunks(&mut [chunk]).await
    }

    /// Writes all `chunks` without copying them. Cancel-safe: they hold what is left to write.
    pub async fn write_all_chunks(&mut self, mut chunks: &mut [Bytes]) -> Result<(), WriteError> {
        while let Some(first) = chunks.iter().position(|chunk| !chunk.is_empty()) {
            chunks = &mut chunks[first..];
            poll_fn(|cx| self.poll_write_chunks(cx, chunks)).await?;
        }
        Ok(())
    }

    /// The polling form of [`write_chunks`](Self::write_chunks).
    pub fn poll_write_chunks(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<Result<usize, WriteError>> {
        self.attempt(Some(cx), |mut stream| stream.write_chunks(chunks))
    }

    /// Ends the stream after what has been written. It is delivered even if this handle is dropped.
    ///
    /// This succeeds if the peer has stopped the stream, as one does that has read all it needs.
    /// [`stopped`](Self::stopped) tells which happened.
    pub fn finish(&mut self) -> Result<(), WriteError> {
        let result = match self.attempt(None, |mut stream| stream.finish()) {
            Poll::Ready(Err(WriteError::Stopped(_))) => Ok(()),
            Poll::Ready(result) => result,
            Poll::Pending => Err(WriteError::ClosedStream),
        };
        self.finished |= result.is_ok();
        result
    }

    /// Does [`write_all_chunks`](Self::write_all_chunks) and [`finish`](Self::finish), in one step
    /// if there is room. Cancel-safe in the same way.
    pub async fn finish_with(&mut self, chunks: &mut [Bytes]) -> Result<(), WriteError> {
        let mut write = |mut stream: eddy_core::SendStream<'_>| {
            while chunks.iter().any(|chunk| !chunk.is_empty()) {
                stream.write_chunks(chunks)?;
            }
            stream.finish()
        };
        let result = poll_fn(|cx| self.attempt(Some(cx), &mut write)).await;
        let is_written = chunks.iter().all(Bytes::is_empty);
        if !(is_written && matches!(result, Err(WriteError::Stopped(_)))) {
            result?;
        }
        self.finished = true;
        Ok(())
    }

    /// Has all that is written so far delivered even if the stream is reset or dropped later. The
    /// peer reads that data, and then the reset. It takes a peer that
    /// [supports this](crate::Connection::can_reset_reliably).
    pub fn set_reliable_boundary(&mut self) {
        self.connection.lock().core.send_stream(self.id).set_reliable_boundary();
    }

    /// Abandons the stream, also after [`finish`](Self::finish). Data not yet delivered is lost,
    /// unless it lies before the [reliable boundary](Self::set_reliable_boundary).
    pub fn reset(&mut self, code: VarInt) {
        let code = self.context.wire_code(code);
        self.connection.update_and_wake(|state| state.core.send_stream(self.id).reset(code));
    }

    /// Streams of higher priority send first, and equals take turns. The default is 0.
    pub fn set_priority(&self, priority: i32) {
        self.connection.lock().core.send_stream(self.id).set_priority(priority);
    }

    /// The stream's priority.
    ///
    /// # Errors
    ///
    /// Once the peer has acknowledged the stream's end or its reset.
    pub fn priority(&self) -> Result<i32, WriteError> {
        self.connection.lock().core.send_stream(self.id).priority().ok_or(WriteError::ClosedStream)
    }

    /// Waits until the peer stops the stream, and gives its code, or until it has acknowledged
    /// the stream's end or its reset, and gives `None`. Cancel-safe.
    ///
    /// The future does not borrow the stream, so it can wait beside a write, or outlive the handle.
    /// If that is dropped unfinished, the stream counts as stopped with code 0.
    pub fn stopped(&self) -> impl Future<Output = Stopped> + Send + Sync + use<> {
        let state = &mut *self.connection.lock();
        let mut receiver = match stop_outcome(state, self.id) {
            None => state.stop_watches.subscribe(self.id),
            known => watch::channel(known).1,
        };
        let codes = self.context.codes;
        async move {
            let outcome = receiver.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            translate(outcome.unwrap_or(Err(ConnectionError::LocallyClosed)), codes)
        }
    }

    /// The polling form of [`stopped`](Self::stopped).
    pub fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<Stopped> {
        let state = &mut *self.connection.lock();
        let outcome = stop_outcome(state, self.id);
        let sender = state.senders.entry(self.id).or_default();
        if outcome.is_none() {
            sender.waker = Some(cx.waker().clone());
        }
        outcome.map_or(Poll::Pending, |outcome| Poll::Ready(translate(outcome, self.context.codes)))
    }
}

fn translate(outcome: Stopped, codes: &ErrorCodes) -> Stopped {
    Ok(outcome?.map(|code| codes.code_or_zero(code)))
}

fn stop_outcome(State { core, senders, .. }: &mut State, id: StreamId) -> Option<Stopped> {
    let remembered = senders.get(&id).and_then(|sender| sender.stopped);
    match (core.send_stream(id).stopped(), remembered) {
        (Ok(Some(code)), _) | (_, Some(code)) => Some(Ok(Some(code))),
        (Err(_), _) => Some(Ok(None)),
        _ => core.error().cloned().map(Err),
    }
}

impl AsyncWrite for SendStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.attempt(Some(cx), |mut stream| stream.write(data)).map_err(Into::into)
    }

    /// What has been written is sent without further ado.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(if self.finished { Ok(()) } else { self.finish().map_err(Into::into) })
    }
}

impl Drop for SendStream {
    fn drop(&mut self) {
        self.connection.update_and_wake(|state| {
            state.senders.remove(&self.id);
            if !self.finished {
                let code = self.context.wire_code(VarInt::default());
                state.core.send_stream(self.id).reset(code);
                state.stop_watches.on_ended(self.id, Some(code));
            }
        });
    }
}
