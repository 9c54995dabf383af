//! What a user may want to be shown of a copy.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::error::Error;
use super::manifest::{Entry, Kind};
use super::message::{Outcome, Placement};

/// Something that has happened. Names and reasons may come from the other end, so escape their
/// control characters before showing them.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// This file, link or folder has been copied, or would be in a dry run. A folder's path ends with `/`.
    Copied(&'a str),
    /// This has not been copied. The rest goes on.
    Failed {
        /// Its path in the tree.
        path: &'a str,
        /// Why.
        reason: &'a str,
    },
    /// The copy has broken off, and is tried again.
    Retrying(&'a Error),
    /// QUIC does not get through, for this reason, so the data goes through ssh.
    ThroughSsh(&'a str),
}

/// The counts of a copy. Links count as files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The files that have been found so far.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The files that have been copied, found unchanged or given up.
    pub files_done: u64,
    /// The bytes that have been sent or found unchanged.
    pub bytes_done: u64,
    /// The files that were new or different.
    pub files_copied: u64,
    /// The bytes of content that have been sent.
    pub bytes_sent: u64,
    /// The files and folders that could not be copied.
    pub failed: u64,
    /// Those of them that the sender could not read.
    pub unreadable: u64,
}

type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// Follows one copy. Its clones follow the same one.
#[derive(Clone)]
pub struct Progress {
    observer: Observer,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    now: Counts,
    /// As they were when the current sources began.
    start: Counts,
    /// The receiver's decision for those sources.
    placement: Option<Placement>,
}

impl Progress {
    /// `observer` is called on the copy's own threads.
    pub fn new(observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), state: Arc::default() }
    }

    /// How far the copy has come.
    pub fn counts(&self) -> Counts {
        self.lock().now
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One for another copy, with the same observer.
    pub(super) fn separate(&self) -> Self {
        Self { observer: self.observer.clone(), state: Arc::default() }
    }

    pub(super) fn report(&self, event: Event<'_>) {
        (self.observer)(event);
    }

    pub(super) fn begin_sources(&self) {
        let state = &mut *self.lock();
        (state.start, state.placement) = (state.now, None);
    }

    pub(super) fn on_placed(&self, placement: Placement) {
        self.lock().placement.get_or_insert(placement);
    }

    pub(super) fn placement(&self) -> Option<Placement> {
        self.lock().placement
    }

    /// Another attempt goes over the current sources again. What has been sent and copied stays so.
    pub(super) fn begin_attempt(&self) {
        let State { now, start, .. } = &mut *self.lock();
        *now = Counts { files_copied: now.files_copied, bytes_sent: now.bytes_sent, ..*start };
    }

    /// The current sources have at least so many files and bytes.
    pub(super) fn on_found(&self, Found { files, bytes }: Found) {
        let State { now, start, .. } = &mut *self.lock();
        now.files = now.files.max(start.files.saturating_add(files));
        now.bytes = now.bytes.max(start.bytes.saturating_add(bytes));
    }

    pub(super) fn on_content(&self, length: u64, is_sent: bool) {
        let now = &mut self.lock().now;
        now.bytes_done = now.bytes_done.saturating_add(length);
        now.bytes_sent += if is_sent { length } else { 0 };
    }

    pub(super) fn on_outcome(&self, entry: &Entry, outcome: &Outcome) {
        let is_file = matches!(entry.kind, Kind::File { .. } | Kind::Link { .. });
        {
            let now = &mut self.lock().now;
            now.files_done += u64::from(is_file);
            now.files_copied += u64::from(is_file && *outcome == Outcome::Copied);
            now.failed += u64::from(matches!(outcome, Outcome::Failed(_) | Outcome::Unreadable(_)));
            now.unreadable += u64::from(matches!(outcome, Outcome::Unreadable(_)));
        }
        match outcome {
            Outcome::Copied => {
                let slash = if is_file { "" } else { "/" };
                self.report(Event::Copied(&format!("{}{slash}", entry.path)));
            }
            Outcome::Failed(reason) | Outcome::Unreadable(reason) => {
                self.report(Event::Failed { path: &entry.path.to_string(), reason });
            }
            Outcome::Unchanged | Outcome::Skipped => {}
        }
    }
}

impl Default for Progress {
    /// One that reports no events.
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Progress").field(&self.counts()).finish()
    }
}

/// The sum of a manifest so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Found {
    pub(super) files: u64,
    pub(super) bytes: u64,
}

impl Found {
    pub(super) fn and(self, entry: &Entry) -> Self {
        match entry.kind {
            Kind::File { size } => {
                Self { files: self.files + 1, bytes: self.bytes.saturating_add(size) }
            }
            Kind::Link { .. } => Self { files: self.files + 1, ..self },
            _ => self,
        }
    }
}
