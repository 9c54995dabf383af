//! The receiving half of a stream.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use eddy_core::{Chunk, ConnectionError, StreamId, VarInt};
use tokio::io::{AsyncBufRead, AsyncRead, ReadBuf};

use crate::shared::ConnectionRef;
use crate::stream_context::StreamContext;

/// Why a read failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The peer has abandoned the stream.
    #[error("the peer reset the stream with code {0}")]
    Reset(VarInt),
    /// A protocol that carries the stream has ended it with this code of its own, as WebTransport
    /// does when the session closes.
    #[error("the stream was aborted with the protocol's code {:#x}", .0.into_inner())]
    Aborted(VarInt),
    /// The connection ended before the stream did.
    #[error(transparent)]
    ConnectionLost(#[from] ConnectionError),
    /// The stream has been stopped.
    #[error("the stream is closed")]
    ClosedStream,
    /// The stream ended this many bytes into an exact read. They can still be read.
    #[error("the stream ended early, after {0} more bytes")]
    FinishedEarly(usize),
    /// The stream is longer than the limit given to [`RecvStream::read_to_end`].
    #[error("the stream is longer than {0} bytes")]
    TooLong(usize),
    /// The system has no memory for so many bytes in one piece. The stream can still be read.
    #[error("cannot allocate {0} bytes in one piece")]
    OutOfMemory(usize),
    /// The stream has been read out of order, and can only go on that way.
    #[error("an ordered read after an unordered one")]
    IllegalOrderedRead,
}

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        let kind = match error {
            ReadError::Reset(_) | ReadError::Aborted(_) => io::ErrorKind::ConnectionReset,
            ReadError::ConnectionLost(_) => io::ErrorKind::ConnectionAborted,
            ReadError::ClosedStream => io::ErrorKind::NotConnected,
            ReadError::FinishedEarly(_) => io::ErrorKind::UnexpectedEof,
            ReadError::TooLong(_) => io::ErrorKind::InvalidData,
            ReadError::OutOfMemory(_) => io::ErrorKind::OutOfMemory,
            ReadError::IllegalOrderedRead => io::ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

/// The receiving half of a stream.
///
/// Under VReverso, [`read_chunk`], [`peek`], [`read_contiguous`] and [`read_into`] give bytes that
/// were decrypted where they lie. Under other versions some have been copied there once.
///
/// Every read is cancel-safe, and fails with a [`ReadError`] if the stream cannot be read to its
/// end. Dropping the stream before its end stops it with code 0.
///
#[doc = crate::doctest::connected!()]
/// # client.open_uni().await?.finish_with(&mut [Bytes::from("\x05hello, world")]).await?;
/// let mut recv = server.accept_uni().await?;
/// // A message with its length in front, in one piece.
/// let length = recv.read_contiguous(1).await?[0];
/// assert_eq!(recv.read_contiguous(length.into()).await?, "hello");
/// // The rest, as it arrives.
/// while let Some(chunk) = recv.read_chunk(usize::MAX).await? {
///     println!("{} more bytes", chunk.len());
/// }
/// # Ok(()) }
/// ```
///
/// [`read_chunk`]: Self::read_chunk
/// [`peek`]: Self::peek
/// [`read_contiguous`]: Self::read_contiguous
/// [`read_into`]: Self::read_into
#[derive(Debug)]
pub struct RecvStream {
    connection: Arc<ConnectionRef>,
    id: StreamId,
    early: bool,
    /// Where the application's data begins, after a protocol's header.
    start: u64,
    /// What `peek` has shown and is not consumed. The core has it too.
    peeked: Bytes,
    /// How the stream ended, once the core has said so and forgotten it.
    end: Option<Result<(), ReadError>>,
    context: StreamContext,
}

type CoreResult<T> = Result<Option<T>, eddy_core::ReadError>;

impl RecvStream {
    pub(crate) fn new(
        connection: Arc<ConnectionRef>,
        id: StreamId,
        context: StreamContext,
    ) -> Self {
        let (early, start) = {
            let core = &mut connection.lock().core;
            (core.recv_stream(id).is_early_data(), core.recv_stream(id).position())
        };
        Self { connection, id, early, start, peeked: Bytes::new(), end: None, context }
    }

    /// The stream's ID.
    pub fn id(&self) -> StreamId {
        self.id
    }

    /// Whether the stream was opened by 0-RTT data, which an attacker may have replayed.
    #[doc(alias("is_0rtt"))]
    pub fn is_early_data(&self) -> bool {
        self.early
    }

    /// Runs an `operation` of the core, which gives `None` at the end of the stream.
    fn attempt<T>(
        &mut self,
        cx: &mut Context<'_>,
        operation: impl FnOnce(eddy_core::RecvStream<'_>) -> CoreResult<T>,
    ) -> Poll<Result<Option<T>, ReadError>> {
        self.peeked = Bytes::new();
        if let Some(end) = &self.end {
            return Poll::Ready(end.clone().map(|()| None));
        }
        let result = ready!(self.connection.update_and_wake(|state| {
            match operation(state.core.recv_stream(self.id)) {
                Ok(value) => Poll::Ready(Ok(value)),
                Err(eddy_core::ReadError::Blocked) => match state.core.error() {
                    Some(error) => Poll::Ready(Err(ReadError::ConnectionLost(error.clone()))),
                    None => {
                        state.readers.insert(self.id, cx.waker().clone());
                        Poll::Pending
                    }
                },
                Err(eddy_core::ReadError::Reset(code)) => {
                    let own = (self.context.codes.from_wire)(code);
                    Poll::Ready(Err(own.map_or(ReadError::Aborted(code), ReadError::Reset)))
                }
                Err(eddy_core::ReadError::OutOfMemory(len)) => {
                    Poll::Ready(Err(ReadError::OutOfMemory(len)))
                }
                Err(eddy_core::ReadError::IllegalOrderedRead) => {
                    Poll::Ready(Err(ReadError::IllegalOrderedRead))
                }
                Err(_) => Poll::Ready(Err(ReadError::ClosedStream)),
            }
        }));
        match &result {
            Ok(None) => self.end = Some(Ok(())),
            Err(error @ (ReadError::Reset(_) | ReadError::Aborted(_))) => {
                self.end = Some(Err(error.clone()))
            }
            _ => {}
        }
        Poll::Ready(result)
    }

    /// Takes up to `max` bytes without copying them. `None` at the end of the stream.
    ///
    /// The bytes keep their block of up to 256 KiB alive: copy small pieces that are kept long.
    pub async fn read_chunk(&mut self, max: usize) -> Result<Option<Bytes>, ReadError> {
        poll_fn(|cx| self.poll_read_chunk(cx, max)).await
    }

    /// The polling form of [`read_chunk`](Self::read_chunk).
    pub fn poll_read_chunk(
        &mut self,
        cx: &mut Context<'_>,
        max: usize,
    ) -> Poll<Result<Option<Bytes>, ReadError>> {
        self.attempt(cx, |mut stream| stream.read(max))
    }

    /// Like [`read_chunk`](Self::read_chunk), for as many chunks as have arrived and fit in
    /// `chunks`. Returns how many those are.
    pub async fn read_chunks(&mut self, chunks: &mut [Bytes]) -> Result<Option<usize>, ReadError> {
        if chunks.is_empty() {
            return Ok(Some(0));
        }
        let mut read = |mut stream: eddy_core::RecvStream<'_>| {
            let mut count = 0;
            while count == 0 || (count < chunks.len() && stream.has_data()) {
                let Some(chunk) = stream.read(usize::MAX)? else { return Ok(None) };
                (chunks[count], count) = (chunk, count + 1);
            }
            Ok(Some(count))
        };
        poll_fn(|cx| self.attempt(cx, &mut read)).await
    }

    /// Takes up to `max` bytes from anywhere in the stream, so that a lost packet does not hold up
    /// later ones. Each byte is given once, and those beyond a gap are copied. `None` when all
    /// have been given. Any other read then fails with [`ReadError::IllegalOrderedRead`].
    pub async fn read_unordered(&mut self, max: usize) -> Result<Option<Chunk>, ReadError> {
        let mut chunk = poll_fn(|cx| self.attempt(cx, |mut it| it.read_unordered(max))).await?;
        chunk.iter_mut().for_each(|chunk| chunk.offset -= self.start);
        Ok(chunk)
    }

    /// Copies bytes to `out` and returns how many. `None` at the end of the stream.
    pub async fn read(&mut self, out: &mut [u8]) -> Result<Option<usize>, ReadError> {
        poll_fn(|cx| self.attempt(cx, |mut stream| stream.read_slice(out))).await
    }

    /// Shows the next bytes without consuming or copying them. Empty at the end of the stream.
    pub async fn peek(&mut self) -> Result<&[u8], ReadError> {
        poll_fn(|cx| self.poll_peek(cx)).await?;
        Ok(&self.peeked)
    }

    fn poll_peek(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ReadError>> {
        if self.peeked.is_empty() {
            self.peeked = ready!(self.attempt(cx, |mut stream| stream.peek()))?.unwrap_or_default();
        }
        Poll::Ready(Ok(()))
    }

    /// Like [`peek`](Self::peek), but shows at least `len` bytes. They may exceed the windows.
    ///
    /// This may allocate `len` bytes at once, so check a length that came from the peer.
    ///
    /// # Errors
    ///
    /// [`ReadError::FinishedEarly`] if the stream ends first, beside those of any read.
    pub async fn peek_at_least(&mut self, len: usize) -> Result<&[u8], ReadError> {
        if self.peeked.len() < len {
            let gathered = |mut stream: eddy_core::RecvStream<'_>| {
                stream.gather(len).and_then(|()| stream.peek())
            };
            self.peeked = poll_fn(|cx| self.attempt(cx, gathered)).await?.unwrap_or_default();
        }
        match self.peeked.len() {
            available if available < len => Err(ReadError::FinishedEarly(available)),
            _ => Ok(&self.peeked),
        }
    }

    /// Consumes `len` bytes that a peek has shown, or as many as have arrived.
    pub fn consume(&mut self, len: usize) {
        self.peeked.advance(len.min(self.peeked.len()));
        self.connection.update_and_wake(|state| state.core.recv_stream(self.id).consume(len));
    }

    /// Takes the next `len` bytes in one piece. See [`peek_at_least`](Self::peek_at_least).
    pub async fn read_contiguous(&mut self, len: usize) -> Result<Bytes, ReadError> {
        self.peek_at_least(len).await?;
        let piece = self.peeked.slice(..len);
        self.consume(len);
        Ok(piece)
    }

    /// Fills `out`, or reads nothing.
    ///
    /// # Errors
    ///
    /// [`ReadError::FinishedEarly`] if the stream ends first, beside those of any read.
    pub async fn read_exact(&mut self, out: &mut [u8]) -> Result<(), ReadError> {
        self.peek_at_least(out.len()).await?;
        if !out.is_empty() {
            self.read(out).await?;
        }
        Ok(())
    }

    /// Has the next `buffer.len()` bytes arrive in `buffer`, and gives it back. It is shorter only
    /// if the stream ended first. If this is cancelled, later reads give what the buffer got.
    pub async fn read_into(&mut self, buffer: BytesMut) -> Result<BytesMut, ReadError> {
        let (len, mut buffer) = (buffer.len(), Some(buffer));
        let filled = poll_fn(|cx| {
            self.attempt(cx, |mut stream| {
                buffer.take().map_or(Ok(()), |buffer| stream.fill(buffer))?;
                stream.take_filled(len).map(Some)
            })
        });
        Ok(filled.await?.unwrap_or_default())
    }

    /// Copies the rest of the stream if that is at most `limit` bytes, or reads nothing.
    ///
    /// # Errors
    ///
    /// [`ReadError::TooLong`] beyond the limit, beside those of any read.
    pub async fn read_to_end(&mut self, limit: usize) -> Result<Vec<u8>, ReadError> {
        let mut wanted = 1;
        let len = loop {
            match self.peek_at_least(wanted).await {
                Ok(shown) if shown.len() > limit => return Err(ReadError::TooLong(limit)),
                Ok(shown) => wanted = shown.len().saturating_mul(2).min(limit) + 1,
                Err(ReadError::FinishedEarly(len)) if len > limit => {
                    return Err(ReadError::TooLong(limit));
                }
                Err(ReadError::FinishedEarly(len)) => break len,
                Err(error) => return Err(error),
            }
        };
        let mut rest = vec![0; len];
        self.read_exact(&mut rest).await?;
        // Seeing the end frees the stream.
        self.read_chunk(0).await?;
        Ok(rest)
    }

    /// Waits until the peer resets the stream, and gives its code, without reading anything. It
    /// gives `None` once the stream has arrived whole, or has been stopped.
    pub async fn received_reset(&mut self) -> Result<Option<VarInt>, ConnectionError> {
        match self.end {
            Some(Err(ReadError::Reset(code))) => return Ok(Some(code)),
            Some(Err(ReadError::Aborted(_))) => return Ok(Some(VarInt::default())),
            _ => {}
        }
        poll_fn(|cx| {
            let state = &mut *self.connection.lock();
            match (state.core.recv_stream(self.id).received_reset(), state.core.error()) {
                (Ok(code), _) => {
                    Poll::Ready(Ok(code.map(|it| self.context.codes.code_or_zero(it))))
                }
                (_, Some(error)) => Poll::Ready(Err(error.clone())),
                _ => {
                    state.readers.insert(self.id, cx.waker().clone());
                    Poll::Pending
                }
            }
        })
        .await
    }

    /// Discards the rest of the stream and asks the peer to stop sending it.
    pub fn stop(&mut self, code: VarInt) {
        self.peeked = Bytes::new();
        self.connection.update_and_wake(|state| {
            state.readers.remove(&self.id);
            state.core.recv_stream(self.id).stop(self.context.wire_code(code));
        });
    }
}

impl AsyncRead for RecvStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read =
            self.get_mut().attempt(cx, |mut stream| stream.read_slice(out.initialize_unfilled()));
        out.advance(ready!(read)?.unwrap_or(0));
        Poll::Ready(Ok(()))
    }
}

impl AsyncBufRead for RecvStream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let stream = self.get_mut();
        ready!(stream.poll_peek(cx))?;
        Poll::Ready(Ok(&stream.peeked))
    }

    fn consume(self: Pin<&mut Self>, len: usize) {
        self.get_mut().consume(len);
    }
}

impl Drop for RecvStream {
    fn drop(&mut self) {
        if self.end.is_none() {
            self.stop(VarInt::default());
        }
    }
}
