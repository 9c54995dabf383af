//! Looks at what the destination has of each entry.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::mem;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, OnceLock};

use cap_fs_ext::{DirExt, SystemTimeSpec};
use cap_std::fs::Dir;

use super::commit::{Action, Step};
use super::cursor::Cursor;
use super::destination::Root;
use super::held::{self, Held};
use super::{Shared, attributes};
use crate::copy::digest::{BLOCK, Digest, Hash, block_length};
use crate::copy::error::Error;
use crate::copy::manifest::{Attributes, Entry, Kind};
use crate::copy::message::{MAX_HASHES, Message, Outcome, Placement};
use crate::copy::path::{TreePath, os_name, os_text, part_name};

/// A file whose content the sender is asked for.
pub(super) struct PlannedFile {
    /// Below the anchor.
    pub(super) path: TreePath,
    pub(super) has_part: bool,
    /// The file that it would replace.
    pub(super) old: Option<Metadata>,
    /// That file's digest, if it may be the same. It is set before the last hash is sent.
    pub(super) old_digest: OnceLock<Hash>,
}

pub(super) struct Planner<'a> {
    shared: &'a Shared<'a>,
    placement: Placement,
    files: Sender<Arc<PlannedFile>>,
    steps: Sender<Option<Step>>,
    cursor: Option<Cursor>,
    /// The last folder that has failed, whose content is skipped.
    failed_folder: Option<TreePath>,
    buffer: Vec<u8>,
}

