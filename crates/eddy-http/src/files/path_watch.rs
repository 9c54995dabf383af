//! Tells with one system call that nothing on the path to a file has changed, however long the path.
//!
//! The kernel queues an inotify event before the call that causes it returns. So a request sees
//! every change that was complete when it arrived. Only a mount can go unseen, for the instant in
//! which another thread has taken that event and not yet counted it.

pub(super) use system::{PathWatch, prepare};

#[cfg(target_os = "linux")]
mod system {
    use std::collections::HashMap;
    use std::ffi::CStr;
    use std::fs::File;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicBool, AtomicU64};
    use std::sync::{Arc, LazyLock, Mutex, Weak};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use crate::files::precompressed;
    use crate::sync::lock;

    /// One for the process, since a user may have only 128.
    static EVENTS: LazyLock<Option<Events>> = LazyLock::new(|| {
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        let mounts = File::open("/proc/self/mountinfo").ok()?;
        let (inodes, registering, everywhere, is_reading) = Default::default();
        Some(Events { inotify, mounts, inodes, registering, everywhere, is_reading })
    });

    #[derive(Debug)]
    struct Events {
        inotify: OwnedFd,
        /// It polls as urgent when a file system has been mounted or unmounted (proc_pid_mounts(5)).
        mounts: File,
        /// By the kernel's number for the watch.
        inodes: Mutex<HashMap<i32, Weak<Inode>>>,
        /// Held while a watch is added or removed. Adding one visits every cached name in a folder,
        /// which can take long, so no request waits for this.
        registering: Mutex<()>,
        /// How many changes there have been that may concern any path.
        everywhere: AtomicU64,
        /// Whether a thread has taken events from the kernel and not yet counted them.
        is_reading: AtomicBool,
    }

    /// A file or a folder that is watched.
    #[derive(Debug)]
    struct Inode {
        number: i32,
        changes: AtomicU64,
    }

    impl Events {
        /// Counts all changes so far. Returns false if it cannot tell.
        fn catch_up(&self) -> bool {
            let mut sources = [
                PollFd::new(&self.inotify, PollFlags::IN),
                PollFd::new(&self.mounts, PollFlags::PRI),
            ];
            let Ok(ready) = poll(&mut sources, Some(&Timespec::default())) else { return false };
            if !sources[1].revents().is_empty() {
                self.everywhere.fetch_add(1, SeqCst);
            }
            if ready > 0 || self.is_reading.load(SeqCst) {
                self.read();
            }
            true
        }

        fn read(&self) {
            let (inodes, mut buffer) = (lock(&self.inodes), [MaybeUninit::uninit(); 4096]);
            let (mut reader, mut changed) =
                (inotify::Reader::new(&self.inotify, &mut buffer), Vec::new());
            self.is_reading.store(true, SeqCst);
            while let Ok(event) = reader.next() {
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    self.everywhere.fetch_add(1, SeqCst);
                }
                // An event with a name is about something else in a watched folder.
                let matters = |name: &CStr| precompressed::could_be_named(name.to_bytes());
                let inode =
                    inodes.get(&event.wd()).filter(|_| event.file_name().is_none_or(matters));
                changed.extend(inode.and_then(Weak::upgrade));
            }
            changed.iter().for_each(|inode| _ = inode.changes.fetch_add(1, SeqCst));
            self.is_reading.store(false, SeqCst);
            // Dropping the last handle of an inode may take the lock.
            drop(inodes);
        }

        /// With the inode comes its count of changes so far.
        fn watch(&self, path: &Path, kinds: WatchFlags) -> Option<(Arc<Inode>, u64)> {
            let _registering = lock(&self.registering);
            let always = WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
            let kinds = kinds | always | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD;
            let number = inotify::add_watch(&self.inotify, path, kinds).ok()?;
            let mut inodes = lock(&self.inodes);
            let known = inodes.get(&number).and_then(Weak::upgrade);
            let inode = known.unwrap_or_else(|| Arc::new(Inode { number, changes: 0.into() }));
            inodes.insert(number, Arc::downgrade(&inode));
            let changes = inode.changes.load(SeqCst);
            Some((inode, changes))
        }
    }

    impl Drop for Inode {
        fn drop(&mut self) {
            let (number, Some(events)) = (self.number, EVENTS.as_ref()) else { return };
            crate::blocking::detach(move || {
                let (_registering, mut inodes) = (lock(&events.registering), lock(&events.inodes));
                // Another thread may have begun to watch the same inode meanwhile.
                if inodes.get(&number).is_some_and(|it| it.strong_count() == 0) {
                    inodes.remove(&number);
                    drop(inodes);
                    _ = inotify::remove_watch(&events.inotify, number);
                }
            });
        }
    }

    /// Takes the descriptors, while the system still has some to give.
    pub(crate) fn prepare() {
        LazyLock::force(&EVENTS);
    }

    #[derive(Debug)]
    pub(crate) struct PathWatch {
        inodes: Box<[(Arc<Inode>, u64)]>,
        everywhere: u64,
    }

    impl PathWatch {
        /// Watches a `file` and each folder above it. `None` if one may not be read, or the system
        /// has no more watches. This blocks.
        pub(crate) fn new(file: &Path) -> Option<Self> {
            let events = EVENTS.as_ref().filter(|events| events.catch_up())?;
            let everywhere = events.everywhere.load(SeqCst);
            // From the top, so that the move of a folder shows whenever it happens.
            let paths = Vec::from_iter(file.ancestors()).into_iter().rev();
            let kinds = |path| match path {
                _ if path == file => WatchFlags::MODIFY,
                _ if Some(path) == file.parent() => {
                    WatchFlags::ONLYDIR | WatchFlags::CREATE | WatchFlags::MOVED_TO
                }
                _ => WatchFlags::ONLYDIR,
            };
            let inodes =
                paths.map(|path| events.watch(path, kinds(path))).collect::<Option<_>>()?;
            Some(Self { inodes, everywhere })
        }

        /// Whether none of them has been moved, replaced, written to or given other rights, and no
        /// compressed file has appeared.
        pub(crate) fn is_unchanged(&self) -> bool {
            EVENTS
                .as_ref()
                .is_some_and(|it| it.catch_up() && it.everywhere.load(SeqCst) == self.everywhere)
                && self.inodes.iter().all(|(inode, before)| inode.changes.load(SeqCst) == *before)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(crate) fn prepare() {}

    #[derive(Debug)]
    pub(crate) enum PathWatch {}

    impl PathWatch {
        pub(crate) fn new(_: &std::path::Path) -> Option<Self> {
            None
        }

        pub(crate) fn is_unchanged(&self) -> bool {
            match *self {}
        }
    }
}
