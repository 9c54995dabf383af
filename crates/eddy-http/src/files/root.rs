//! Decides which files a request can reach, and opens them.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use super::open::{self, Opened, Opener};

#[derive(Clone, Debug)]
pub(super) struct Root {
    /// Canonical.
    folder: PathBuf,
    hidden: Arc<RwLock<Hidden>>,
    pub(super) dot_files: bool,
    pub(super) opener: Opener,
}

#[derive(Debug, Default)]
struct Hidden {
    /// Where the hidden paths led when they were hidden.
    targets: BTreeSet<PathBuf>,
    /// Those that pass through the folder, as they were given. A link in them may change.
    names: BTreeSet<PathBuf>,
}

impl Hidden {
    fn covers(&self, target: &Path) -> bool {
        self.targets.iter().any(|hidden| target.starts_with(hidden))
            || self
                .names
                .iter()
                .flat_map(|name| name.canonicalize())
                .any(|now| target.starts_with(now))
    }
}

/// A folder or a regular file, as it was when it was opened.
#[derive(Debug)]
pub(super) struct Entry {
    /// `None` for a folder.
    pub(super) file: Option<Opened>,
    pub(super) metadata: Metadata,
    /// A file's absolute path, unless a link led to it.
    pub(super) direct: Option<PathBuf>,
}

impl Root {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        let folder = folder.canonicalize()?;
        if !folder.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        Ok(Self { folder, hidden: Arc::default(), dot_files: false, opener: open::NATIVE })
    }

    pub(super) fn hide(&self, path: &Path) -> io::Result<()> {
        let name = std::path::absolute(path)?;
        // A log that has just been rotated is about to appear again.
        let target = name.canonicalize().or_else(|error| {
            let (folder, file) = name.parent().zip(name.file_name()).ok_or(error)?;
            folder.canonicalize().map(|folder| folder.join(file))
        })?;
        let is_inside = name
            .ancestors()
            .flat_map(Path::canonicalize)
            .any(|step| step.starts_with(&self.folder));
        let mut hidden = self.hidden.write().unwrap_or_else(PoisonError::into_inner);
        hidden.targets.insert(target);
        hidden.names.extend(is_inside.then_some(name));
        Ok(())
    }

    /// What may not be served is not found, so that the answer does not reveal it.
    pub(super) fn open(&self, requested: &Path) -> io::Result<Entry> {
        let target = self.resolve(requested).ok_or(ErrorKind::NotFound)?;
        // Opening a pipe or a device can block, or have effects.
        let metadata = target.symlink_metadata()?;
        if metadata.is_dir() {
            return Ok(Entry { file: None, metadata, direct: None });
        }
        let opened = metadata.is_file().then(|| (self.opener)(&target));
        let opened = opened.ok_or(ErrorKind::NotFound)??;
        let metadata =
            Some(opened.file.metadata()?).filter(Metadata::is_file).ok_or(ErrorKind::NotFound)?;
        let direct = (target == self.folder.join(requested)).then_some(target);
        Ok(Entry { file: Some(opened), metadata, direct })
    }

    /// Whether a target that was served once has surely not been hidden since. This does not
    /// block, so it cannot tell while there are hidden names whose links may have changed.
    pub(super) fn is_plainly_visible(&self, target: &Path) -> bool {
        let hidden = self.hidden.read().unwrap_or_else(PoisonError::into_inner);
        let target = target.as_os_str().as_encoded_bytes();
        let may_cover =
            |hidden: &PathBuf| target.starts_with(hidden.as_os_str().as_encoded_bytes());
        hidden.names.is_empty() && !hidden.targets.iter().any(may_cover)
    }

    /// Both the name that was asked for and the one that links lead to must be visible.
    pub(super) fn resolve(&self, requested: &Path) -> Option<PathBuf> {
        if !self.is_visible(requested) {
            return None;
        }
        let target = self.folder.join(requested).canonicalize().ok()?;
        let hidden = self.hidden.read().unwrap_or_else(PoisonError::into_inner);
        let allowed =
            self.is_visible(target.strip_prefix(&self.folder).ok()?) && !hidden.covers(&target);
        allowed.then_some(target)
    }

    fn is_visible(&self, relative: &Path) -> bool {
        relative.components().all(|component| match component {
            Component::Normal(name) => self.dot_files || !name.as_encoded_bytes().starts_with(b"."),
            other => other == Component::CurDir,
        })
    }
}
