//! `.NAME.eddy-part`, in which a file grows until it is whole.
//!
//! It holds nothing but the file's bytes, each at its offset. They are hashed before they are kept.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cap_fs_ext::MetadataExt;
use cap_std::fs::{Dir, OpenOptions};

use super::cursor::open_file;
use super::{attributes, held};
use crate::copy::blocks::{self, BlockFile};
use crate::copy::digest::{BLOCK, ZEROS, block_length};
use crate::copy::manifest::{Attributes, FileVersion};
use crate::copy::path::{os_name, part_name};
use crate::part_file::{PartFile, WRITE_BACK_BYTES};

/// The lock is tried so often, a pause apart. A copy whose peer has gone lets go of it within a second.
const LOCK_ATTEMPTS: u32 = 100;
const OPEN_ATTEMPTS: u32 = 3;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

fn is_busy() -> io::Error {
    io::Error::new(ErrorKind::ResourceBusy, "another copy is writing to it")
}

/// An unfinished file, which this copy alone writes while it has the lock.
pub(super) struct Part {
    folder: Arc<Dir>,
    name: Vec<u8>,
    file: Arc<PartFile>,
    /// As it was when it was opened.
    pub(super) metadata: Metadata,
    /// Its version when the lock was given up.
    released: Option<FileVersion>,
    written: u64,
}

impl Part {
    /// Opens or creates the part of the file called `name`.
    pub(super) fn open(folder: Arc<Dir>, name: &[u8]) -> io::Result<Self> {
        let (name, mut attempts) = (part_name(name), 1..OPEN_ATTEMPTS);
        loop {
            let file = match open_file(&folder, &name, options().create_new(true)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    open_existing(&folder, &name)
                }
                created => created,
            };
            match file.and_then(|file| Self::locked(folder.clone(), name.clone(), file)) {
                // Another copy has just given it its name.
                Err(error) if error.kind() == ErrorKind::NotFound && attempts.next().is_some() => {}
                opened => return opened,
            }
        }
    }

    /// Opens a [finished](Self::finish) part again, unless another copy has touched it. `None` if
    /// that copy has given this very part its name.
    pub(super) fn reopen(
        folder: Arc<Dir>,
        name: &[u8],
        version: FileVersion,
    ) -> io::Result<Option<Self>> {
        let file = open_file(&folder, &part_name(name), &mut options());
        let is_named = || {
            held::open(&folder, name)
                .is_some_and(|it| FileVersion::of(&it.metadata).is_renamed(version))
        };
        match file.and_then(|file| Self::locked(folder.clone(), part_name(name), file)) {
            Ok(part) if FileVersion::of(&part.metadata) == version => Ok(Some(part)),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ if is_named() => Ok(None),
            _ => Err(is_busy()),
        }
    }

    fn locked(folder: Arc<Dir>, name: Vec<u8>, file: File) -> io::Result<Self> {
        let metadata = lock(&folder, &name, &file)?;
        Ok(Self { folder, name, file: PartFile::new(file), metadata, released: None, written: 0 })
    }

    pub(super) fn file(&self) -> &File {
        &self.file.data
    }

    /// What an earlier copy has left in it.
    pub(super) fn held(&self) -> io::Result<Option<BlockFile>> {
        (self.metadata.len() > 0).then(|| BlockFile::new(self.file().try_clone()?)).transpose()
    }

    /// Lets a rerun take over. The peer may have been killed, which its silence would show much later.
    pub(super) fn release(&mut self) {
        if self.released.is_none() {
            self.released = self.file().metadata().ok().as_ref().map(FileVersion::of);
            self.released.inspect(|_| unlock(self.file()));
        }
    }

    /// Takes the lock back, unless another copy has touched the part.
    pub(super) fn reclaim(&mut self) -> io::Result<()> {
        if let Some(version) = self.released {
            if FileVersion::of(&lock(&self.folder, &self.name, self.file())?) != version {
                unlock(self.file());
                return Err(is_busy());
            }
            self.released = None;
        }
        Ok(())
    }

    pub(super) fn write(&mut self, offset: u64, data: &[u8]) -> io::Result<()> {
        blocks::write_at(self.file(), offset, data)?;
        let before = self.written;
        self.written += data.len() as u64;
        if before / WRITE_BACK_BYTES != self.written / WRITE_BACK_BYTES {
            self.file.start_write_back(None);
        }
        Ok(())
    }

    /// Leaves a hole, except where an earlier copy may have written.
    pub(super) fn write_zeros(&mut self, offset: u64, length: u64) -> io::Result<()> {
        let end = self.metadata.len().min(offset + length);
        (offset..end)
            .step_by(BLOCK)
            .try_for_each(|at| self.write(at, &ZEROS[..block_length(end, at)]))
    }

    /// Gives it its length and date, and closes it. Its owner can still open it.
    pub(super) fn finish(&self, size: u64, wanted: Attributes) -> io::Result<FileVersion> {
        let mut metadata = self.file().metadata()?;
        if metadata.len() != size {
            self.file().set_len(size)?;
            metadata = self.file().metadata()?;
        }
        attributes::apply(
            self.file(),
            &metadata,
            Attributes { mode: wanted.mode | 0o600, ..wanted },
        )?;
        // Only this handle learns of a failure of the write-back that it has started.
        if self.written >= WRITE_BACK_BYTES {
            self.file.sync()?;
        }
        Ok(FileVersion::of(&self.file().metadata()?))
    }

    pub(super) fn rename(&self, name: &[u8]) -> io::Result<()> {
        self.folder.rename(os_name(&self.name)?, &self.folder, os_name(name)?)
    }

    pub(super) fn discard(mut self) {
        _ = self.reclaim().and_then(|()| self.folder.remove_file(os_name(&self.name)?));
    }
}

