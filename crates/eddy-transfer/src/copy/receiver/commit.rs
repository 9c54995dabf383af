//! Gives whole files their names, only once they are on the disk, and reports every outcome.
//!
//! A sync takes as long for many small files as for one, so entries are committed in batches.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use cap_std::fs::OpenOptions;

use super::cursor::{Cursor, open_file};
use super::part::Part;
use super::syncer::Syncer;
use super::write::Written;
use super::{Shared, attributes};
use crate::copy::error::Error;
use crate::copy::manifest::{Attributes, Entry, FileVersion, WINDOW};
use crate::copy::message::{Message, Outcome};
use crate::copy::path::{TreePath, os_name};

/// A batch is committed when it is this old, or holds this much of the window.
const MAX_DELAY: Duration = Duration::from_millis(250);
const MAX_COST: usize = WINDOW / 4;
/// Folders are synced at the end, or when so many have changed.
const MAX_UNSYNCED: usize = 4096;

pub(super) struct Step {
    pub(super) entry: Entry,
    pub(super) action: Action,
}

/// What is left to do for an entry. The paths are below the anchor.
pub(super) enum Action {
    Report(Outcome),
    /// A folder or a link has been made.
    Created(TreePath),
    /// The writer's next result is for this file.
    AwaitFile(TreePath),
    EndFolder(TreePath),
}

pub(super) struct Committer<'a> {
    shared: &'a Shared<'a>,
    cursor: Option<Cursor>,
    batch: Vec<(Step, Option<Written>)>,
    batch_cost: usize,
    due: Option<Instant>,
    /// The folders that have changed since they were last synced.
    unsynced: HashSet<TreePath>,
}

impl<'a> Committer<'a> {
    pub(super) fn new(shared: &'a Shared<'a>) -> Self {
        Self {
            shared,
            cursor: None,
            batch: Vec::new(),
            batch_cost: 0,
            due: None,
            unsynced: HashSet::new(),
        }
    }

    /// `None` in the `steps` ends the manifest. If the copy is cut off, what is whole is still committed.
    pub(super) fn run(
        mut self,
        steps: Receiver<Option<Step>>,
        written: Receiver<Written>,
    ) -> Result<(), Error> {
        while let Some(step) = self.receive(&steps)? {
            let is_file = matches!(step.action, Action::AwaitFile(_));
            let written = is_file.then(|| self.receive(&written)).transpose()?;
            self.batch_cost += step.entry.cost();
            let needs_sync = matches!(written, Some(Written::Rename(..)));
            self.batch.push((step, written));
            if self.due.is_none() && !needs_sync {
                self.commit()?;
                continue;
            }
            let due = *self.due.get_or_insert_with(|| Instant::now() + MAX_DELAY);
            if self.batch_cost >= MAX_COST || due <= Instant::now() {
                self.commit()?;
            }
        }
        self.commit()?;
        self.name_root()?;
        self.sync_folders()?;
        // The files are in place, whether or not the sender hears of it.
        _ = self.shared.session.outbox.send_now(&Message::Finished);
        Ok(())
    }

    /// Waits for the next item, and commits the batch if that becomes due meanwhile.
    fn receive<T>(&mut self, channel: &Receiver<T>) -> Result<T, Error> {
        let wait =
            self.due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        match channel.recv_timeout(wait) {
            Ok(item) => Ok(item),
            Err(RecvTimeoutError::Timeout) => self.commit().and_then(|()| self.receive(channel)),
            Err(RecvTimeoutError::Disconnected) => self.commit().and(Err(Error::closed())),
        }
    }

    fn commit(&mut self) -> Result<(), Error> {
        let (batch, session) = (mem::take(&mut self.batch), self.shared.session);
        (self.batch_cost, self.due) = (0, None);
        let to_sync =
            batch.iter().filter(|(_, written)| matches!(written, Some(Written::Rename(..))));
        let mut syncer = Syncer::new(to_sync.count());
        for (Step { entry, action }, written) in batch {
            let outcome = self.act(&entry, action, written, &mut syncer)?;
            session.progress.on_outcome(&entry, &outcome);
            self.shared.window.fetch_sub(entry.cost(), Relaxed);
            _ = session.outbox.send_now(&Message::Outcome(outcome));
        }
        if self.unsynced.len() > MAX_UNSYNCED { self.sync_folders() } else { Ok(()) }
    }

