//! Reads a file piece by piece, and notices when it changes.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::holes::{Extent, zeros};
use super::open::Opened;
use super::pool::{Buffer, Pool};
use super::root::Found;
use super::version::{TICK, Version};
use super::watch::Watch;
use crate::blocking::Blocking;
use crate::budget::{MAX_PIECE, Reservation, Resource};
use crate::sync::lock;

/// What a response holds of the server's resources, before it has read anything.
#[derive(Debug)]
pub(super) struct Held {
    pub(super) descriptor: Reservation,
    /// Stands for the pieces that it is going to read, so that requests that arrive together are
    /// not all admitted.
    pub(super) _first_pieces: Reservation,
}

/// A range of a file.
#[derive(Debug)]
pub(super) struct Source {
    file: Arc<WatchedFile>,
    pub(super) range: Range<u64>,
    /// The hole or the data that was found last. At its end the next is sought.
    extent: Extent,
    seeking: Option<Blocking<Extent>>,
    reading: Option<(Blocking<Buffer>, Reservation)>,
    pool: Arc<Pool>,
    held: Held,
}

impl Source {
    pub(super) fn new(found: Found, range: Range<u64>, pool: Arc<Pool>, held: Held) -> Self {
        let Found { opened, sample, watch, extent, .. } = found;
        let file = Arc::new(WatchedFile { opened, watch, version: Mutex::new(sample.version) });
        Self { file, range, extent, seeking: None, reading: None, pool, held }
    }

    pub(super) fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        let Range { start, end } = self.range;
        if start >= self.extent.end {
            let file = self.file.clone();
            let seek = || Blocking::spawn(move || Ok(Extent::at(&file.opened.file, start)));
            let found = ready!(Pin::new(self.seeking.get_or_insert_with(seek)).poll(cx));
            self.seeking = None;
            self.extent = found?;
        }
        if self.extent.is_hole && self.reading.is_none() && self.file.is_unchanged() {
            let length = (end.min(self.extent.end) - start).min(MAX_PIECE as u64);
            self.range.start += length;
            return Poll::Ready(Ok(zeros(length as usize)));
        }
        self.poll_read(cx)
    }

    /// What the page cache holds is read on the spot. Only a wait for the disk takes a thread.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        let (mut job, memory) = match self.reading.take() {
            Some(reading) => reading,
            None => {
                let (account, Range { start, end }) = (self.held.descriptor.account(), &self.range);
                let length = (end - start).min(account.budget.piece_size() as u64) as usize;
                let memory = account.reserve(Resource::Content, length);
                let (mut buffer, file, start) = (self.pool.take(length), self.file.clone(), *start);
                if file.read_cached(&mut buffer.bytes, start) {
                    return Poll::Ready(Ok(self.advance(buffer, memory)));
                }
                (
                    Blocking::spawn(move || file.read(&mut buffer.bytes, start).map(|()| buffer)),
                    memory,
                )
            }
        };
        let polled = Pin::new(&mut job).poll(cx);
        if polled.is_pending() {
            self.reading = Some((job, memory));
            return Poll::Pending;
        }
        Poll::Ready(ready!(polled).map(|buffer| self.advance(buffer, memory)))
    }

    fn advance(&mut self, buffer: Buffer, memory: Reservation) -> Bytes {
        self.range.start += buffer.bytes.len() as u64;
        memory.attach(buffer)
    }
}

/// Every read is followed by a look at the version, so no byte of a later one is ever sent.
#[derive(Debug)]
struct WatchedFile {
    opened: Opened,
    watch: Option<Watch>,
    version: Mutex<Version>,
}

impl WatchedFile {
    /// Whether `buffer` could be filled without waiting, from a file that is as it was.
    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        let Opened { file, cache } = &self.opened;
        cache.is_some_and(|cache| cache.fill(file, buffer, offset)) && self.is_unchanged()
    }

    fn is_unchanged(&self) -> bool {
        self.opened.file.metadata().is_ok_and(|now| Version::from(&now) == *lock(&self.version))
    }

    /// This blocks.
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut file = &self.opened.file;
        file.seek(SeekFrom::Start(offset))?;
        let read = file.read_exact(buffer);
        // A file that has shrunk is the likely cause of a failure, and the clearer one.
        self.check_version().and(read)
    }

    /// A change of the file's names or rights also moves its time of change, but leaves the content
    /// alone. Without a watch, only the loss of a name is taken for that, as when it is replaced.
    fn check_version(&self) -> io::Result<()> {
        let (old, new) = (*lock(&self.version), Version::from(&self.opened.file.metadata()?));
        let is_unwritten =
            || self.watch.as_ref().map_or(new.links < old.links, Watch::is_unwritten);
        // The event comes a moment after the change.
        let is_unwritten_soon = || {
            std::thread::sleep(TICK);
            is_unwritten()
        };
        let is_same = (new.length, new.modified) == (old.length, old.modified)
            && (new.changed == old.changed || is_unwritten() || is_unwritten_soon());
        *lock(&self.version) = if is_same { new } else { old };
        if is_same {
            Ok(())
        } else {
            Err(io::Error::other("the file changed while it was being sent"))
        }
    }
}
