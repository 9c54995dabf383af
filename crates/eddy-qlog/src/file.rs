//! Gets records onto the disk, and keeps its failures away from the connection.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use serde::Serialize;

const BUFFER: usize = 32 << 10;
/// RFC 7464 §2.2.
const RECORD_SEPARATOR: u8 = 0x1e;
/// Every file has room for its first record and its last.
pub(crate) const MIN_SIZE: u64 = 1024;
/// What is kept free for the record that says that a file is full.
const LAST_RECORD: u64 = 192;
/// What a file counts towards the total before it has a record, which also limits their number.
const FILE_COST: u64 = 64 << 10;

/// The most bytes in one file, and in all.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) file: u64,
    pub(crate) total: u64,
}

#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    count: AtomicU64,
    /// What has been written to all files, and the [`FILE_COST`] of each.
    total: AtomicU64,
    /// Whether the total has reached its limit, which gets one warning.
    is_full: AtomicBool,
    /// Whether the last write failed. A full disk gets one warning, not one for each connection.
    failing: AtomicBool,
}

impl Folder {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        fs::create_dir_all(&path)?;
        let (count, total, is_full, failing) = Default::default();
        Ok(Self { path, count, total, is_full, failing })
    }

    /// Counts `bytes` more, and returns whether the total was still below `max_total`.
    fn take(&self, bytes: u64, max_total: u64) -> bool {
        let has_room = self.total.fetch_add(bytes, Relaxed) < max_total;
        if !has_room && !self.is_full.swap(true, Relaxed) {
            tracing::warn!(path = ?self.path, "the qlog files end at their limit of {max_total} bytes");
        }
        has_room
    }

    pub(crate) fn new_file(self: &Arc<Self>, side: &str, limits: Limits) -> Option<LogFile> {
        if !self.take(FILE_COST, limits.total) {
            return None;
        }
        let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let path = self.claim(&format!("{millis}-{}", std::process::id()), side)?;
        let (folder, path) = (self.clone(), Some(path));
        Some(LogFile { folder, path, buffer: Vec::new(), size: 0, limits })
    }

    /// Creates an empty file under the first name that is free.
    fn claim(&self, prefix: &str, side: &str) -> Option<PathBuf> {
        loop {
            let count = self.count.fetch_add(1, Relaxed);
            let path = self.path.join(format!("{prefix}-{count}-{side}.sqlog"));
            match File::create_new(&path) {
                Ok(_) => return Some(path),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => {
                    self.report(&path, &error);
                    return None;
                }
            }
        }
    }

    fn report(&self, path: &Path, error: &io::Error) {
        if !self.failing.swap(true, Relaxed) {
            tracing::warn!(?path, %error, "cannot write qlog");
        }
    }
}

/// It is opened for each write, so that many connections do not use up the process's descriptors.
pub(crate) struct LogFile {
    folder: Arc<Folder>,
    /// `None` once the log has ended, at its limit or by a failure.
    path: Option<PathBuf>,
    buffer: Vec<u8>,
    /// What has been written, and the buffer.
    size: u64,
    limits: Limits,
}

impl LogFile {
    pub(crate) fn has_ended(&self) -> bool {
        self.path.is_none()
    }

    /// Adds a record. If the file is full, ends it with the one that `last` makes of the reason.
    pub(crate) fn push<L: Serialize>(
        &mut self,
        record: &impl Serialize,
        last: impl FnOnce(&str) -> L,
    ) {
        if self.has_ended() {
            return;
        }
        let before = self.buffer.len();
        self.append(record);
        if self.size.saturating_add(LAST_RECORD) > self.limits.file {
            self.buffer.truncate(before);
            let reason = format!("the qlog file ends at its limit of {} bytes", self.limits.file);
            self.append(&last(&reason));
            self.flush();
            if let Some(path) = self.end() {
                tracing::warn!(?path, "{reason}");
            }
        } else if self.buffer.len() >= BUFFER {
            self.flush();
        }
    }

    fn append(&mut self, record: &impl Serialize) {
        let before = self.buffer.len();
        self.buffer.push(RECORD_SEPARATOR);
        if let Err(error) = serde_json::to_writer(&mut self.buffer, record) {
            return self.give_up(&error.into());
        }
        self.buffer.push(b'\n');
        self.size += (self.buffer.len() - before) as u64;
    }

    pub(crate) fn flush(&mut self) {
        let Some(path) = self.path.as_ref().filter(|_| !self.buffer.is_empty()) else { return };
        if !self.folder.take(self.buffer.len() as u64, self.limits.total) {
            self.end();
            return;
        }
        let file = File::options().append(true).open(path);
        match file.and_then(|mut file| file.write_all(&self.buffer)) {
            Ok(()) => self.folder.failing.store(false, Relaxed),
            Err(error) => self.give_up(&error),
        }
        self.buffer.clear();
    }

    fn give_up(&mut self, error: &io::Error) {
        if let Some(path) = self.end() {
            self.folder.report(&path, error);
        }
    }

    /// Returns the path, unless the log had ended before.
    fn end(&mut self) -> Option<PathBuf> {
        self.buffer = Vec::new();
        self.path.take()
    }
}

impl Drop for LogFile {
    fn drop(&mut self) {
        self.flush();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_files_together_stop_at_their_limit_in_size_and_in_number() {
        for records in [0, 10_000] {
            let (dir, limits) =
                (tempfile::tempdir().unwrap(), Limits { file: 1 << 30, total: 1 << 20 });
            let folder = Arc::new(Folder::create(dir.path()).unwrap());
            for mut file in (0..100).filter_map(|_| folder.new_file("server", limits)) {
                (0..records).for_each(|_| file.push(&"a record of some length", |_| ()));
            }
            let files = fs::read_dir(&dir).unwrap().map(|it| it.unwrap().metadata().unwrap().len());
            let sizes: Vec<u64> = files.collect();
            assert!((1..=16).contains(&sizes.len()) && sizes.iter().sum::<u64>() <= 1 << 20);
        }
    }

    #[test]
    fn a_name_that_is_taken_is_passed_over() {
        let dir = tempfile::tempdir().unwrap();
        let claim = || Folder::create(dir.path()).unwrap().claim("same", "server").unwrap();
        let first = claim();
        fs::write(&first, "earlier").unwrap();
        assert_ne!(claim(), first);
        assert_eq!(fs::read_to_string(first).unwrap(), "earlier");
    }
}
