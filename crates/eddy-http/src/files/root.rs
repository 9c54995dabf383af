//! Decides which files a request can reach, and opens them.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use super::holes::Extent;
use super::open::{self, Opened, Opener};
use super::representation::Sample;
use super::version::Version;
use super::watch::Watch;
use super::{precompressed, secrets};

/// RFC 8615 §3.
const WELL_KNOWN: &str = ".well-known";

#[derive(Clone, Debug)]
pub(super) struct Root {
    /// Canonical.
    pub(super) folder: PathBuf,
    hidden: Arc<RwLock<Hidden>>,
    pub(super) dot_files: bool,
    pub(super) precompressed: bool,
    pub(super) opener: Opener,
}

#[derive(Debug, Default)]
struct Hidden {
    /// Where the hidden paths led when they were hidden.
    targets: BTreeSet<PathBuf>,
    /// Those that pass through the folder, as they were given. A link in them may change.
    names: BTreeSet<PathBuf>,
}

/// Who asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    Anybody,
    /// Also gets what only its owner may read.
    Trusted,
}

/// The error for a file that exists and is not served. It says why, for the log alone.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Withheld(&'static str);

fn withhold<T>(reason: &'static str) -> io::Result<T> {
    Err(io::Error::new(ErrorKind::PermissionDenied, Withheld(reason)))
}

#[derive(Debug)]
pub(super) enum Entry {
    Folder(PathBuf),
    File(Found),
}

/// A regular file, as it was when it was opened.
#[derive(Debug)]
pub(super) struct Found {
    pub(super) opened: Opened,
    pub(super) sample: Sample,
    pub(super) watch: Option<Watch>,
    pub(super) extent: Extent,
    /// Absolute, and without links.
    pub(super) target: PathBuf,
    /// Whether anybody may have it, and no link led to it.
    pub(super) is_plain: bool,
}

impl Found {
    /// Prepares for sending it piece by piece. This blocks.
    pub(super) fn stream(&mut self) {
        self.sample.forget_content();
        // A write from before the watch began would go unseen.
        let is_same = || {
            self.opened.file.metadata().is_ok_and(|it| Version::from(&it) == self.sample.version)
        };
        self.watch = Watch::new(&self.opened.file).filter(|_| is_same());
    }
}

impl Root {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        let folder = folder.canonicalize()?;
        if !folder.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        let (hidden, opener) = (Arc::default(), open::NATIVE);
        Ok(Self { folder, hidden, dot_files: false, precompressed: false, opener })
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

    /// Whether a target that was served once has surely not been hidden since. This does not
    /// block, so it cannot tell while there are hidden names whose links may have changed.
    pub(super) fn is_plainly_visible(&self, target: &Path) -> bool {
        let hidden = self.hidden.read().unwrap_or_else(PoisonError::into_inner);
        let target = target.as_os_str().as_encoded_bytes();
        let may_cover =
            |hidden: &PathBuf| target.starts_with(hidden.as_os_str().as_encoded_bytes());
        hidden.names.is_empty() && !hidden.targets.iter().any(may_cover)
    }

    /// Whether the answer for a file depends on `accept-encoding`. The path is relative to the folder,
    /// or absolute. This blocks.
    pub(super) fn has_compressed_form(&self, path: &Path) -> bool {
        self.precompressed && precompressed::exists_for(&self.folder.join(path))
    }

    /// Whether `path` is a folder that anybody may enter, and no link.
    pub(super) fn is_public_folder(path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|it| it.is_dir() && !is_owner_only(&it))
    }

    /// The folder as one request sees it. This blocks, as all that a view does.
    pub(super) fn view(&self, audience: Audience) -> View<'_> {
        let hidden = self.hidden.read().unwrap_or_else(PoisonError::into_inner);
        let now = hidden.names.iter().flat_map(|name| name.canonicalize());
        View { root: self, audience, hidden: hidden.targets.iter().cloned().chain(now).collect() }
    }
}

pub(super) struct View<'a> {
    pub(super) root: &'a Root,
    pub(super) audience: Audience,
    hidden: Vec<PathBuf>,
}

