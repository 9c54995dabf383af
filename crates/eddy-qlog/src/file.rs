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

#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    count: AtomicU64,
    /// Whether the last write failed. A full disk gets one warning, not one for each connection.
    failing: AtomicBool,
}

impl Folder {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        fs::create_dir_all(&path)?;
        Ok(Self { path, count: AtomicU64::new(0), failing: AtomicBool::new(false) })
    }

    pub(crate) fn new_file(self: &Arc<Self>, side: &str) -> Option<LogFile> {
        let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let path = self.claim(&format!("{millis}-{}", std::process::id()), side)?;
        Some(LogFile { folder: self.clone(), path: Some(path), buffer: Vec::new() })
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
    /// `None` after a failure.
    path: Option<PathBuf>,
    buffer: Vec<u8>,
}

impl LogFile {
    pub(crate) fn push(&mut self, record: &impl Serialize) {
        if self.path.is_none() {
            return;
        }
        self.buffer.push(RECORD_SEPARATOR);
        if let Err(error) = serde_json::to_writer(&mut self.buffer, record) {
            return self.give_up(&error.into());
        }
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER {
            self.flush();
        }
    }

    pub(crate) fn flush(&mut self) {
        let Some(path) = self.path.as_ref().filter(|_| !self.buffer.is_empty()) else { return };
        let file = File::options().append(true).open(path);
        match file.and_then(|mut file| file.write_all(&self.buffer)) {
            Ok(()) => self.folder.failing.store(false, Relaxed),
            Err(error) => self.give_up(&error),
        }
        self.buffer.clear();
    }

    fn give_up(&mut self, error: &io::Error) {
        if let Some(path) = self.path.take() {
            self.folder.report(&path, error);
        }
        self.buffer = Vec::new();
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
    fn a_name_that_is_taken_is_passed_over() {
        let dir = tempfile::tempdir().unwrap();
        let claim = || Folder::create(dir.path()).unwrap().claim("same", "server").unwrap();
        let first = claim();
        fs::write(&first, "earlier").unwrap();
        assert_ne!(claim(), first);
        assert_eq!(fs::read_to_string(first).unwrap(), "earlier");
    }
}
