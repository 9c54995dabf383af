//! Where the entries go, and which of them may come.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use eddy_http::FolderView;

use super::attributes;
use super::cursor::Cursor;
use crate::FileError;
use crate::copy::error::Error;
use crate::copy::manifest::{Attributes, Entry, Kind};
use crate::copy::message::Placement;
use crate::copy::path::{TreePath, is_part_name, os_name, part_name};
use crate::copy::sender::is_meant;
use crate::fs::durable;

#[derive(Clone, Debug)]
pub(in crate::copy) struct Destination {
    place: Place,
    /// The names that the user has asked for, with any wildcards. An empty one allows all.
    expected: Vec<Vec<u8>>,
    /// Whether a file or a link that differs stays as it is.
    pub(in crate::copy) keeps_existing: bool,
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
        Self { place: Place::Local(path), expected: vec![Vec::new()], keeps_existing: false }
    }

    pub(in crate::copy) fn served(view: Arc<FolderView>, path: TreePath) -> Self {
        Self { place: Place::Served(view, path), expected: vec![Vec::new()], keeps_existing: false }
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
        source_id: u32,
        is_dry_run: bool,
    ) -> Result<Root, Error> {
        let opened = self.find(first, placement).and_then(|mut root| {
            if !is_dry_run {
                root.prepare(first, source_id)?;
            }
            Ok(root)
        });
        opened.map_err(|error| {
            let path = match &self.place {
                Place::Local(path) => path.clone(),
                Place::Served(_, path) => path.to_string().into(),
            };
            FileError::new("copy to", &path, error).into()
        })
    }

    fn find(&self, first: &Entry, placement: Placement) -> io::Result<Root> {
        let (anchor_path, base) = self.split()?;
        self.check_writable(&base, false)?;
        let anchor = Arc::new(Dir::open_ambient_dir(&anchor_path, ambient_authority())?);
        let mut cursor = Cursor::new(anchor.clone());
        let is_folder = cursor.open(&base).is_ok();
        let goes_into = match placement {
            Placement::Undecided => is_folder,
            decided => decided == Placement::Into || base.is_root(),
        };
        let renamed = first.path.names().next().filter(|_| !goes_into).map(Vec::from);
        if renamed.is_some() {
            cursor.open(&base.parent())?;
        }
        Ok(Root {
            anchor,
            anchor_path,
            base,
            renamed,
            last_name: None,
            is_new: !is_folder,
            mirrors_source: false,
        })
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
    /// Whether it gets the attributes of the folder whose content it gets. Otherwise it is the user's own.
    pub(super) mirrors_source: bool,
}

impl Root {
    /// Makes the folders that the `first` entry needs.
    fn prepare(&mut self, first: &Entry, source_id: u32) -> io::Result<()> {
        let (mut cursor, is_content) = (self.cursor(), first.path.is_root());
        if self.is_new && first.kind == Kind::Folder && (is_content || self.renamed.is_some()) {
            cursor.create(&self.base.parent())?;
            self.take_temporary_name(&*cursor.open(&self.base.parent())?, source_id)?;
        }
        if is_content && self.last_name.is_some() {
            attributes::create_private_folder(
                &*cursor.open(&self.base.parent())?,
                os_name(self.base.name())?,
            )?;
        } else if self.renamed.is_none() {
            cursor.create(&self.base)?;
        }
        if is_content && let Ok(folder) = cursor.open_as_file(&self.base) {
            let (metadata, wanted) = (folder.metadata()?, attributes::of_folder(first.attributes));
            let present = Attributes::of(&metadata);
            self.mirrors_source = self.last_name.is_some() || present.mode == wanted.mode;
            if self.mirrors_source {
                attributes::apply(
                    &folder,
                    &metadata,
                    Attributes { mode: present.mode | 0o700, ..present },
                )?;
            }
        }
        Ok(())
    }

    /// A new folder gets its name last. A rerun would otherwise take it for one that the user has made.
    /// What a copy of another source has left is not mixed in.
    fn take_temporary_name(&mut self, parent: &Dir, source_id: u32) -> io::Result<()> {
        if parent.symlink_metadata(os_name(self.base.name())?).is_err() {
            let name =
                part_name(&[self.base.name(), format!(".{source_id:08x}").as_bytes()].concat());
            let temporary = self.base.parent().join(&name)?;
            self.last_name = Some(std::mem::replace(&mut self.base, temporary));
        }
        Ok(())
    }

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
