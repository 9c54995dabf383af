//! A connection to an application that may stop reading, or close, in the middle of a request.

use std::error::Error;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::budget::Budget;
use crate::intercept::{Intercept, Intercepted, Polled};
use crate::server::limits::ProgressTimeout;

/// hyper's buffer grows to twice the largest read.
const MAX_READ: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("it stopped reading the request")]
struct Stalled;

/// Whether this is the error of a [`Link`] whose application took nothing for too long.
pub(super) fn is_stall(error: &(dyn Error + 'static)) -> bool {
    let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    inner.is_some_and(|inner| inner.is::<Stalled>())
}

#[derive(Debug)]
pub(super) struct Link<S> {
    stream: S,
    progress_timeout: ProgressTimeout,
    budget: Arc<Budget>,
    /// Why writes fail. RFC 9112 §9.5: a response may have come before the close, and hyper would
    /// drop it at a write's error. So writes are discarded, and reading ends with the error.
    broken: Option<ErrorKind>,
}

impl<S> Link<S> {
    /// It fails once a write has waited for `timeout` and nothing has been read meanwhile.
    pub(super) fn new(stream: S, timeout: Duration, budget: Arc<Budget>) -> Intercepted<Self> {
        Intercepted(Self {
            stream,
            progress_timeout: ProgressTimeout::new(timeout),
            budget,
            broken: None,
        })
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Intercept for Link<S> {
    type Stream = S;

    fn stream(&mut self) -> io::Result<Pin<&mut S>> {
        Ok(Pin::new(&mut self.stream))
    }

    /// Reads less at a time when the server is short of memory.
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Polled<()> {
        let room = buffer.remaining().min(self.budget.piece_size()).min(MAX_READ);
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut part))?;
        let length = part.filled().len();
        buffer.advance(length);
        self.progress_timeout.renew();
        Poll::Ready(self.broken.filter(|_| length == 0).map_or(Ok(()), |kind| Err(kind.into())))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Polled<usize> {
        use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut};
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, data);
        Poll::Ready(match ready!(self.progress_timeout.check(polled, cx)) {
            Some(Err(error)) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                self.broken = self.broken.or(Some(error.kind()));
                Ok(data.iter().map(|slice| slice.len()).sum())
            }
            Some(result) => result,
            None => Err(io::Error::new(TimedOut, Stalled)),
        })
    }
}
