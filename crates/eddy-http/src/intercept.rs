//! Streams that forward to another, and change only some of its calls.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) type Polled<T> = Poll<io::Result<T>>;

/// The calls of a stream. Each that is not overridden goes to the inner [`stream`](Self::stream).
pub(crate) trait Intercept: Unpin {
    type Stream: AsyncRead + AsyncWrite;

    fn stream(&mut self) -> io::Result<Pin<&mut Self::Stream>>;

    fn poll_read(&mut self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Polled<()> {
        self.stream()?.poll_read(cx, out)
    }

    /// Gets every write, vectored or not.
    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Polled<usize> {
        self.stream()?.poll_write_vectored(cx, data)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Polled<()> {
        self.stream()?.poll_flush(cx)
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Polled<()> {
        self.stream()?.poll_shutdown(cx)
    }
}

/// Gives an [`Intercept`] the traits of a tokio stream.
#[derive(Debug)]
pub(crate) struct Intercepted<T>(pub(crate) T);

impl<T: Intercept> AsyncRead for Intercepted<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Polled<()> {
        self.get_mut().0.poll_read(cx, out)
    }
}

impl<T: Intercept> AsyncWrite for Intercepted<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Polled<usize> {
        self.get_mut().0.poll_write(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Polled<usize> {
        self.get_mut().0.poll_write(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<()> {
        self.get_mut().0.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<()> {
        self.get_mut().0.poll_shutdown(cx)
    }
}
