//! Writes `FILE.eddy-part` with its checkpoints, and has the disk keep up.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::record::{Checkpoint, Mark};
use crate::source::Source;

/// A kill loses what has been written since the last checkpoint.
const CHECKPOINT_BYTES: u64 = 1 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(100);
/// How much is written between two starts of write-back, which leaves little for the last sync.
pub(crate) const WRITE_BACK_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub(crate) struct PartFile {
    pub(crate) data: File,
    /// Locked during a sync. The system reports a failed write-back only once, so it is kept here.
    failure: Mutex<Option<io::Error>>,
}

impl PartFile {
    pub(crate) fn new(data: File) -> Arc<Self> {
        Arc::new(Self { data, failure: Mutex::new(None) })
    }

    /// Waits until all that has been written is on the disk.
    pub(crate) fn sync(&self) -> io::Result<()> {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        failure.take().map_or_else(|| self.data.sync_all(), Err)
    }

    /// Syncs on another thread, unless that is under way or no thread can be had.
    pub(crate) fn start_write_back(self: &Arc<Self>, record: Option<Arc<File>>) {
        if self.failure.try_lock().is_err() {
            return;
        }
        let this = self.clone();
        _ = thread::Builder::new().name("write-back".into()).spawn(move || {
            let mut failure = this.failure.lock().unwrap_or_else(PoisonError::into_inner);
            *failure = failure.take().or(this.data.sync_data().err());
            _ = record.map(|record| record.sync_data());
        });
    }
}

/// Appends checkpoints to `FILE.eddy-source`.
#[derive(Debug)]
pub(crate) struct Recorder {
    file: Arc<File>,
    source: Source,
    written: Checkpoint,
    /// The length and the time of the last checkpoint of this run.
    last: Option<(u64, Instant)>,
}

impl Recorder {
    pub(crate) fn new(file: File, source: Source, written: Checkpoint) -> Self {
        Self { file: file.into(), source, written, last: None }
    }

    fn add(&mut self, slices: &[IoSlice<'_>], mut count: usize) {
        for slice in slices {
            let part = &slice[..slice.len().min(count)];
            self.written.extend(part);
            count -= part.len();
        }
        let is_due = |(length, time): (u64, Instant)| {
            self.written.length - length >= CHECKPOINT_BYTES
                || time.elapsed() >= CHECKPOINT_INTERVAL
        };
        if self.last.is_none_or(is_due) {
            self.checkpoint();
        }
    }

    /// One that cannot be written only makes a later run fetch more.
    fn checkpoint(&mut self) {
        if self.last.is_none_or(|(length, _)| length != self.written.length) {
            _ = (&*self.file).write_all(self.written.to_string().as_bytes());
            self.last = Some((self.written.length, Instant::now()));
        }
    }
}

#[derive(Debug)]
pub(crate) struct PartWriter {
    part: Arc<PartFile>,
    /// `None` for a download that cannot be resumed.
    recorder: Option<Recorder>,
    since_write_back: u64,
}

impl PartWriter {
    pub(crate) fn new(part: Arc<PartFile>, recorder: Option<Recorder>) -> Self {
        Self { part, recorder, since_write_back: 0 }
    }
}

impl Write for PartWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let count = (&self.part.data).write_vectored(slices)?;
        self.recorder.iter_mut().for_each(|recorder| recorder.add(slices, count));
        self.since_write_back += count as u64;
        if self.since_write_back >= WRITE_BACK_BYTES {
            self.since_write_back = 0;
            self.part.start_write_back(self.recorder.as_ref().map(|it| it.file.clone()));
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// However a download ends, all that it has written is on record.
impl Drop for PartWriter {
    fn drop(&mut self) {
        let Some(recorder) = &mut self.recorder else { return };
        recorder.checkpoint();
        if recorder.written.length == recorder.source.length {
            Mark::set(&self.part.data, &recorder.source, recorder.written);
        }
    }
}
