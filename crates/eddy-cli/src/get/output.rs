//! Where the bodies go.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tokio::task::spawn_blocking;

use super::partial::Partial;
use super::prefix::Prefix;
use super::resume::{Resumption, Source};
use super::writer::Writer;
use crate::client::url::Url;
use crate::failure::Failure;
use crate::{files, os};

/// A regular file, which is replaced at the end, or a stream that is written as it is.
#[derive(Debug)]
pub(super) struct Output {
    name: PathBuf,
    partial: Option<Partial>,
    writer: Writer,
    is_terminal: bool,
}

impl Output {
    pub(super) fn open(path: Option<&Path>) -> Result<Self, Failure> {
        let path = path.filter(|path| !files::is_standard(path));
        let name = path.unwrap_or("standard output".as_ref());
        let open = || {
            let (file, partial) = path.map_or_else(|| Ok((os::stdout()?, None)), open_path)?;
            let (is_terminal, writer) = (file.is_terminal(), Writer::new(file)?);
            io::Result::Ok(Self { name: name.into(), partial, writer, is_terminal })
        };
        open().map_err(|error| {
            Failure::file("write to", name, error).advise("choose another place with -o")
        })
    }

    /// A file in the output folder, which no symbolic link may lead out of.
    pub(super) fn in_folder(path: PathBuf) -> Result<Self, Failure> {
        let open = || {
            if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
                return Err(io::Error::other("it exists and is not a regular file"));
            }
            let partial = Partial::open(path.clone())?;
            Ok((Writer::Direct(partial.handle()?), Some(partial)))
        };
        let (writer, partial) = open().map_err(|error| Failure::file("write to", &path, error))?;
        Ok(Self { name: path, partial, writer, is_terminal: false })
    }

    pub(super) fn is_regular_file(&self) -> bool {
        self.partial.is_some()
    }

    /// How to go on with an unfinished download of `url`, if there is one.
    pub(super) fn resumption(&self, url: &Url) -> Option<Resumption> {
        self.partial.as_ref()?.resumption(url)
    }

    /// What the file to be replaced holds.
    pub(super) fn prefix(&self) -> Result<Option<Prefix>, Failure> {
        Prefix::open(&self.name).map_err(|error| Failure::file("read", &self.name, error))
    }

    /// Makes a copy of `prefix` the unfinished download, so that a failure leaves the original.
    pub(super) async fn adopt(&mut self, prefix: Prefix, source: Source) -> Result<(), Failure> {
        self.restart(Some(source))?;
        let Some(partial) = &self.partial else { return Ok(()) };
        let mut copy = partial.handle().map_err(|error| self.failed(error))?;
        // The connection must stay alive meanwhile.
        let copied =
            spawn_blocking(move || io::copy(&mut prefix.file.take(prefix.length), &mut copy));
        copied.await.unwrap_or_else(|error| Err(error.into())).map(drop).map_err(|e| self.failed(e))
    }

    /// Leaves the file as it is, because it is whole.
    pub(super) fn keep_target(&mut self) {
        self.partial.take().iter().for_each(Partial::discard);
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// Forgets an earlier partial download. This or `resume_at` comes before the first write.
    pub(super) fn restart(&mut self, source: Option<Source>) -> Result<(), Failure> {
        let result = self.partial.as_mut().map_or(Ok(()), |partial| partial.restart(source));
        result.map_err(|error| self.failed(error))
    }

    pub(super) fn resume_at(&mut self, offset: u64) -> Result<(), Failure> {
        let result = self.partial.as_mut().map_or(Ok(()), |partial| partial.truncate(offset));
        result.map_err(|error| self.failed(error))
    }

    pub(super) async fn write(&mut self, data: Bytes) -> Result<(), Failure> {
        self.writer.write(data).await.map_err(|error| self.failed(error))
    }

    /// Waits until everything is written. No write may follow.
    pub(super) async fn flush(&mut self) -> Result<(), Failure> {
        self.writer.finish().await.map_err(|error| self.failed(error))
    }

    /// Chooses another file in the same folder for the download to become.
    pub(super) fn retarget(&mut self, path: PathBuf) {
        if let Some(partial) = &mut self.partial {
            partial.retarget(path.clone());
        }
        self.name = path;
    }

    /// Replaces the target if the download succeeded.
    pub(super) fn close(mut self, download: Result<(), Failure>) -> Result<(), Failure> {
        let Some(partial) = self.partial.take() else { return download };
        match download {
            Ok(()) => partial.commit().map_err(|error| self.failed(error)),
            Err(failure) if partial.abandon() => Err(failure.advise("use --continue to resume")),
            Err(failure) => Err(failure),
        }
    }

    fn failed(&self, error: io::Error) -> Failure {
        Failure::file("write to", &self.name, error)
    }
}

/// A download that is cancelled leaves only what can be resumed.
impl Drop for Output {
    fn drop(&mut self) {
        self.partial.take().map(Partial::abandon);
    }
}

/// Whether both paths lead to one regular file, which need not exist yet.
pub(super) fn is_same_file(first: &Path, second: &Path) -> bool {
    let locate = |path: &Path| {
        let path = file_to_replace(path).ok().flatten().filter(|_| !files::is_standard(path))?;
        let folder = std::path::absolute(&path).ok()?.parent()?.canonicalize().ok()?;
        Some(folder.join(path.file_name()?))
    };
    locate(first).is_some_and(|first| Some(first) == locate(second))
}

fn open_path(path: &Path) -> io::Result<(File, Option<Partial>)> {
    if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(ErrorKind::IsADirectory.into());
    }
    match file_to_replace(path)? {
        Some(target) => {
            Partial::open(target).and_then(|partial| Ok((partial.handle()?, Some(partial))))
        }
        None => Ok((File::options().append(true).open(path)?, None)),
    }
}

/// Follows symbolic links to a regular file or a free name. Anything else cannot be replaced:
/// a device, a pipe, or an open descriptor such as `/dev/stdout`.
fn file_to_replace(path: &Path) -> io::Result<Option<PathBuf>> {
    const MAX_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if path.starts_with("/dev/fd") || path.starts_with("/proc") {
            return Ok(None);
        }
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_symlink() => {
                path = path.with_file_name("").join(fs::read_link(&path)?)
            }
            Ok(metadata) => return Ok(metadata.is_file().then_some(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("too many symbolic links"))
}