/// An entry's place, and what is there now.
struct Place {
    path: TreePath,
    /// `None` in a dry run, if it has yet to be made.
    folder: Option<Arc<Dir>>,
    present: Option<cap_std::fs::Metadata>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        shared: &'a Shared<'a>,
        placement: Placement,
        files: Sender<Arc<PlannedFile>>,
        steps: Sender<Option<Step>>,
    ) -> Self {
        Self {
            shared,
            placement,
            files,
            steps,
            cursor: None,
            failed_folder: None,
            buffer: vec![0; BLOCK],
        }
    }

    pub(super) fn run(mut self, entries: Receiver<Option<Entry>>) -> Result<(), Error> {
        let outbox = &self.shared.session.outbox;
        while let Some(entry) = entries.recv().map_err(|_| Error::closed())? {
            // The outcomes are sent without waiting, so a sender that reads none is held up here.
            outbox.wait_for_room()?;
            let action = self.plan(&entry)?;
            if let (Kind::File { .. }, Action::Report(_)) = (&entry.kind, &action) {
                outbox.send(&Message::Skip)?;
            }
            _ = self.steps.send(Some(Step { entry, action }));
        }
        _ = self.steps.send(None);
        Ok(())
    }

    fn plan(&mut self, entry: &Entry) -> Result<Action, Error> {
        if let Kind::Unreadable { reason } = &entry.kind {
            return Ok(Action::Report(Outcome::Unreadable(reason.clone())));
        }
        self.shared.destination.check_expected(entry, self.shared.session.options.recursive)?;
        let root = self.root(entry)?;
        if self.failed_folder.as_ref().is_some_and(|folder| entry.path.is_within(folder)) {
            return Ok(Action::Report(Outcome::Skipped));
        }
        if entry.path.is_root() {
            let is_ours = entry.kind == Kind::FolderEnd && root.mirrors_source;
            return Ok(if is_ours {
                Action::EndFolder(root.base.clone())
            } else {
                Action::Report(Outcome::Unchanged)
            });
        }
        let planned = match (self.look(root, entry), &entry.kind) {
            (Err(error), _) => Err(error),
            (Ok(place), &Kind::File { size }) => return self.plan_file(place, size),
            (Ok(place), Kind::Link { target }) => self.make_link(place, target, entry.attributes),
            (Ok(place), Kind::Folder) => self.make_folder(place),
            (Ok(place), _) => Ok(Action::EndFolder(place.path)),
        };
        planned.or_else(|error| {
            if entry.kind == Kind::Folder {
                self.failed_folder = Some(entry.path.clone());
            }
            let path = root.locate(&entry.path).unwrap_or_default();
            self.shared.outcome_of(&path, error).map(Action::Report)
        })
    }

    fn root(&mut self, first: &Entry) -> Result<&'a Root, Error> {
        let Shared { session, destination, root, .. } = self.shared;
        if let Some(root) = root.get() {
            return Ok(root);
        }
        let opened = destination.open(
            first,
            self.placement,
            self.shared.source_id,
            session.options.dry_run,
        )?;
        session.progress.on_placed(opened.placement());
        session.outbox.send(&Message::Placed(opened.placement()))?;
        Ok(root.get_or_init(|| opened))
    }

    /// Fails if something of another kind is in the entry's place, since that would be lost.
    fn look(&mut self, root: &Root, entry: &Entry) -> io::Result<Place> {
        let path = root.locate(&entry.path)?;
        self.shared.destination.check_writable(&path, matches!(entry.kind, Kind::Link { .. }))?;
        let folder = match self.cursor.get_or_insert_with(|| root.cursor()).open(&path.parent()) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.is_dry_run() => None,
            opened => Some(opened?),
        };
        let name = os_name(path.name())?;
        let present = match folder.as_ref().map(|folder| folder.symlink_metadata(name)) {
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => None,
            found => found.transpose()?,
        };
        let obstacle = match (present.as_ref().map(|it| it.file_type()), &entry.kind) {
            (None, _) => None,
            (Some(it), kind) if it.is_file() => {
                (!matches!(kind, Kind::File { .. })).then_some("a file")
            }
            (Some(it), kind) if it.is_symlink() => {
                (!matches!(kind, Kind::Link { .. })).then_some("a link")
            }
            (Some(it), kind) if it.is_dir() => {
                (!matches!(kind, Kind::Folder | Kind::FolderEnd)).then_some("a folder")
            }
            _ => Some("a device, a pipe or a socket"),
        };
        match obstacle {
            Some(it) => Err(io::Error::other(format!(
                "the destination has {it} of that name, which is not replaced"
            ))),
            None => Ok(Place { path, folder, present }),
        }
    }

    fn is_dry_run(&self) -> bool {
        self.shared.session.options.dry_run
    }

    fn make_folder(&self, place: Place) -> io::Result<Action> {
        let name = os_name(place.path.name())?;
        match (place.folder.filter(|_| !self.is_dry_run()), &place.present) {
            (Some(folder), Some(present)) => attributes::grant(&folder, name, present, 0o700),
            (Some(folder), None) => attributes::create_private_folder(&folder, name)?,
            (None, _) => {}
        }
        Ok(if place.present.is_some() {
            Action::Report(Outcome::Unchanged)
        } else {
            Action::Created(place.path)
        })
    }

    fn make_link(&self, place: Place, target: &[u8], attributes: Attributes) -> io::Result<Action> {
        let (name, target) = (os_name(place.path.name())?, os_text(target)?);
        let old = place.folder.as_ref().and_then(|folder| folder.read_link_contents(name).ok());
        let is_same = old.is_some_and(|old| old.as_os_str() == target);
        if !is_same && place.present.is_some() && self.shared.destination.keeps_existing {
            return Err(is_kept());
        }
        if let Some(folder) = place.folder.filter(|_| !self.is_dry_run()) {
            if !is_same {
                let part = part_name(place.path.name());
                let temporary = if place.present.is_some() { os_name(&part)? } else { name };
                _ = folder.remove_file(os_name(&part)?);
                symlink(&folder, target, temporary)?;
                folder.rename(temporary, &folder, name)?;
            }
            let time = attributes.modified().map(cap_std::time::SystemTime::from_std);
            attributes::where_possible(folder.set_symlink_times(
                name,
                None,
                time.map(SystemTimeSpec::Absolute),
            ))?;
        }
        Ok(if is_same { Action::Report(Outcome::Unchanged) } else { Action::Created(place.path) })
    }

    fn plan_file(
        &mut self,
        Place { path, folder, present }: Place,
        size: u64,
    ) -> Result<Action, Error> {
        let is_kept_as_it_is = present.is_some() && self.shared.destination.keeps_existing;
        let held = folder.map_or_else(Held::default, |folder| Held {
            part: held::open(&folder, &part_name(path.name()))
                .filter(|_| !self.is_dry_run() && !is_kept_as_it_is),
            old: present.and_then(|_| held::open(&folder, path.name())),
        });
        let old = held.old.as_ref().map(|old| old.metadata.clone());
        if is_kept_as_it_is && old.as_ref().is_none_or(|old| old.len() != size) {
            return Ok(Action::Report(Outcome::failed(is_kept())));
        }
        let file = Arc::new(PlannedFile {
            path: path.clone(),
            has_part: held.part.is_some(),
            old,
            old_digest: OnceLock::new(),
        });
        _ = self.files.send(file.clone());
        self.send_hashes(&file, held, size).map(|()| Action::AwaitFile(path))
    }

    /// Sends the hashes of the blocks that are here, from the start of a file of this `size`.
    fn send_hashes(&mut self, file: &PlannedFile, mut held: Held, size: u64) -> Result<(), Error> {
        let outbox = &self.shared.session.outbox;
        let (mut hashes, mut digest, mut offset) = (Vec::new(), Digest::default(), 0);
        while offset < size {
            let block = &mut self.buffer[..block_length(size, offset)];
            let end = offset + block.len() as u64;
            let Some(Ok((_, hash))) =
                held.file_for(end).map(|(it, _)| it.read_hashed(offset, block))
            else {
                break;
            };
            if hashes.len() == MAX_HASHES {
                outbox.send(&Message::Held { hashes: mem::take(&mut hashes), is_last: false })?;
            }
            hashes.push(hash);
            digest.push(&hash);
            offset = end;
        }
        if !file.has_part
            && offset == size
            && file.old.as_ref().is_some_and(|old| old.len() == size)
        {
            _ = file.old_digest.set(digest.finish());
        }
        outbox.send(&Message::Held { hashes, is_last: true })
    }
}

pub(super) fn is_kept() -> io::Error {
    io::Error::other(
        "a different one is here already; add --overwrite, or name another folder than .",
    )
}

#[cfg(unix)]
fn symlink(folder: &Dir, target: &OsStr, name: &OsStr) -> io::Result<()> {
    folder.symlink_contents(target, name)
}

#[cfg(not(unix))]
fn symlink(folder: &Dir, target: &OsStr, name: &OsStr) -> io::Result<()> {
    DirExt::symlink(folder, target, name)
}
