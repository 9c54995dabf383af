//! Writes chunks on a thread of its own, so that a stalled disk or reader holds up the transfer
//! through flow control while the connection stays alive.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use crate::os;

/// How many chunks may wait, and how many one system call writes. Each pins up to 256 KB.
const QUEUE: usize = 16;

#[derive(Debug)]
pub(super) struct Writer {
    /// The queue, and the thread's result. `None` once that has been collected.
    thread: Option<(mpsc::Sender<Bytes>, oneshot::Receiver<io::Result<()>>)>,
}

impl Writer {
    pub(super) fn new(file: File) -> io::Result<Self> {
        os::widen_pipe(&file);
        let (queue, chunks) = mpsc::channel(QUEUE);
        let (report, result) = oneshot::channel();
        thread::Builder::new().name("writer".into()).spawn(|| report.send(drain(chunks, file)))?;
        Ok(Self { thread: Some((queue, result)) })
    }

    pub(super) async fn write(&mut self, data: Bytes) -> io::Result<()> {
        match &self.thread {
            Some((queue, _)) if queue.send(data).await.is_ok() => Ok(()),
            _ => self.finish().await.and(Err(ErrorKind::BrokenPipe.into())),
        }
    }

    pub(super) async fn finish(&mut self) -> io::Result<()> {
        let Some((queue, result)) = self.thread.take() else { return Ok(()) };
        drop(queue);
        result.await.map_err(io::Error::other)?
    }
}

fn drain(mut chunks: mpsc::Receiver<Bytes>, mut file: File) -> io::Result<()> {
    let mut batch = Vec::with_capacity(QUEUE);
    while chunks.blocking_recv_many(&mut batch, QUEUE) > 0 {
        write_all(&mut file, &batch)?;
        batch.clear();
    }
    Ok(())
}

fn write_all(file: &mut File, batch: &[Bytes]) -> io::Result<()> {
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
