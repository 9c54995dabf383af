//! Where a download goes.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use bytes::Bytes;
use http::Uri;
use tokio::sync::oneshot;

use crate::error::FileError;
use crate::fs::{self, durable};
use crate::partial::{Held, Partial};
use crate::record::Checkpoint;
use crate::sha256::Sha256;
use crate::source::Source;
use crate::writer::Writer;

/// A regular file, which is replaced only by [`commit`](Self::commit), or a stream that is written
/// as it is. Dropping it leaves only what can be resumed.
#[derive(Debug)]
pub struct Output {
    name: PathBuf,
    partial: Option<Partial>,
    stream: Option<File>,
    writer: Writer,
    /// Whether a regular file is written on a thread of its own.
    has_thread: bool,
    /// The hash of all that it holds, if that is wanted and has all passed through here.
    sha256: Option<Sha256>,
}

impl Output {
    /// The file at `path`, after any symbolic links. A device or a pipe is written as a stream.
    ///
    /// # Errors
    ///
    /// If it is a folder or may not be written, or if another download to it is under way.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::new(path, has_spare_core(), |output| {
            if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
                return Err(ErrorKind::IsADirectory.into());
            }
            match durable::file_to_replace(path)? {
                Some(target) => Partial::open(target).map(|it| output.partial = Some(it)),
                None => output.attach(File::options().append(true).open(path)?),
            }
        })
    }

    /// The regular file at `path` itself, for a name that comes from elsewhere. It follows no link,
    /// and takes no thread, so that many can be open.
    pub fn regular_file(path: &Path) -> Result<Self, FileError> {
        Self::new(path, false, |output| {
            if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
                return Err(io::Error::other("it exists and is not a regular file"));
            }
            Partial::open(path.into()).map(|it| output.partial = Some(it))
        })
    }

    /// A file that is open already, such as standard output. Errors call it by the `name`.
    pub fn stream(file: File, name: &Path) -> Result<Self, FileError> {
        Self::new(name, has_spare_core(), |output| output.attach(file))
    }

    fn new(
        name: &Path,
        has_thread: bool,
        open: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> Result<Self, FileError> {
        let mut output = Self {
            name: name.into(),
            partial: None,
            stream: None,
            writer: Writer::Closed,
            has_thread,
            sha256: None,
        };
        open(&mut output).map_err(|error| output.failed(error))?;
        Ok(output)
    }

    fn attach(&mut self, stream: File) -> io::Result<()> {
        let is_file = stream.metadata().is_ok_and(|metadata| metadata.is_file());
        let is_quick = fs::is_null(&stream) || (is_file && !self.has_thread);
        fs::widen_pipe(&stream);
        let own = stream.try_clone()?;
        self.writer = if is_quick { Writer::new(own, false) } else { Writer::for_stream(own) }?;
        self.stream = Some(stream);
        Ok(())
    }

    /// Its path, or the name of its stream.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Whether it is a file that is replaced at the end, and so can be resumed.
    pub fn is_regular_file(&self) -> bool {
        self.partial.is_some()
    }

    /// Whether it is a terminal.
    pub fn is_terminal(&self) -> bool {
        self.stream.as_ref().is_some_and(File::is_terminal)
    }

    /// The folder that is to be [synced](Self::sync_folder) after a commit.
    pub fn folder(&self) -> Option<PathBuf> {
        self.partial.as_ref().map(|partial| partial.folder().into())
    }

    /// Makes the names of committed files durable. One call serves all files of a folder.
    pub fn sync_folder(folder: &Path) -> Result<(), FileError> {
        durable::sync_folder(folder).map_err(|error| FileError::new("sync", folder, error))
    }

    /// How many bytes an unfinished download has.
    pub fn unfinished(&self) -> u64 {
        self.partial.as_ref().map_or(0, Partial::length)
    }

    /// Whether writing would replace any bytes, of the file or of an unfinished download.
    pub fn has_content(&self) -> bool {
        self.existing().is_some()
    }

    pub(crate) fn existing(&self) -> Option<File> {
        let file = self.partial.as_ref()?.open_held().ok();
        file.filter(|file| file.metadata().is_ok_and(|it| it.len() > 0))
    }

    /// Checks what earlier runs have left of `uri`.
    pub(crate) async fn held(&self, uri: Uri) -> Result<Held, FileError> {
        let Some(partial) = self.partial.clone() else { return Ok(Held::Nothing) };
        let held = blocking(move || partial.examine(&uri)).await;
        held.map_err(|error| FileError::new("check", &self.name, error))
    }

    /// Keeps those of its first `length` bytes that match a `list` of hashes.
    pub(crate) async fn adopt(&self, length: u64, list: Bytes) -> Result<Checkpoint, FileError> {
        let Some(partial) = self.partial.clone() else { return Ok(Checkpoint::default()) };
        blocking(move || partial.adopt(length, &list)).await.map_err(|error| self.failed(error))
    }

    /// Leaves the file as it is, because it is whole.
    pub(crate) fn keep_target(&mut self) {
        self.discard();
        self.sha256 = None;
    }

    /// Hashes what is written from here on, so that [`sha256`](Self::sha256) need not read it again.
    /// A stream cannot be hashed without this.
    pub fn hash_writes(&mut self) {
        self.sha256 = Some(Sha256::default());
    }

    /// The SHA-256 hash of all its content. No write may follow.
    pub async fn sha256(&mut self) -> Result<[u8; 32], FileError> {
        self.flush().await?;
        if let Some(hasher) = self.sha256.take() {
            return Ok(hasher.finish());
        }
        let file = self.partial.as_ref().map_or_else(|| File::open(&self.name), Partial::open_held);
        let hash = blocking(move || Sha256::of(file?)).await;
        hash.map_err(|error| FileError::new("check", &self.name, error))
    }

    /// Leaves the file as it was, and drops what has arrived, since it is wrong.
    pub fn discard(&mut self) {
        self.partial.take().iter().for_each(Partial::discard);
    }

    /// Empties it for content that cannot be resumed. This or
    /// [`Download::start`](crate::Download::start) comes before the first write.
    pub fn start(&mut self) -> Result<(), FileError> {
        self.begin(None, Checkpoint::default())
    }

    /// Keeps only `kept` of an unfinished download.
    pub(crate) fn begin(
        &mut self,
        source: Option<Source>,
        kept: Checkpoint,
    ) -> Result<(), FileError> {
        let Some(partial) = &self.partial else { return Ok(()) };
        self.sha256.take_if(|_| kept.length > 0);
        let writer = partial.writer(source, kept).and_then(|it| Writer::new(it, self.has_thread));
        self.writer = writer.map_err(|error| self.failed(error))?;
        Ok(())
    }

    /// Appends `data`.
    pub async fn write(&mut self, data: Bytes) -> Result<(), FileError> {
        self.sha256.iter_mut().for_each(|hasher| hasher.update(&data));
        self.writer.write(data).await.map_err(|error| self.failed(error))
    }

    /// Waits until everything is written. No write may follow.
    pub async fn flush(&mut self) -> Result<(), FileError> {
        self.writer.finish().await.map_err(|error| self.failed(error))
    }

    /// Puts what has been written on the disk, in the file's place.
    pub async fn commit(mut self) -> Result<(), FileError> {
        self.flush().await?;
        let (partial, stream) = (self.partial.take(), self.stream.take());
        let stored = blocking(move || {
            partial.iter().try_for_each(Partial::commit)?;
            stream.iter().try_for_each(durable::sync_if_regular)
        });
        stored.await.map_err(|error| self.failed(error))
    }

    /// Like [`commit`](Self::commit), but replaces no file. `other_name` gives the next to try.
    pub async fn commit_as_new(
        mut self,
        mut other_name: impl FnMut() -> PathBuf,
    ) -> Result<(), FileError> {
        self.flush().await?;
        let Some(partial) = self.partial.take() else { return self.commit().await };
        let synced = blocking(move || partial.sync().map(|()| partial)).await;
        let partial = synced.map_err(|error| self.failed(error))?;
        loop {
            match partial.rename_to_new(&self.name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.name = other_name(),
                result => return result.map_err(|error| self.failed(error)),
            }
        }
    }

    /// Leaves the file as it was. Returns whether what has arrived is kept, to be resumed.
    pub async fn abandon(mut self) -> bool {
        let Some(partial) = self.partial.take() else { return false };
        _ = self.flush().await;
        partial.abandon()
    }

    fn failed(&self, error: io::Error) -> FileError {
        FileError::new("write to", &self.name, error)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.partial.take().map(Partial::abandon);
    }
}

/// Filling the page cache is worth a thread only if that can have a core to itself.
fn has_spare_core() -> bool {
    thread::available_parallelism().is_ok_and(|cores| cores.get() > 2)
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
