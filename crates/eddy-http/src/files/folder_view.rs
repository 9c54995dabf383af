//! Lets another service use the served folder by the same rules.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::Extensions;

use super::ServeFiles;
use super::root::{Audience, Entry, Root, View};
use crate::budget::{Reservation, Resource};
use crate::server::account_of;

/// The folder of a [`ServeFiles`] as one request may see it. Its calls block, and take absolute
/// paths below [`folder`](Self::folder).
#[derive(Debug)]
pub struct FolderView {
    root: Arc<Root>,
    audience: Audience,
    listing: bool,
    is_writer: bool,
    _reservations: [Reservation; 3],
}

impl ServeFiles {
    /// The folder as the request with these `extensions` sees it. So many `bytes` and `descriptors`
    /// count against the server's limits until it is dropped. `None` if the server has no room.
    pub async fn view(
        &self,
        extensions: &Extensions,
        bytes: usize,
        descriptors: usize,
    ) -> Option<FolderView> {
        let account = account_of(extensions);
        if !account.admit(true).await {
            return None;
        }
        let _reservations = [
            account.reserve_file().await?,
            account.reserve(Resource::Files, descriptors.saturating_sub(1)),
            account.reserve(Resource::Buffers, bytes),
        ];
        let (root, audience) = (self.root.clone(), self.audience(extensions));
        Some(FolderView { root, audience, listing: self.listing, is_writer: false, _reservations })
    }
}

impl FolderView {
    /// For a client that may write to the folder. It also sees dot files and what only the owner may
    /// read, and learns why a file is withheld.
    #[must_use]
    pub fn for_writer(mut self) -> Self {
        Arc::make_mut(&mut self.root).dot_files = true;
        Self { audience: Audience::Trusted, is_writer: true, ..self }
    }

    /// The served folder, without links in its path.
    pub fn folder(&self) -> &Path {
        &self.root.folder
    }

    /// The file or the folder that a request for `path` would get, after any links.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(match self.entry(path)? {
            Entry::Folder(target) => target,
            Entry::File(found) => found.target,
        })
    }

    /// Opens the file that a request for `path` would get. Its position is not defined.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        match self.entry(path)? {
            Entry::Folder(_) => Err(ErrorKind::IsADirectory.into()),
            Entry::File(found) => Ok(found.opened.file),
        }
    }

    /// Whether a request for `folder` would get a listing.
    pub fn lists(&self, folder: &Path) -> bool {
        self.listing && folder.join("index.html").symlink_metadata().is_err()
    }

    /// Whether a listing would show `path`, which has this `metadata` before any link is followed.
    pub fn shows(&self, path: &Path, metadata: &Metadata) -> bool {
        self.rules().describe(path, metadata.clone()).is_some()
    }

    /// Whether `path` is a name that can be served, whatever it is or leads to.
    pub fn allows_name(&self, path: &Path) -> bool {
        self.rules().is_reachable(path)
    }

    /// Whether `path` has been [hidden](ServeFiles::hide), or is in a folder that has.
    pub fn is_hidden(&self, path: &Path) -> bool {
        self.rules().is_hidden(path)
    }

    fn rules(&self) -> View<'_> {
        self.root.view(self.audience)
    }

    /// What may not be served is not found, so that the error does not reveal it.
    fn entry(&self, path: &Path) -> io::Result<Entry> {
        let relative = path.strip_prefix(self.folder()).or(Err(ErrorKind::NotFound))?;
        self.rules().open(relative).map_err(|error| {
            match self.is_writer || crate::budget::is_shortage(&error) {
                true => error,
                false => io::Error::new(ErrorKind::NotFound, "it is not found, or not served"),
            }
        })
    }
}
