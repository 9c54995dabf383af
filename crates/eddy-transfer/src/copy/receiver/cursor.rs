//! Opens folders and files below the destination, and follows no link on the way.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};

use crate::copy::path::{TreePath, os_name};

/// It keeps the last folder open, since the next entry is mostly in the same one or just below.
pub(super) struct Cursor {
    anchor: Arc<Dir>,
    last: (TreePath, Arc<Dir>),
}

impl Cursor {
    pub(super) fn new(anchor: Arc<Dir>) -> Self {
        Self { last: (TreePath::default(), anchor.clone()), anchor }
    }

    pub(super) fn open(&mut self, folder: &TreePath) -> io::Result<Arc<Dir>> {
        if self.last.0 != *folder {
            let (depth, start) = match folder.is_within(&self.last.0) {
                true => (self.last.0.names().count(), &self.last.1),
                false => (0, &self.anchor),
            };
            let step =
                |parent: Arc<Dir>, name| parent.open_dir_nofollow(os_name(name)?).map(Arc::new);
            self.last = (folder.clone(), folder.names().skip(depth).try_fold(start.clone(), step)?);
        }
        Ok(self.last.1.clone())
    }

    /// A handle that can be synced, and whose attributes can be set.
    pub(super) fn open_as_file(&mut self, folder: &TreePath) -> io::Result<File> {
        let mut options = OpenOptions::new();
        cap_fs_ext::OpenOptionsMaybeDirExt::maybe_dir(options.read(true), true);
        Ok(self.open(folder)?.open_with(".", &options)?.into_std())
    }

    /// Makes `folder`, and those above it that are missing.
    pub(super) fn create(&mut self, folder: &TreePath) -> io::Result<()> {
        let mut path = TreePath::default();
        for name in folder.names() {
            match self.open(&path)?.create_dir(os_name(name)?) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => path = path.join(name)?,
            }
        }
        self.open(folder).map(drop)
    }
}

/// Opens `name` itself. It does not wait if that is a pipe.
pub(super) fn open_file(folder: &Dir, name: &[u8], options: &mut OpenOptions) -> io::Result<File> {
    let options = options.read(true).follow(FollowSymlinks::No).nonblock(true);
    Ok(folder.open_with(os_name(name)?, options)?.into_std())
}
