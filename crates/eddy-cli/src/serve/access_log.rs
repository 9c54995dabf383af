//! Writes the access log on a thread of its own, so that a slow disk or pipe holds up no request.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use eddy_http::AccessRecord;

use crate::failure::{Failure, note};
use crate::{files, os};

/// The most bytes that wait to be written. Further lines are counted and dropped.
const MAX_QUEUED: usize = 8 << 20;
/// How long the exit waits for the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the log goes for a word that nginx or Caddy has in place of a file. `./off` is a file.
pub(super) fn keyword(word: &str) -> Option<Option<&'static Path>> {
    match &*word.to_ascii_lowercase() {
        "off" | "false" | "none" | "discard" => Some(None),
        "-" | "stdout" => Some(Some(Path::new("-"))),
        "stderr" => Some(Some(Path::new("/dev/stderr"))),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Format {
    Combined,
    Json,
}

impl std::str::FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "combined" => Ok(Self::Combined),
            "json" => Ok(Self::Json),
            _ => Err("expected combined or json"),
        }
    }
}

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
        let file = (!files::is_standard(path)).then(|| path.to_owned());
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
            _ if files::is_standard(path) => Ok(()),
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

    pub(super) fn write(&self, record: &AccessRecord, format: Format) {
        self.0.queue(|batch| match format {
            _ if batch.lines.len() >= MAX_QUEUED => batch.dropped += 1,
            Format::Combined => _ = writeln!(batch.lines, "{record}"),
            Format::Json => _ = writeln!(batch.lines, "{}", record.json()),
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

    fn run(&self, file: File) {
        let (mut sink, mut is_stale) = (Sink::new(file), false);
        loop {
            let Batch { lines, dropped, reopen } = self.next_batch();
            // A failure may pass, so each batch tries again.
            if reopen || is_stale {
                let result = self.open().map(|new| sink.replace(new));
                is_stale = result.is_err();
                if let (Err(error), true) = (result, reopen) {
                    note(format_args!("cannot reopen the access log: {error}"));
                }
            }
            sink.append(&lines);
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

/// The open log. A full disk costs whole lines: the one that it tears is finished when there is
/// room again, so that the next is not glued to it.
struct Sink<W> {
    file: W,
    /// What is missing of the last line.
    torn: Vec<u8>,
    /// How many lines are lost, while writing fails.
    lost: Option<usize>,
}

impl<W: Write> Sink<W> {
    fn new(file: W) -> Self {
        Self { file, torn: Vec::new(), lost: None }
    }

    fn replace(&mut self, file: W) {
        // The rest of a line must not begin another file.
        _ = self.file.write_all(&std::mem::take(&mut self.torn));
        self.file = file;
    }

    fn append(&mut self, lines: &[u8]) {
        if lines.is_empty() {
            return;
        }
        let (torn, mut rest) = (std::mem::take(&mut self.torn), lines);
        let mut rest_of_torn = &torn[..];
        let result = self.write(&mut rest_of_torn).and_then(|()| self.write(&mut rest));
        let Err(error) = result else {
            if let Some(lost) = self.lost.take() {
                note(format_args!("the access log is written again, and lacks {lost} lines"));
            }
            return;
        };
        let written = &lines[..lines.len() - rest.len()];
        let mut unwritten = rest.split_inclusive(|&byte| byte == b'\n');
        let is_torn = written.last().is_some_and(|&byte| byte != b'\n');
        self.torn =
            if is_torn { unwritten.next().unwrap_or_default() } else { rest_of_torn }.into();
        if self.lost.is_none() {
            note(format_args!("cannot write the access log: {error}"));
        }
        *self.lost.get_or_insert(0) += unwritten.count();
    }

    /// Leaves in `bytes` what it could not write.
    fn write(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => *bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A disk with so much room.
    struct Disk(Vec<u8>, usize);

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.write(&bytes[..bytes.len().min(self.1 - self.0.len())])
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_full_disk_costs_whole_lines() {
        for (room, kept, lost) in [(0, "", 4), (4, "one\n", 3), (5, "one\ntwo\n", 2)] {
            let mut sink = Sink::new(Disk(Vec::new(), room));
            sink.append(b"one\ntwo\nthree\n");
            sink.append(b"four\n");
            assert_eq!(sink.lost, Some(lost));
            sink.file.1 = usize::MAX;
            sink.append(b"five\n");
            assert_eq!((sink.file.0, sink.lost), (format!("{kept}five\n").into(), None));
        }
    }
}
