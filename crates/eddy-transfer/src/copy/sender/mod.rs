//! The end that has the files.
//!
//! One thread sends the manifest and the content, and another reads the receiver's answers. The
//! manifest runs ahead by a window, so no file waits for a round trip of its own.

mod content;
mod pacing;
mod source;
mod walk;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Scope};

use super::digest::Hash;
use super::end::{Session, spawn};
use super::error::Error;
use super::inbox::Inbox;
use super::manifest::{ENTRY_COST, Entry, Kind, WINDOW};
use super::message::{MAX_HASHES, Message};
use super::progress::Found;
use content::ContentSender;
use pacing::Pacer;
pub(super) use source::{Served, Source, check_names, is_meant, root_name};
pub(super) use walk::Walk;

/// The most entries in the window.
const MAX_ENTRIES: usize = WINDOW / ENTRY_COST;

/// What the reading thread passes to the sending one.
enum Answer {
    Held {
        hashes: Vec<Hash>,
        is_last: bool,
    },
    Skip,
    /// The window has room again.
    Room,
}

/// The entries that await their outcome.
#[derive(Default)]
struct Window {
    entries: VecDeque<Entry>,
    cost: usize,
    has_last_entry: bool,
}

impl Window {
    /// It is filled a quarter at a time, so that the manifest and the content alternate seldom.
    fn wants_filling(&self) -> bool {
        !self.has_last_entry && self.cost <= WINDOW / 4 * 3
    }
}

struct Sender<'a> {
    session: &'a Session,
    source: &'a Source,
    window: Mutex<Window>,
}

pub(super) fn run(session: &Session, source: &Source, inbox: &mut Inbox) -> Result<(), Error> {
    let sender = &Sender { session, source, window: Mutex::default() };
    let (answer, answers) = mpsc::sync_channel(MAX_ENTRIES);
    thread::scope(|scope| {
        spawn(scope, session, "send", move || sender.send(scope, answers))?;
        sender.listen(inbox, answer).inspect_err(|error| session.outbox.abort(error))
    })
}

impl Sender<'_> {
    fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn listen(&self, inbox: &mut Inbox, answers: SyncSender<Answer>) -> Result<(), Error> {
        loop {
            let answer = match inbox.receive(&mut || {})? {
                Message::Held { hashes, is_last } if hashes.len() <= MAX_HASHES => {
                    Answer::Held { hashes, is_last }
                }
                Message::Skip => Answer::Skip,
                Message::Placed(placement) => {
                    self.session.progress.on_placed(placement);
                    continue;
                }
                Message::Outcome(outcome) => {
                    let (entry, has_made_room) = self.settle().ok_or(Error::UNEXPECTED)?;
                    self.session.progress.on_outcome(&entry, &outcome);
                    if !has_made_room {
                        continue;
                    }
                    Answer::Room
                }
                Message::Finished if self.is_settled() => {
                    self.session.outbox.close();
                    return Ok(());
                }
                _ => return Err(Error::UNEXPECTED),
            };
            // If the other thread has stopped, the reason is yet to be read or has been recorded.
            _ = answers.send(answer);
        }
    }

    fn settle(&self) -> Option<(Entry, bool)> {
        let mut window = self.window();
        let (entry, had_room) = (window.entries.pop_front()?, window.wants_filling());
        window.cost -= entry.cost();
        Some((entry, !had_room && window.wants_filling()))
    }

    fn is_settled(&self) -> bool {
        let window = self.window();
        window.has_last_entry && window.entries.is_empty()
    }

    fn send<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        answers: Receiver<Answer>,
    ) -> Result<(), Error> {
        let Session { outbox, options, .. } = self.session;
        outbox.send(&Message::Manifest {
            has_several: self.source.roots.len() > 1,
            source_id: self.source.id(),
        })?;
        let mut manifest = Manifest {
            walk: Walk::new(self.source, options).peekable(),
            found: Found::default(),
            files: VecDeque::new(),
        };
        self.announce(&mut manifest)?;
        if !self.window().has_last_entry {
            spawn(scope, self.session, "count", || self.count())?;
        }
        let rate = options.rate.into_iter().chain(self.source.limits.rate).min();
        let mut content = ContentSender::new(self.session, &answers, rate.map(Pacer::new));
        while let Ok(answer) = answers.recv() {
            if !matches!(answer, Answer::Room) {
                let file = manifest.files.pop_front().ok_or(Error::UNEXPECTED)?;
                if let Answer::Held { hashes, is_last } = answer {
                    content.send(self.source.open(&file), hashes, is_last)?;
                }
            }
            if self.window().wants_filling() {
                self.announce(&mut manifest)?;
            }
        }
        Ok(())
    }

    /// Fills the window.
    fn announce(&self, manifest: &mut Manifest<'_>) -> Result<(), Error> {
        let has_room = |(entry, _): &(Entry, _)| self.window().cost + entry.cost() <= WINDOW;
        // Files that are skipped leave the window before their answers are taken.
        while manifest.files.len() < MAX_ENTRIES
            && let Some((entry, local)) = manifest.walk.next_if(has_room)
        {
            manifest.files.extend(matches!(entry.kind, Kind::File { .. }).then_some(local));
            manifest.found = manifest.found.and(&entry);
            self.session.progress.on_found(manifest.found);
            let mut window = self.window();
            window.cost += entry.cost();
            window.entries.push_back(entry.clone());
            drop(window);
            self.session.outbox.send(&Message::Entry(entry))?;
        }
        if manifest.walk.peek().is_none() {
            self.window().has_last_entry = true;
            self.session.outbox.send(&Message::ManifestEnd)?;
        }
        Ok(())
    }

    /// Walks ahead of the window, so that both ends can tell how much is left.
    fn count(&self) -> Result<(), Error> {
        let mut found = Found::default();
        for (entry, _) in Walk::new(self.source, &self.session.options) {
            self.session.outbox.check()?;
            found = found.and(&entry);
        }
        self.session.progress.on_found(found);
        self.session.outbox.send(&Message::Total { files: found.files, bytes: found.bytes })
    }
}

struct Manifest<'a> {
    walk: std::iter::Peekable<Walk<'a>>,
    found: Found,
    /// The files that have been announced, and that the receiver has not yet answered.
    files: VecDeque<PathBuf>,
}
