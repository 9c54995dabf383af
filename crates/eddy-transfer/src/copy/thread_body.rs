//! A response's body that a blocking function writes.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread;

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::sync::mpsc;

use super::admission::Permit;
use super::digest::BLOCK;

/// Each item is a chunk, an error, or `None` for the end.
type Item = Option<io::Result<Bytes>>;

pub(super) struct ThreadBody(mpsc::Receiver<Item>);

pub(super) struct Chunks(mpsc::Sender<Item>);

impl ThreadBody {
    /// The body fails unless `write` succeeds.
    pub(super) fn new(
        permit: Permit,
        write: impl FnOnce(&mut BufWriter<Chunks>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let (sender, chunks) = mpsc::channel(4);
        _ = thread::Builder::new().name("read".into()).spawn(move || {
            let (mut out, _permit) =
                (BufWriter::with_capacity(BLOCK, Chunks(sender.clone())), permit);
            _ = sender.blocking_send(write(&mut out).and_then(|()| out.flush()).err().map(Err));
        });
        Self(chunks)
    }
}

impl Write for Chunks {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Some(Ok(Bytes::copy_from_slice(data))));
        sent.map(|()| data.len()).or(Err(io::ErrorKind::BrokenPipe.into()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Body for ThreadBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let no_thread = || Some(Err(io::Error::other("the system refuses a thread")));
        Poll::Ready(
            ready!(self.0.poll_recv(cx)).unwrap_or_else(no_thread).map(|it| it.map(Frame::data)),
        )
    }
}
