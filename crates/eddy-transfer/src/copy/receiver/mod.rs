//! The end that gets the files.
//!
//! Each entry passes three threads, in the manifest's order:
//!
//! 1. `plan` makes folders and links, and tells the sender which blocks of a file are here already.
//! 2. `write` reads the sender's messages, and writes and verifies each file under a temporary name.
//! 3. `commit` syncs a batch of such files, gives them their names, and reports the outcomes.

mod attributes;
mod commit;
mod cursor;
mod destination;
mod held;
mod part;
mod plan;
mod syncer;
mod write;

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use super::end::{Session, spawn};
use super::error::Error;
use super::inbox::Inbox;
use super::manifest::{Entry, WINDOW};
use super::message::{Message, Outcome, Placement};
use super::path::TreePath;
use super::progress::Found;
use crate::FileError;
use commit::Committer;
pub(super) use destination::Destination;
use destination::Root;
use plan::{PlannedFile, Planner};
use write::{Writer, Written};

/// What the three threads share.
struct Shared<'a> {
    session: &'a Session,
    destination: &'a Destination,
    source_id: u32,
    /// It is set when the first entry has shown what is copied.
    root: OnceLock<Root>,
    /// The cost of the entries that await their outcome.
    window: AtomicUsize,
}

impl Shared<'_> {
    /// The outcome of an entry at `path` that has met `error`, unless every other would meet it too.
    fn outcome_of(&self, path: &TreePath, error: io::Error) -> Result<Outcome, Error> {
        use ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | ReadOnlyFilesystem => {
                Err(self.fatal("write to", path, error))
            }
            _ => Ok(Outcome::failed(error)),
        }
    }

    fn fatal(&self, action: &'static str, path: &TreePath, error: io::Error) -> Error {
        let place = self.root.get().map(|root| root.absolute(path)).unwrap_or_default();
        FileError::new(action, &place, error).into()
    }
}

pub(super) fn run(
    session: &Session,
    destination: &Destination,
    placement: Placement,
    inbox: &mut Inbox,
) -> Result<(), Error> {
    let Message::Manifest { has_several, source_id } = inbox.receive(&mut || {})? else {
        return Err(Error::UNEXPECTED);
    };
    let placement = if has_several { Placement::Into } else { placement };
    let shared = &Shared {
        session,
        destination,
        source_id,
        root: OnceLock::new(),
        window: AtomicUsize::new(0),
    };
    let ((announce, entries), (plan, planned)) = (mpsc::channel(), mpsc::channel());
    let ((step, steps), (write, written)) = (mpsc::channel(), mpsc::channel());
    let has_finished = &OnceLock::new();
    thread::scope(|scope| {
        spawn(scope, session, "plan", move || {
            Planner::new(shared, placement, plan, step).run(entries)
        })?;
        spawn(scope, session, "commit", move || {
            Committer::new(shared).run(steps, written).map(|()| _ = has_finished.set(()))
        })?;
        read(shared, inbox, announce, planned, write)
            .inspect_err(|error| session.outbox.abort(error))
    })?;
    has_finished.get().copied().ok_or_else(Error::closed)
}

/// Passes entries to the planner, where `None` ends the manifest, and writes the files that it plans.
fn read(
    shared: &Shared<'_>,
    inbox: &mut Inbox,
    entries: Sender<Option<Entry>>,
    planned: Receiver<Arc<PlannedFile>>,
    written: Sender<Written>,
) -> Result<(), Error> {
    let (mut writer, mut found) = (Writer::new(shared), Found::default());
    loop {
        match next_message(shared, inbox, &mut || {})? {
            Message::Entry(entry) => {
                if shared.window.fetch_add(entry.cost(), Relaxed) + entry.cost() > WINDOW {
                    return Err(Error::Violation("more entries than its window allows"));
                }
                found = found.and(&entry);
                shared.session.progress.on_found(found);
                _ = entries.send(Some(entry));
            }
            Message::Begin(content) => {
                let file = planned.try_recv().or(Err(Error::UNEXPECTED))?;
                _ = written.send(writer.receive(&file, content, inbox)?);
            }
            Message::ManifestEnd => break,
            _ => return Err(Error::UNEXPECTED),
        }
    }
    _ = entries.send(None);
    for file in planned {
        let Message::Begin(content) = next_message(shared, inbox, &mut || {})? else {
            return Err(Error::UNEXPECTED);
        };
        _ = written.send(writer.receive(&file, content, inbox)?);
    }
    Ok(())
}

/// The next message, other than one that may come at any time.
fn next_message(
    shared: &Shared<'_>,
    inbox: &mut Inbox,
    on_pause: &mut dyn FnMut(),
) -> Result<Message, Error> {
    loop {
        match inbox.receive(on_pause)? {
            Message::Total { files, bytes } => {
                shared.session.progress.on_found(Found { files, bytes })
            }
            message => return Ok(message),
        }
    }
}
