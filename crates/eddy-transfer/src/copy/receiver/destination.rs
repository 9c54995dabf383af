//! Where the entries go, and which of them may come.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use eddy_http::FolderView;

use super::cursor::Cursor;
use crate::FileError;
use crate::copy::error::Error;
use crate::copy::manifest::{Entry, Kind};
use crate::copy::message::Placement;
use crate::copy::path::{TreePath, is_part_name, os_name, part_name};
use crate::copy::sender::is_meant;
use crate::fs::durable;

#[derive(Clone, Debug)]
pub(in crate::copy) struct Destination {
    place: Place,
    /// The names that the user has asked for, with any wildcards. An empty one allows all.
    expected: Vec<Vec<u8>>,
}

#[derive(Clone, Debug)]
enum Place {
    /// The user's own path, whose links are followed.
    Local(PathBuf),
    /// A client's path in a served folder.
    Served(Arc<FolderView>, TreePath),
}

impl Destination {
    pub(in crate::copy) fn local(path: PathBuf) -> Self {
        Self { place: Place::Local(path), expected: vec![Vec::new()] }
    }

    pub(in crate::copy) fn served(view: Arc<FolderView>, path: TreePath) -> Self {
        Self { place: Place::Served(view, path), expected: vec![Vec::new()] }
    }

    /// Takes nothing but these names, so that a sender cannot replace a file beside them.
    pub(in crate::copy) fn expecting(self, expected: Vec<Vec<u8>>) -> Self {
        Self { expected, ..self }
    }

    pub(super) fn check_expected(&self, entry: &Entry, is_recursive: bool) -> Result<(), Error> {
        let first = entry.path.names().next().unwrap_or_default();
        let is_folder = matches!(entry.kind, Kind::Folder | Kind::FolderEnd);
        let is_asked_for = self.expected.iter().any(|it| it.is_empty() || is_meant(it, first));
        let is_allowed = match is_recursive {
            true => is_folder || !entry.path.is_root(),
            false => matches!(entry.kind, Kind::File { .. }) && entry.path.names().count() == 1,
        };
        if is_asked_for && is_allowed {
            Ok(())
        } else {
            Err(Error::Violation("something that was not asked for"))
        }
    }

    /// Refuses the server's own files. `path` is below the served folder.
    pub(super) fn check_writable(&self, path: &TreePath, is_link: bool) -> io::Result<()> {
        let Place::Served(view, _) = &self.place else { return Ok(()) };
        let path = view.folder().join(path.to_os()?);
        match view.is_hidden(&path)
            || (is_link && path.canonicalize().is_ok_and(|it| view.is_hidden(&it)))
        {
            true => Err(io::Error::other("the server keeps that name for itself")),
            false => Ok(()),
        }
    }

    /// A folder that exists, and the path below it.
    fn split(&self) -> io::Result<(PathBuf, TreePath)> {
        let path = match &self.place {
            Place::Served(view, path) => return Ok((view.folder().into(), path.clone())),
            Place::Local(path) => std::path::absolute(path)?,
        };
        let path = durable::file_to_replace(&path).ok().flatten().unwrap_or(path);
        let anchor = path.ancestors().find(|it| it.is_dir()).ok_or(ErrorKind::NotFound)?;
        let below = path.strip_prefix(anchor).unwrap_or(Path::new(""));
        Ok((anchor.into(), TreePath::from_names(below.iter().map(|it| it.as_encoded_bytes()))?))
    }

    /// Decides where the entries go, by the `first` of them.
    pub(super) fn open(
        &self,
        first: &Entry,
        placement: Placement,
        is_dry_run: bool,
    ) -> Result<Root, Error> {
        self.try_open(first, placement, is_dry_run).map_err(|error| {
            let path = match &self.place {
                Place::Local(path) => path.clone(),
                Place::Served(_, path) => path.to_string().into(),
            };
            FileError::new("copy to", &path, error).into()
        })
    }

    fn try_open(&self, first: &Entry, placement: Placement, is_dry_run: bool) -> io::Result<Root> {
        let (anchor_path, base) = self.split()?;
        self.check_writable(&base, false)?;
        let anchor = Arc::new(Dir::open_ambient_dir(&anchor_path, ambient_authority())?);
        let mut cursor = Cursor::new(anchor.clone());
        let is_folder = cursor.open(&base).is_ok();
        let mut root =
            Root { anchor, anchor_path, base, renamed: None, last_name: None, is_new: !is_folder };
        let goes_into = match placement {
            Placement::Undecided => is_folder,
            decided => decided == Placement::Into,
        };
        if goes_into || first.path.is_root() || root.base.is_root() {
            return if is_dry_run { Ok(root) } else { cursor.create(&root.base).map(|()| root) };
        }
        root.renamed = first.path.names().next().map(Vec::from);
        let exists =
            cursor.open(&root.base.parent())?.symlink_metadata(os_name(root.base.name())?).is_ok();
        // If a rerun found the new folder, it would copy into it.
        if first.kind == Kind::Folder && !exists && !is_dry_run {
            let temporary = root.base.parent().join(&part_name(root.base.name()))?;
            root.last_name = Some(std::mem::replace(&mut root.base, temporary));
        }
        Ok(root)
    }
}

/// The place of the manifest's paths.
#[derive(Debug)]
pub(super) struct Root {
    /// No link is followed below this folder.
    anchor: Arc<Dir>,
    anchor_path: PathBuf,
    /// The destination, below the anchor.
    pub(super) base: TreePath,
    /// The name of the one source, if it becomes the destination.
    renamed: Option<Vec<u8>>,
    /// The destination's path, if it is a new folder that grows under the temporary name `base`.
    pub(super) last_name: Option<TreePath>,
    pub(super) is_new: bool,
}

impl Root {
    pub(super) fn cursor(&self) -> Cursor {
        Cursor::new(self.anchor.clone())
    }

    pub(super) fn placement(&self) -> Placement {
        if self.renamed.is_some() { Placement::As } else { Placement::Into }
    }

    /// Where the manifest's `path` is below the anchor.
    pub(super) fn locate(&self, path: &TreePath) -> io::Result<TreePath> {
        let mut names = path.names();
        if path.names().any(is_part_name) {
            return Err(io::Error::other("its name is that of an unfinished copy"));
        }
        if self.renamed.as_deref().is_some_and(|renamed| names.next() != Some(renamed)) {
            return Err(io::Error::other("the destination takes only one source"));
        }
        TreePath::from_names(self.base.names().chain(names))
    }

    /// For a message.
    pub(super) fn absolute(&self, path: &TreePath) -> PathBuf {
        self.anchor_path.join(path.to_os().unwrap_or_default())
    }
}
