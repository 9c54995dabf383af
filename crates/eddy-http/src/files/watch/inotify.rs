//! Counts the events of watched files and folders, and the mounts.
//!
//! The kernel queues an event before the call that causes it returns. So a request sees every
//! change that was complete when it arrived.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::files::precompressed;
use crate::sync::lock;

#[derive(Debug)]
pub(super) struct Inotify {
    descriptor: OwnedFd,
    /// After a mount or an unmount it polls as urgent, but only once (proc_pid_mounts(5)).
    mount_table: File,
    mounts: AtomicU64,
    /// How many threads may have taken the event of a mount, and not yet counted it.
    polling: AtomicUsize,
    /// Whether a thread has taken other events from the kernel, and not yet counted them.
    is_reading: AtomicBool,
    /// By the kernel's number for the watch.
    inodes: Mutex<HashMap<i32, Weak<Inode>>>,
    /// Held while a watch is added or removed. Adding one visits every cached name in a folder,
    /// which can take long, so no request waits for this.
    registering: Mutex<()>,
}

/// A file or a folder that is watched, and how many events it has had.
#[derive(Debug)]
struct Inode {
    number: i32,
    writes: AtomicU64,
    others: AtomicU64,
}

/// An inode, and its counts when the watch began.
#[derive(Debug)]
pub(super) struct Watched {
    inode: Arc<Inode>,
    writes: u64,
    others: u64,
}

impl Watched {
    pub(super) fn is_written(&self) -> bool {
        self.inode.writes.load(SeqCst) != self.writes
    }

    pub(super) fn is_otherwise_changed(&self) -> bool {
        self.inode.others.load(SeqCst) != self.others
    }
}

impl Inotify {
    /// There is one for the process, since a user may have only 128.
    pub(super) fn get() -> Option<&'static Self> {
        static INSTANCE: LazyLock<Option<Inotify>> = LazyLock::new(Inotify::new);
        INSTANCE.as_ref()
    }

    fn new() -> Option<Self> {
        let descriptor = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        let mount_table = File::open("/proc/self/mountinfo").ok()?;
        let (mounts, polling, is_reading, inodes, registering) = Default::default();
        Some(Self { descriptor, mount_table, mounts, polling, is_reading, inodes, registering })
    }

    pub(super) fn mounts(&self) -> u64 {
        self.mounts.load(SeqCst)
    }

    /// Counts all events and mounts so far. Returns false if a mount may be missing.
    pub(super) fn catch_up(&self) -> bool {
        let mut sources = [
            PollFd::new(&self.descriptor, PollFlags::IN),
            PollFd::new(&self.mount_table, PollFlags::PRI),
        ];
        self.polling.fetch_add(1, SeqCst);
        let ready = poll(&mut sources, Some(&Timespec::default()));
        if !sources[1].revents().is_empty() {
            self.mounts.fetch_add(1, SeqCst);
        }
        let is_alone = self.polling.fetch_sub(1, SeqCst) == 1;
        if ready != Ok(0) || self.is_reading.load(SeqCst) {
            self.read();
        }
        is_alone && ready.is_ok()
    }

    /// Counts all events so far.
    pub(super) fn read(&self) {
        let (inodes, mut buffer) = (lock(&self.inodes), [MaybeUninit::uninit(); 4096]);
        let (mut reader, mut changed) =
            (inotify::Reader::new(&self.descriptor, &mut buffer), Vec::new());
        self.is_reading.store(true, SeqCst);
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                changed.extend(inodes.values().filter_map(Weak::upgrade).map(|it| (it, true)));
            }
            // An event with a name is about something else in a watched folder.
            let matters = |name: &CStr| precompressed::could_be_named(name.to_bytes());
            let inode = inodes.get(&event.wd()).filter(|_| event.file_name().is_none_or(matters));
            let is_write = event.events().contains(ReadFlags::MODIFY);
            changed.extend(inode.and_then(Weak::upgrade).map(|it| (it, is_write)));
        }
        for (inode, is_write) in &changed {
            if *is_write { &inode.writes } else { &inode.others }.fetch_add(1, SeqCst);
        }
        self.is_reading.store(false, SeqCst);
        // Dropping the last handle of an inode may take the lock.
        drop(inodes);
    }

    /// Watches for a move, a change of rights and these `kinds` of event. This blocks.
    pub(super) fn watch(&self, path: &Path, kinds: WatchFlags) -> Option<Watched> {
        let kinds = kinds | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF | WatchFlags::MASK_ADD;
        let inode = {
            let _registering = lock(&self.registering);
            let number = inotify::add_watch(&self.descriptor, path, kinds).ok()?;
            let mut inodes = lock(&self.inodes);
            let new = || Arc::new(Inode { number, writes: 0.into(), others: 0.into() });
            let inode = inodes.get(&number).and_then(Weak::upgrade).unwrap_or_else(new);
            inodes.insert(number, Arc::downgrade(&inode));
            inode
        };
        Some(Watched {
            writes: inode.writes.load(SeqCst),
            others: inode.others.load(SeqCst),
            inode,
        })
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        let (number, Some(all)) = (self.number, Inotify::get()) else { return };
        crate::blocking::detach(move || {
            let (_registering, mut inodes) = (lock(&all.registering), lock(&all.inodes));
            // Another thread may have begun to watch the same inode meanwhile.
            if inodes.get(&number).is_some_and(|it| it.strong_count() == 0) {
                inodes.remove(&number);
                drop(inodes);
                _ = inotify::remove_watch(&all.descriptor, number);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_of_mounts_is_in_doubt_while_another_thread_polls() {
        let inotify = Inotify::new().unwrap();
        assert!(inotify.catch_up());
        inotify.polling.fetch_add(1, SeqCst);
        assert!(!inotify.catch_up());
        inotify.polling.fetch_sub(1, SeqCst);
        assert!(inotify.catch_up());
    }
}
