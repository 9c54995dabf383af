//! Writes the access log on a thread of its own, so that a slow disk or pipe holds up no request.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use eddy_http::AccessRecord;

use crate::failure::{Failure, note};
use crate::os;

/// The most bytes that wait to be written. Further lines are counted and dropped.
const MAX_QUEUED: usize = 8 << 20;
/// How long the exit waits for the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(super) struct AccessLog(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// `None` for standard output.
    path: Option<PathBuf>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    batch: Batch,
    /// Whether the writer has work, or is at it.
    is_busy: bool,
}

#[derive(Debug, Default, PartialEq)]
struct Batch {
    lines: Vec<u8>,
    dropped: u64,
    reopen: bool,
}

impl AccessLog {
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        let file = (path != Path::new("-")).then(|| path.to_owned());
        let log =
            Self(Arc::new(Shared { path: file, state: Mutex::default(), changed: Condvar::new() }));
        let writer = log.0.clone();
        let started = writer
            .open()
            .and_then(|file| std::thread::Builder::new().spawn(move || writer.run(file)));
        started.map(|_| log).map_err(|error| Failure::file("write the access log to", path, error))
    }

    /// Whether the log could be opened, as far as that shows without creating it.
    pub(super) fn check(path: &Path) -> Result<(), Failure> {
        let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let result = match path.metadata() {
            _ if path == Path::new("-") => Ok(()),
            // Opening a pipe waits for its reader.
            Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
            Ok(_) => File::options().append(true).open(path).map(drop),
            Err(_) => tempfile::tempfile_in(folder).map(drop),
        };
        result.map_err(|error| Failure::file("write the access log to", path, error))
    }

    pub(super) fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    pub(super) fn write(&self, record: &AccessRecord) {
        self.0.queue(|batch| match batch.lines.len() < MAX_QUEUED {
            true => _ = writeln!(batch.lines, "{record}"),
            false => batch.dropped += 1,
        });
    }

    /// Goes on in the file that has the name now, after a rotation.
    pub(super) fn reopen(&self) {
        self.0.queue(|batch| batch.reopen = true);
    }

    pub(super) fn flush(&self) {
        drop(self.0.changed.wait_timeout_while(self.0.lock(), FLUSH_TIMEOUT, |s| s.is_busy));
    }
}

impl Shared {
    fn open(&self) -> io::Result<File> {
        match &self.path {
            Some(path) => File::options().append(true).create(true).open(path),
            None => os::stdout(),
        }
    }

    fn queue(&self, change: impl FnOnce(&mut Batch)) {
        let mut state = self.lock();
        change(&mut state.batch);
        if !std::mem::replace(&mut state.is_busy, true) {
            self.changed.notify_all();
        }
    }

    fn next_batch(&self) -> Batch {
        let mut state = self.lock();
        while state.batch == Batch::default() {
            state.is_busy = false;
            self.changed.notify_all();
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        std::mem::take(&mut state.batch)
    }

    fn run(&self, mut file: File) {
        let mut was_failing = false;
        loop {
            let Batch { lines, dropped, reopen } = self.next_batch();
            if reopen {
                match self.open() {
                    Ok(new) => file = new,
                    Err(error) => note(format_args!("cannot reopen the access log: {error}")),
                }
            }
            let failure = file.write_all(&lines).err();
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                note(format_args!("cannot write the access log: {error}"));
            }
            was_failing = failure.is_some();
            if dropped > 0 {
                note(format_args!(
                    "the access log is written too slowly, and lacks {dropped} lines"
                ));
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
