//! Keeps small files open while they are in demand, so that a request for one needs no thread.
//!
//! Nothing is taken on trust. Each request reads the file again, and checks that nothing on its
//! path has changed. If anything differs, the request opens the file as the first one did.

use std::collections::HashMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard, Weak};
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use tokio::runtime::Handle;

use super::nowait;
use super::representation::Representation;
use super::root::{Found, Root};
use super::version::Version;
use super::watch::PathWatch;
use crate::budget::{Account, Budget, Reservation, Resource, part};

/// A file is closed once nobody has asked for it during a whole such interval.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FILES: usize = 4096;
/// In sixteenths of the server's descriptors: files are added below the first, and all are closed
/// above the second.
const ADD_BELOW: usize = 4;
const KEEP_BELOW: usize = 8;
/// A server with fewer has none to spare.
const MIN_DESCRIPTORS: usize = 128;
/// A longer path, such as one padded with `/.`, is not kept.
const MAX_PATH: usize = 256;

#[derive(Debug, Default)]
pub(super) struct OpenFiles(RwLock<Table>);

#[derive(Debug, Default)]
struct Table {
    /// By the path in their URL.
    files: HashMap<Box<str>, Arc<OpenFile>>,
    has_sweeper: bool,
}

#[derive(Debug)]
pub(super) struct OpenFile {
    pub(super) representation: Representation,
    file: File,
    reader: nowait::Reader,
    /// Absolute, and without links.
    target: PathBuf,
    /// How many folders lie between the root and the file.
    depth: usize,
    version: Version,
    /// Without it or its answer, a request looks at the file's name and at those folders.
    watch: Option<PathWatch>,
    /// A write through a memory mapping need not change the version.
    checksum: u64,
    is_in_demand: AtomicBool,
    descriptor: Reservation,
}

impl OpenFiles {
    /// The file at a URL's `path` with its content, if it is open and all is as it was.
    /// `has_room` says whether so many bytes may be read at once.
    pub(super) fn read(
        &self,
        path: &str,
        root: &Root,
        has_room: impl FnOnce(usize) -> bool,
    ) -> Option<(Arc<OpenFile>, Vec<u8>)> {
        let file = self.0.read().unwrap_or_else(PoisonError::into_inner).files.get(path)?.clone();
        if !has_room(file.version.length as usize) {
            return None;
        }
        let content = file.read(root);
        if content.is_none() {
            self.write().files.remove(path);
        }
        Some((file, content?))
    }

    /// Keeps a file that has just been opened for `path`, if it suits and descriptors are plentiful.
    /// This blocks.
    pub(super) fn keep(
        self: &Arc<Self>,
        path: &str,
        (found, representation): (&Found, &Representation),
        root: &Root,
        (budget, runtime): (&Arc<Budget>, &Handle),
    ) {
        let suits = found.is_plain
            && found.sample.is_whole
            && representation.is_lasting
            && !representation.varies
            && path.len() <= MAX_PATH
            && root.is_plainly_visible(&found.target);
        let has_room = || self.len() < MAX_FILES && is_below(budget, ADD_BELOW);
        let reader = found.opened.cache.filter(|it| it.is_local() && suits && has_room());
        let Some((reader, Ok(file))) = reader.map(|it| (it, found.opened.file.try_clone())) else {
            return;
        };
        let file = OpenFile {
            representation: representation.clone(),
            file,
            reader,
            target: found.target.clone(),
            depth: found.target.ancestors().skip(1).take_while(|&it| it != root.folder).count(),
            version: found.sample.version,
            watch: PathWatch::new(&found.target),
            checksum: FxBuildHasher.hash_one(&found.sample.bytes),
            is_in_demand: true.into(),
            descriptor: Account::new(budget.clone(), false).reserve(Resource::Files, 1),
        };
        // It may have changed before the watch began.
        if !file.is_at_its_path(root) {
            return;
        }
        let mut table = self.write();
        table.files.insert(path.into(), Arc::new(file));
        if !std::mem::replace(&mut table.has_sweeper, true) {
            // A runtime that is shutting down drops the sweeper at once, which takes the lock.
            drop(table);
            runtime.spawn(Sweeper(Arc::downgrade(self)).run());
        }
    }

    fn len(&self) -> usize {
        self.0.read().unwrap_or_else(PoisonError::into_inner).files.len()
    }

    fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether less than so many `sixteenths` of the server's descriptors are in use.
fn is_below(budget: &Budget, sixteenths: usize) -> bool {
    let (used, limit) = (budget.descriptors.used(), budget.descriptors.limit());
    limit >= MIN_DESCRIPTORS && used < part(limit, sixteenths)
}

impl OpenFile {
    /// The path is checked last, so that also covers a change during the read.
    fn read(&self, root: &Root) -> Option<Vec<u8>> {
        if !self.is_in_demand.load(Relaxed) {
            self.is_in_demand.store(true, Relaxed);
        }
        let mut content = vec![0; self.version.length as usize];
        let is_same = root.is_plainly_visible(&self.target)
            && self.reader.fill(&self.file, &mut content, 0)
            && FxBuildHasher.hash_one(&content) == self.checksum
            && (self.watch.as_ref().and_then(PathWatch::is_unchanged))
                .unwrap_or_else(|| self.is_at_its_path(root));
        is_same.then_some(content)
    }

    /// No call waits for a disk, since the open descriptor holds these names in the kernel's cache.
    fn is_at_its_path(&self, root: &Root) -> bool {
        self.target.ancestors().skip(1).take(self.depth).all(Root::is_public_folder)
            && self.target.symlink_metadata().is_ok_and(|now| Version::from(&now) == self.version)
            && !root.has_compressed_form(&self.target)
    }

    fn is_worth_keeping(&self) -> bool {
        self.is_in_demand.swap(false, Relaxed)
            && is_below(&self.descriptor.account().budget, KEEP_BELOW)
    }
}

/// Closes the files that are no longer in demand, and all of them if its runtime ends.
struct Sweeper(Weak<OpenFiles>);

impl Sweeper {
    async fn run(self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let Some(files) = self.0.upgrade() else { return };
            let mut table = files.write();
            let idle = Vec::from_iter(table.files.extract_if(|_, file| !file.is_worth_keeping()));
            let is_empty = table.files.is_empty();
            // No request waits for the lock while they are closed.
            drop((table, idle));
            if is_empty {
                return;
            }
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        drop(self.0.upgrade().map(|files| std::mem::take(&mut *files.write())));
    }
}
