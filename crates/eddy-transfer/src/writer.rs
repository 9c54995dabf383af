//! Writes chunks to a file, a pipe or a device.

use std::fmt::Debug;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

/// How many chunks may wait, and how many one system call writes. Each pins up to 256 KB.
const QUEUE: usize = 16;

pub(crate) trait Sink: Write + Debug + Send + Sync + 'static {}

impl<T: Write + Debug + Send + Sync + 'static> Sink for T {}

#[derive(Debug)]
pub(crate) enum Writer {
    /// Where a write is quick, it saves a hand-off and finds the chunk still in the core's cache.
    Direct(Box<dyn Sink>),
    /// A stalled reader holds up the transfer through flow control, and the connection stays alive.
    Thread(mpsc::Sender<Bytes>, oneshot::Receiver<io::Result<()>>),
    Closed,
}

impl Writer {
    pub(crate) fn new(file: impl Sink, has_thread: bool) -> io::Result<Self> {
        if !has_thread {
            return Ok(Self::Direct(Box::new(file)));
        }
        let (queue, chunks) = mpsc::channel(QUEUE);
        let (report, result) = oneshot::channel();
        thread::Builder::new().name("writer".into()).spawn(|| report.send(drain(chunks, file)))?;
        Ok(Self::Thread(queue, result))
    }

    pub(crate) async fn write(&mut self, data: Bytes) -> io::Result<()> {
        let taken = match self {
            Self::Direct(file) => return file.write_all(&data),
            Self::Thread(queue, _) => queue.send(data).await.is_ok(),
            Self::Closed => false,
        };
        // The thread ends early only with an error.
        if taken { Ok(()) } else { self.finish().await.and(Err(ErrorKind::BrokenPipe.into())) }
    }

    pub(crate) async fn finish(&mut self) -> io::Result<()> {
        let Self::Thread(queue, result) = std::mem::replace(self, Self::Closed) else {
            return Ok(());
        };
        drop(queue);
        result.await.map_err(io::Error::other)?
    }
}

fn drain(mut chunks: mpsc::Receiver<Bytes>, mut file: impl Write) -> io::Result<()> {
    let mut batch = Vec::with_capacity(QUEUE);
    while chunks.blocking_recv_many(&mut batch, QUEUE) > 0 {
        write_all(&mut file, &batch)?;
        batch.clear();
    }
    Ok(())
}

fn write_all(file: &mut impl Write, batch: &[Bytes]) -> io::Result<()> {
    let mut slices = [IoSlice::new(&[]); QUEUE];
    slices.iter_mut().zip(batch).for_each(|(slice, chunk)| *slice = IoSlice::new(chunk));
    let mut rest = &mut slices[..batch.len()];
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut rest, written),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // The parent process may have left standard output non-blocking.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(1))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