/// The write-back thread may keep the handle for a while.
impl Drop for Part {
    fn drop(&mut self) {
        if self.written >= WRITE_BACK_BYTES {
            unlock(self.file());
        }
    }
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    cap_std::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // FILE_SHARE_READ and FILE_SHARE_DELETE, which stand in for the lock.
    #[cfg(windows)]
    cap_std::fs::OpenOptionsExt::share_mode(&mut options, 1 | 4);
    options.write(true);
    options
}

fn open_existing(folder: &Dir, name: &[u8]) -> io::Result<File> {
    let unusable = || {
        let name = String::from_utf8_lossy(name);
        io::Error::other(format!("{name} is in the way, and is no unfinished copy of this user"))
    };
    let found = folder.symlink_metadata(os_name(name)?)?;
    if !found.is_file() {
        return Err(unusable());
    }
    // A copy that was killed just before the rename has left the final permissions.
    if found.nlink() == 1 {
        attributes::grant(folder, os_name(name)?, &found, 0o600);
    }
    let file = open_file(folder, name, &mut options())?;
    let metadata = cap_std::fs::Metadata::from_file(&file)?;
    let is_usable = metadata.is_file()
        && metadata.nlink() == 1
        && !is_planted(&metadata, &folder.dir_metadata()?);
    if is_usable { Ok(file) } else { Err(unusable()) }
}

/// Whether another user has put the file in a folder that several may write to.
#[cfg(unix)]
fn is_planted(file: &cap_std::fs::Metadata, folder: &cap_std::fs::Metadata) -> bool {
    use cap_std::fs::MetadataExt;
    folder.mode() & 0o022 != 0
        && ![rustix::process::geteuid().as_raw(), folder.uid()].contains(&file.uid())
}

#[cfg(not(unix))]
fn is_planted(_: &cap_std::fs::Metadata, _: &cap_std::fs::Metadata) -> bool {
    false
}

/// Waits for the lock, and returns the file's metadata. The error is `NotFound` if the last holder
/// has renamed it.
fn lock(folder: &Dir, name: &[u8], file: &File) -> io::Result<Metadata> {
    let mut attempts = 1..LOCK_ATTEMPTS;
    while !try_lock(file) {
        attempts.next().ok_or_else(is_busy)?;
        thread::sleep(LOCK_PAUSE);
    }
    let (metadata, named) = (file.metadata()?, folder.symlink_metadata(os_name(name)?));
    #[cfg(unix)]
    let is_same = |named: cap_std::fs::Metadata| {
        named.ino() == std::os::unix::fs::MetadataExt::ino(&metadata)
    };
    #[cfg(not(unix))]
    let is_same = |_| true;
    if named.is_ok_and(is_same) {
        Ok(metadata)
    } else {
        Err(io::Error::new(ErrorKind::NotFound, is_busy()))
    }
}

/// A file system without locks is still usable.
#[cfg(unix)]
fn try_lock(file: &File) -> bool {
    use rustix::fs::{FlockOperation, flock};
    flock(file, FlockOperation::NonBlockingLockExclusive) != Err(rustix::io::Errno::WOULDBLOCK)
}

#[cfg(not(unix))]
fn try_lock(_: &File) -> bool {
    true
}

fn unlock(_file: &File) {
    #[cfg(unix)]
    let _ = rustix::fs::flock(_file, rustix::fs::FlockOperation::Unlock);
}
