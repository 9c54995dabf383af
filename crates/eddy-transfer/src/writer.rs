//! Writes chunks to a file, a pipe or a device.

use std::fmt::Debug;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::sync::{mpsc, oneshot};

use crate::fs;

/// How many chunks may wait, and how many one system call writes. Each pins up to 256 KB.
const QUEUE: usize = 16;
/// Larger chunks come when the receiving thread is busy, and then another core should copy them.
const MAX_DIRECT: usize = 128 << 10;

pub(crate) trait Sink: Write + Debug + Send + Sync + 'static {}

impl<T: Write + Debug + Send + Sync + 'static> Sink for T {}

#[derive(Debug)]
pub(crate) enum Writer {
    /// Where a write is quick, it saves a hand-off and finds the chunk still in the core's cache.
    Direct(Box<dyn Sink>),
    /// A stalled reader holds up the transfer through flow control, and the connection stays alive.
    Thread(WriterThread),
    Closed,
}

impl Writer {
    pub(crate) fn new(file: impl Sink, has_thread: bool) -> io::Result<Self> {
        match has_thread {
            true => WriterThread::new(file, None).map(Self::Thread),
            false => Ok(Self::Direct(Box::new(file))),
        }
    }

    /// For a pipe, a terminal or anything else whose reader may stall.
    pub(crate) fn for_stream(stream: File) -> io::Result<Self> {
        let pipe = fs::is_pipe(&stream).then(|| stream.try_clone()).transpose()?;
        WriterThread::new(stream, pipe).map(Self::Thread)
    }

    pub(crate) async fn write(&mut self, data: Bytes) -> io::Result<()> {
        let taken = match self {
            Self::Direct(file) => return file.write_all(&data),
            Self::Thread(thread) => thread.write(data).await,
            Self::Closed => false,
        };
        // The thread ends early only with an error.
        if taken { Ok(()) } else { self.finish().await.and(Err(ErrorKind::BrokenPipe.into())) }
    }

    pub(crate) async fn finish(&mut self) -> io::Result<()> {
        let Self::Thread(WriterThread { queue, result, .. }) =
            std::mem::replace(self, Self::Closed)
        else {
            return Ok(());
        };
        drop(queue);
        result.await.map_err(io::Error::other)?
    }
}

#[derive(Debug)]
pub(crate) struct WriterThread {
    queue: mpsc::Sender<Bytes>,
    /// How many chunks the thread has been given and has not yet written.
    unwritten: Arc<AtomicUsize>,
    result: oneshot::Receiver<io::Result<()>>,
    /// The same output, if it can take a chunk without waiting, which spares the thread a wake-up.
    pipe: Option<File>,
}

impl WriterThread {
    fn new(file: impl Sink, pipe: Option<File>) -> io::Result<Self> {
        let ((queue, chunks), (report, result)) = (mpsc::channel(QUEUE), oneshot::channel());
        let unwritten = Arc::<AtomicUsize>::default();
        let count = unwritten.clone();
        thread::Builder::new()
            .name("writer".into())
            .spawn(move || report.send(drain(chunks, &count, file)))?;
        Ok(Self { queue, unwritten, result, pipe })
    }

    /// Returns false if the thread has ended.
    async fn write(&mut self, mut data: Bytes) -> bool {
        let is_next = data.len() <= MAX_DIRECT && self.unwritten.load(Acquire) == 0;
        match self.pipe.as_ref().filter(|_| is_next).map(|pipe| fs::write_nowait(pipe, &data)) {
            Some(Ok(written)) if written == data.len() => return true,
            Some(Ok(written)) => data.advance(written),
            // The thread meets a real error too, and reports it.
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => self.pipe = None,
            _ => {}
        }
        self.unwritten.fetch_add(1, Relaxed);
        self.queue.send(data).await.is_ok()
    }
}

fn drain(
    mut chunks: mpsc::Receiver<Bytes>,
    unwritten: &AtomicUsize,
    mut file: impl Write,
) -> io::Result<()> {
    let mut batch = Vec::with_capacity(QUEUE);
    while chunks.blocking_recv_many(&mut batch, QUEUE) > 0 {
        write_all(&mut file, &batch)?;
        unwritten.fetch_sub(batch.len(), Release);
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

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::io::Read;

    use super::*;

    #[tokio::test]
    async fn chunks_keep_their_order_whether_the_pipe_has_room_or_not() {
        let (mut reader, pipe) = io::pipe().unwrap();
        let mut writer = Writer::for_stream(std::os::fd::OwnedFd::from(pipe).into()).unwrap();
        let data = Bytes::from_iter((0..5_000_000u32).map(|index| (index % 251) as u8));
        let read = thread::spawn(move || {
            let mut all = Vec::new();
            reader.read_to_end(&mut all).map(|_| all)
        });
        let (mut rest, mut sizes) =
            (data.clone(), [1, 70_000, 9, MAX_DIRECT + 1, 4000].iter().cycle());
        while let Some(&size) = sizes.next().filter(|_| !rest.is_empty()) {
            writer.write(rest.split_to(size.min(rest.len()))).await.unwrap();
        }
        writer.finish().await.unwrap();
        assert!(read.join().unwrap().unwrap() == data);
    }
}