    fn act(
        &mut self,
        entry: &Entry,
        action: Action,
        written: Option<Written>,
        syncer: &mut Syncer,
    ) -> Result<Outcome, Error> {
        let (done, path) = match (action, written) {
            (Action::Report(outcome), _) | (_, Some(Written::Report(outcome))) => {
                return Ok(outcome);
            }
            (Action::Created(_), _) if self.shared.session.options.dry_run => {
                return Ok(Outcome::Copied);
            }
            (_, _) if self.shared.session.options.dry_run => return Ok(Outcome::Unchanged),
            (Action::Created(path), _) => {
                self.unsynced.insert(path.parent());
                return Ok(Outcome::Copied);
            }
            (Action::AwaitFile(path), Some(Written::Rename(version, wanted))) => {
                (self.rename(&path, version, wanted, syncer)?, path)
            }
            (Action::AwaitFile(path), Some(Written::SetAttributes(version, wanted))) => {
                (self.set_attributes(&path, version, wanted), path)
            }
            (Action::EndFolder(path) | Action::AwaitFile(path), _) => {
                (self.end_folder(&path, entry.attributes), path)
            }
        };
        done.or_else(|error| self.shared.outcome_of(&path, error))
    }

    fn cursor(&mut self) -> io::Result<&mut Cursor> {
        let root = self.shared.root.get().ok_or(ErrorKind::NotFound)?;
        Ok(self.cursor.get_or_insert_with(|| root.cursor()))
    }

    /// A failed sync may have lost any file of the batch, and is reported only once. So it ends the copy.
    fn rename(
        &mut self,
        path: &TreePath,
        version: FileVersion,
        wanted: Attributes,
        syncer: &mut Syncer,
    ) -> Result<io::Result<Outcome>, Error> {
        let folder = self.cursor().and_then(|cursor| cursor.open(&path.parent()));
        let part = match folder.and_then(|folder| Part::reopen(folder, path.name(), version)) {
            Ok(Some(part)) => part,
            Ok(None) => return Ok(Ok(Outcome::Copied)),
            Err(error) => return Ok(Err(error)),
        };
        if let Err(error) = syncer.sync(part.file(), &part.metadata) {
            part.discard();
            return Err(self.shared.fatal("sync", path, error));
        }
        let renamed = attributes::apply(part.file(), &part.metadata, wanted)
            .and_then(|_| part.rename(path.name()));
        self.unsynced.insert(path.parent());
        Ok(renamed.map(|()| Outcome::Copied).inspect_err(|_| part.discard()))
    }

    fn set_attributes(
        &mut self,
        path: &TreePath,
        version: FileVersion,
        wanted: Attributes,
    ) -> io::Result<Outcome> {
        let folder = self.cursor()?.open(&path.parent())?;
        let file = open_file(&folder, path.name(), &mut OpenOptions::new())?;
        let metadata = file.metadata()?;
        // Through another hard link, this copy may have given it the attributes already.
        if FileVersion::of(&metadata) != version && Attributes::of(&metadata) != wanted {
            return Err(io::Error::other("it has changed at the destination meanwhile"));
        }
        self.unsynced.insert(path.parent());
        attributes::apply(&file, &metadata, wanted).map(|_| Outcome::Unchanged)
    }

    fn end_folder(&mut self, path: &TreePath, wanted: Attributes) -> io::Result<Outcome> {
        let opened = self.cursor()?.open_as_file(path);
        let set = opened.and_then(|folder| {
            attributes::apply(&folder, &folder.metadata()?, attributes::of_folder(wanted))
        });
        self.unsynced.extend(matches!(set, Ok(true)).then(|| path.clone()));
        attributes::where_possible(set.map(drop)).map(|()| Outcome::Unchanged)
    }

    /// Gives a new destination folder its name, and has the folders that were made for it synced.
    fn name_root(&mut self) -> Result<(), Error> {
        let root = self.shared.root.get();
        let Some(root) = root.filter(|root| root.is_new && !self.shared.session.options.dry_run)
        else {
            return Ok(());
        };
        if let Some(last) = &root.last_name {
            self.sync_folders()?;
            let rename = |folder: std::sync::Arc<cap_std::fs::Dir>| {
                folder.rename(os_name(root.base.name())?, &folder, os_name(last.name())?)
            };
            let renamed = root.cursor().open(&last.parent()).and_then(rename);
            match renamed {
                // Another copy of the same source has finished first.
                Err(error)
                    if error.kind() == ErrorKind::NotFound && root.cursor().open(last).is_ok() => {}
                renamed => renamed.map_err(|error| self.shared.fatal("create", last, error))?,
            }
        }
        let above = std::iter::successors(Some(root.base.parent()), |it| {
            (!it.is_root()).then(|| it.parent())
        });
        self.unsynced.extend(above);
        Ok(())
    }

    fn sync_folders(&mut self) -> Result<(), Error> {
        let mut syncer = Syncer::new(self.unsynced.len());
        for path in mem::take(&mut self.unsynced) {
            let folder = self.cursor().and_then(|cursor| cursor.open_as_file(&path));
            match folder.and_then(|folder| syncer.sync(&folder, &folder.metadata()?)) {
                // Some file systems cannot sync a folder, and the user may have moved this one.
                Err(error)
                    if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {}
                synced => attributes::where_possible(synced)
                    .map_err(|it| self.shared.fatal("sync", &path, it))?,
            }
        }
        Ok(())
    }
}
