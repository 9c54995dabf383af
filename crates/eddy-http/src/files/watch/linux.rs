//! The two questions that the server asks of inotify.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::inotify::WatchFlags;

use super::inotify::{Inotify, Watched};

/// Takes the descriptors, while the system still has some to give.
pub(crate) fn prepare() {
    Inotify::get();
}

/// Tells a write to a file from a change of its name or rights, which move its time of change alike.
#[derive(Debug)]
pub(crate) struct Watch(Watched);

impl Watch {
    /// `None` if the system has no more watches. This blocks.
    pub(crate) fn new(file: &File) -> Option<Self> {
        let link = format!("/proc/self/fd/{}", file.as_raw_fd());
        // Earlier events of the same file are not this watch's.
        let inotify = Inotify::get().inspect(|inotify| inotify.read())?;
        inotify.watch(link.as_ref(), WatchFlags::MODIFY).map(Self)
    }

    /// Whether this machine has changed the file's names or rights, and not written to it.
    /// Another machine's changes make no event.
    pub(crate) fn is_unwritten(&self) -> bool {
        Inotify::get().inspect(|inotify| inotify.read());
        !self.0.is_written() && self.0.is_otherwise_changed()
    }
}

/// Tells with one system call that nothing on the path to a file has changed, however long the path.
#[derive(Debug)]
pub(crate) struct PathWatch {
    inodes: Box<[Watched]>,
    mounts: u64,
}

impl PathWatch {
    /// Watches a `file` and each folder above it. `None` if one may not be read, or the system
    /// has no more watches. This blocks.
    pub(crate) fn new(file: &Path) -> Option<Self> {
        let inotify = Inotify::get()?;
        inotify.catch_up();
        let mounts = inotify.mounts();
        let kinds = |path| match path {
            _ if path == file => WatchFlags::MODIFY,
            _ if Some(path) == file.parent() => {
                WatchFlags::ONLYDIR | WatchFlags::CREATE | WatchFlags::MOVED_TO
            }
            _ => WatchFlags::ONLYDIR,
        };
        // From the top, so that the move of a folder shows whenever it happens.
        let paths = Vec::from_iter(file.ancestors()).into_iter().rev();
        let inodes = paths.map(|path| inotify.watch(path, kinds(path) | WatchFlags::DONT_FOLLOW));
        Some(Self { inodes: inodes.collect::<Option<_>>()?, mounts })
    }

    /// Whether none of them has been moved, replaced, written to or given other rights, no compressed
    /// file has appeared and nothing has been mounted. `None` if it cannot tell at this instant.
    pub(crate) fn is_unchanged(&self) -> Option<bool> {
        let inotify = Inotify::get().filter(|inotify| inotify.catch_up())?;
        let is_changed = |inode: &Watched| inode.is_written() || inode.is_otherwise_changed();
        Some(inotify.mounts() == self.mounts && !self.inodes.iter().any(is_changed))
    }
}
