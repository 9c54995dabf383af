//! Where the bodies go.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::partial::{Held, Partial};
use super::record::Checkpoint;
use super::source::Source;
use super::writer::Writer;
use crate::client::url::Url;
use crate::failure::Failure;
use crate::files::durable::{self, file_to_replace};
use crate::{files, os};

/// A regular file, which is replaced at the end, or a stream that is written as it is.
#[derive(Debug)]
pub(super) struct Output {
    name: PathBuf,
    partial: Option<Partial>,
    stream: Option<File>,
    writer: Writer,
    /// Whether a regular file is written on a thread of its own.
    has_thread: bool,
    /// Whether what has been written is the result even though the request has failed.
    holds_error_body: bool,
}

impl Output {
    pub(super) fn open(path: Option<&Path>) -> Result<Self, Failure> {
        let path = path.filter(|path| !files::is_standard(path));
        let mut output = Self::new(path.unwrap_or("standard output".as_ref()).into());
        match output.attach(path) {
            Ok(()) => Ok(output),
            Err(error) => Err(output.failed(error).advise("choose another place with -o")),
        }
    }

    /// A file in the output folder, which no symbolic link may lead out of.
    pub(super) fn in_folder(path: PathBuf) -> Result<Self, Failure> {
        let mut output = Self::new(path.clone());
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(output.failed(io::Error::other("it exists and is not a regular file")));
        }
        output.partial = Some(Partial::open(path).map_err(|error| output.failed(error))?);
        Ok(output)
    }

    fn new(name: PathBuf) -> Self {
        let (writer, has_thread, holds_error_body) = (Writer::Closed, false, false);
        Self { name, partial: None, stream: None, writer, has_thread, holds_error_body }
    }

    fn attach(&mut self, path: Option<&Path>) -> io::Result<()> {
        // Filling the page cache is worth a thread only if that can have a core to itself.
        self.has_thread = thread::available_parallelism().is_ok_and(|cores| cores.get() > 2);
        let stream = match path {
            None => os::stdout()?,
            Some(path)
                if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) =>
            {
                return Err(ErrorKind::IsADirectory.into());
            }
            Some(path) => match file_to_replace(path)? {
                Some(target) => return Partial::open(target).map(|it| self.partial = Some(it)),
                None => File::options().append(true).open(path)?,
            },
        };
        let is_file = stream.metadata().is_ok_and(|metadata| metadata.is_file());
        let is_quick = os::is_null(&stream) || (is_file && !self.has_thread);
        os::widen_pipe(&stream);
        self.writer = Writer::new(stream.try_clone()?, !is_quick)?;
        self.stream = Some(stream);
        Ok(())
    }

    pub(super) fn name(&self) -> std::path::Display<'_> {
        self.name.display()
    }

    pub(super) fn is_regular_file(&self) -> bool {
        self.partial.is_some()
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.stream.as_ref().is_some_and(File::is_terminal)
    }

    /// The folder that has to be synced after [`close`](Self::close).
    pub(super) fn folder(&self) -> Option<PathBuf> {
        self.partial.as_ref().map(|partial| partial.folder().into())
    }

    /// How many bytes an unfinished download has.
    pub(super) fn unfinished(&self) -> u64 {
        self.partial.as_ref().map_or(0, Partial::length)
    }

    /// The bytes that writing would replace, if there are any.
    pub(super) fn existing(&self) -> Option<File> {
        let file = self.partial.as_ref()?.open_held().ok();
        file.filter(|file| file.metadata().is_ok_and(|it| it.len() > 0))
    }

    /// Checks what earlier runs have left of `url`.
    pub(super) async fn held(&self, url: &Url) -> Result<Held, Failure> {
        let (Some(partial), url) = (self.partial.clone(), url.clone()) else {
            return Ok(Held::Nothing);
        };
        let held = blocking(move || partial.examine(&url)).await;
        held.map_err(|error| Failure::file("check", &self.name, error))
    }

    /// Leaves the file as it is, because it is whole.
    pub(super) fn keep_target(&mut self) {
        self.partial.take().iter().for_each(Partial::discard);
    }

    /// Keeps only `kept` of an unfinished download. This comes before the first write.
    pub(super) fn start(
        &mut self,
        source: Option<Source>,
        kept: Checkpoint,
    ) -> Result<(), Failure> {
        let Some(partial) = &self.partial else { return Ok(()) };
        let writer = partial.writer(source, kept).and_then(|it| Writer::new(it, self.has_thread));
        self.writer = writer.map_err(|error| self.failed(error))?;
        Ok(())
    }

    pub(super) async fn write(&mut self, data: Bytes) -> Result<(), Failure> {
        self.writer.write(data).await.map_err(|error| self.failed(error))
    }

    /// Waits until everything is written. No write may follow.
    pub(super) async fn flush(&mut self) -> Result<(), Failure> {
        self.writer.finish().await.map_err(|error| self.failed(error))
    }

    /// Like [`flush`](Self::flush), and has the file replaced although the download fails.
    pub(super) async fn keep_error_body(&mut self) -> Result<(), Failure> {
        self.flush().await?;
        self.holds_error_body = true;
        Ok(())
    }

    /// Puts a download that has succeeded on the disk, in the target's place.
    pub(super) async fn close(mut self, download: Result<(), Failure>) -> Result<(), Failure> {
        if download.is_err() && !self.holds_error_body {
            return self.abandon(download).await;
        }
        let (partial, stream) = (self.partial.take(), self.stream.take());
        let stored = blocking(move || {
            partial.iter().try_for_each(Partial::commit)?;
            stream.iter().try_for_each(durable::sync_if_regular)
        });
        stored.await.map_err(|error| self.failed(error)).and(download)
    }

    /// Like [`close`](Self::close), but replaces no file. `other_name` gives the next to try.
    pub(super) async fn close_as_new(
        mut self,
        download: Result<(), Failure>,
        mut other_name: impl FnMut() -> PathBuf,
    ) -> Result<(), Failure> {
        let is_wanted = download.is_ok() || self.holds_error_body;
        let Some(partial) = self.partial.take_if(|_| is_wanted) else {
            return self.abandon(download).await;
        };
        let synced = blocking(move || partial.sync().map(|()| partial)).await;
        let partial = synced.map_err(|error| self.failed(error))?;
        loop {
            match partial.rename_to_new(&self.name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.name = other_name(),
                result => return result.map_err(|error| self.failed(error)).and(download),
            }
        }
    }

    async fn abandon(mut self, download: Result<(), Failure>) -> Result<(), Failure> {
        let Some(partial) = self.partial.take() else { return download };
        // What has arrived need not be fetched again.
        _ = self.flush().await;
        match partial.abandon() {
            true => download.map_err(|failure| failure.advise("use --continue to resume")),
            false => download,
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

pub(super) fn sync_folder(folder: &Path) -> Result<(), Failure> {
    durable::sync_folder(folder).map_err(|error| Failure::file("sync", folder, error))
}

/// Waits for the disk on another thread, which holds up neither the connections nor other
/// downloads, or on this one if no other can be had.
async fn blocking<T: Send + 'static, F>(work: F) -> io::Result<T>
where
    F: FnOnce() -> io::Result<T> + Send + 'static,
{
    let ((give, take), (report, result)) = (mpsc::channel::<F>(), oneshot::channel());
    _ = thread::Builder::new().spawn(move || take.recv().map(|work| _ = report.send(work())));
    match give.send(work) {
        Ok(()) => result.await.map_err(io::Error::other)?,
        Err(mpsc::SendError(work)) => work(),
    }
}
