//! Makes the manifest, depth first and one entry at a time.

use std::collections::HashSet;
use std::fs::{DirEntry, Metadata, ReadDir};
use std::path::PathBuf;
use std::{io, slice};

use super::source::{Root, Source};
use crate::copy::manifest::{Attributes, Entry, Kind};
use crate::copy::options::Options;
use crate::copy::path::{TreePath, is_part_name};

/// The entries of a source, each with its place on this machine.
pub(in crate::copy) struct Walk<'a> {
    source: &'a Source,
    options: &'a Options,
    roots: slice::Iter<'a, Root>,
    /// With several sources, the names that have been given at the top.
    top_names: HashSet<TreePath>,
    /// The folders that are being read, each with its `FolderEnd`. `None` after an error.
    open: Vec<(Entry, Option<ReadDir>)>,
}

type Located = (Entry, PathBuf);

fn unreadable(path: TreePath, reason: impl ToString) -> Option<Located> {
    Some((Entry::unreadable(path, reason), PathBuf::new()))
}

impl<'a> Walk<'a> {
    pub(in crate::copy) fn new(source: &'a Source, options: &'a Options) -> Self {
        Self {
            source,
            options,
            roots: source.roots.iter(),
            top_names: HashSet::new(),
            open: Vec::new(),
        }
    }

    fn visit_root(&mut self, root: &'a Root) -> Option<Located> {
        let path = match TreePath::from_names((!root.name.is_empty()).then_some(&root.name[..])) {
            Ok(path) => path,
            Err(error) => return unreadable(TreePath::default(), error),
        };
        match self.source.resolve(&root.path) {
            Ok((_, metadata)) if metadata.is_dir() && !self.options.recursive => {
                unreadable(path, "it is a folder; add -r to copy it")
            }
            Ok((local, metadata)) => self.visit(path, local, &metadata),
            Err(error) => unreadable(path, error),
        }
    }

    fn visit_child(&mut self, folder: TreePath, child: &DirEntry) -> Option<Located> {
        let (name, local, metadata) = (child.file_name(), child.path(), child.metadata());
        let is_shown = metadata.as_ref().is_ok_and(|it| self.source.shows(&local, it));
        if is_part_name(name.as_encoded_bytes()) || (metadata.is_ok() && !is_shown) {
            return None;
        }
        match (folder.join(name.as_encoded_bytes()), metadata) {
            (Ok(path), Ok(metadata)) => self.visit(path, local, &metadata),
            (Ok(path), Err(_)) if self.is_excluded(&path, true) => None,
            (Ok(path), Err(error)) => unreadable(path, error),
            (Err(error), _) => unreadable(folder, format_args!("of something in it, {error}")),
        }
    }

    fn is_excluded(&self, path: &TreePath, is_folder: bool) -> bool {
        self.options.excludes(path, is_folder) || self.source.limits.excludes(path, is_folder)
    }

    fn visit(&mut self, path: TreePath, local: PathBuf, metadata: &Metadata) -> Option<Located> {
        if self.is_excluded(&path, metadata.is_dir()) {
            return None;
        }
        if self.source.roots.len() > 1
            && path.names().count() == 1
            && !self.top_names.insert(path.clone())
        {
            return unreadable(path, "another source has the same name");
        }
        let attributes = Attributes::of(metadata);
        let kind = if metadata.is_file() {
            Ok(Kind::File { size: metadata.len() })
        } else if metadata.is_dir() {
            self.source.list(&local).map(|children| {
                self.open.push((
                    Entry { path: path.clone(), attributes, kind: Kind::FolderEnd },
                    Some(children),
                ));
                Kind::Folder
            })
        } else if metadata.is_symlink() {
            let target = self.source.read_link(&local);
            target.map(|it| Kind::Link { target: it.into_os_string().into_encoded_bytes().into() })
        } else {
            Err(io::Error::other("it is a device, a pipe or a socket"))
        };
        match kind {
            Ok(kind) => Some((Entry { path, attributes, kind }, local)),
            Err(error) => unreadable(path, error),
        }
    }
}

impl Iterator for Walk<'_> {
    type Item = Located;

    fn next(&mut self) -> Option<Located> {
        loop {
            let found = match self.open.last_mut() {
                None => self.roots.next().map(|root| self.visit_root(root))?,
                Some((folder, children)) => match children.as_mut().and_then(Iterator::next) {
                    Some(Ok(child)) => {
                        let folder = folder.path.clone();
                        self.visit_child(folder, &child)
                    }
                    Some(Err(error)) => {
                        *children = None;
                        unreadable(folder.path.clone(), error)
                    }
                    None => self.open.pop().map(|(end, _)| (end, PathBuf::new())),
                },
            };
            if found.is_some() {
                return found;
            }
        }
    }
}