impl View<'_> {
    pub(super) fn open(&self, requested: &Path) -> io::Result<Entry> {
        let target = self.resolve(requested)?;
        // Opening a pipe or a device can block, or have effects.
        let metadata = target.symlink_metadata()?;
        let is_private = self.check_access(&target, &metadata)?;
        if metadata.is_dir() {
            return Ok(Entry::Folder(target));
        }
        let opened = metadata.is_file().then(|| (self.root.opener)(&target));
        let opened = opened.ok_or(ErrorKind::NotFound)??;
        // Another file may have taken the name meanwhile.
        let metadata = opened.file.metadata()?;
        if !metadata.is_file() || !self.may_read(&metadata) {
            return Err(ErrorKind::NotFound.into());
        }
        let sample = Sample::read(&opened, &metadata)?;
        secrets::recognize(&opened.file, &sample.bytes, metadata.len())?
            .map_or(Ok(()), withhold)?;
        let is_private = is_private || is_owner_only(&metadata);
        let is_plain = !is_private && target == self.root.folder.join(requested);
        Ok(Entry::File(Found {
            opened,
            sample,
            watch: None,
            extent: Extent::first(&metadata),
            target,
            is_plain,
        }))
    }

    /// What a listing may show of `path`, which is in a folder that has been [opened](Self::open).
    pub(super) fn describe(&self, path: &Path, metadata: Metadata) -> Option<Metadata> {
        let relative = path.strip_prefix(&self.root.folder).ok()?;
        let metadata = match metadata.is_symlink() {
            true => {
                let target = self.resolve(relative).ok()?;
                let metadata = target.symlink_metadata().ok()?;
                self.check_access(&target, &metadata).ok().map(|_| metadata)?
            }
            false => Some(metadata).filter(|it| self.is_reachable(path) && self.may_read(it))?,
        };
        (metadata.is_dir() || metadata.is_file()).then_some(metadata)
    }

    /// Both the name that was asked for and the one that links lead to must be visible.
    fn resolve(&self, requested: &Path) -> io::Result<PathBuf> {
        if !self.is_visible(requested) {
            return Err(ErrorKind::NotFound.into());
        }
        let target = self.root.folder.join(requested).canonicalize()?;
        if self.is_reachable(&target) { Ok(target) } else { Err(ErrorKind::NotFound.into()) }
    }

    pub(super) fn is_hidden(&self, target: &Path) -> bool {
        self.hidden.iter().any(|hidden| target.starts_with(hidden))
    }

    pub(super) fn is_reachable(&self, target: &Path) -> bool {
        target.strip_prefix(&self.root.folder).is_ok_and(|relative| self.is_visible(relative))
            && !self.is_hidden(target)
    }

    fn is_visible(&self, relative: &Path) -> bool {
        let mut steps = relative.components().filter(|&step| step != Component::CurDir).enumerate();
        steps.all(|(depth, step)| {
            let Component::Normal(name) = step else { return false };
            let is_dot_file = name.as_encoded_bytes().starts_with(b".");
            self.root.dot_files || !is_dot_file || (depth == 0 && name == WELL_KNOWN)
        })
    }

    fn may_read(&self, metadata: &Metadata) -> bool {
        self.audience == Audience::Trusted || !is_owner_only(metadata)
    }

    /// Returns whether only its owner can get at `target`. The root's own mode does not count,
    /// since the operator has named that folder.
    fn check_access(&self, target: &Path, metadata: &Metadata) -> io::Result<bool> {
        let mut reason = None;
        for path in target.ancestors().take_while(|&path| path != self.root.folder) {
            if path == target && is_owner_only(metadata) {
                reason = Some("only its owner may read it");
            } else if path != target && is_owner_only(&path.metadata()?) {
                reason = reason.or(Some("only the owner may enter its folder"));
            }
        }
        match (reason, self.audience) {
            (Some(reason), Audience::Anybody) => withhold(reason),
            _ => Ok(reason.is_some()),
        }
    }
}

/// Whether nobody but the owner may read a file, or enter a folder.
#[cfg(unix)]
fn is_owner_only(metadata: &Metadata) -> bool {
    let for_others = if metadata.is_dir() { 0o011 } else { 0o044 };
    std::os::unix::fs::MetadataExt::mode(metadata) & for_others == 0
}

#[cfg(not(unix))]
fn is_owner_only(_: &Metadata) -> bool {
    false
}
