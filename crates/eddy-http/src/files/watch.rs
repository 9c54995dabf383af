//! Tells a write to a file from a change of its name or rights, which move its time of change alike.

pub(super) use system::{Watch, prepare};

#[cfg(target_os = "linux")]
mod system {
    use std::collections::HashMap;
    use std::fs::File;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::sync::{LazyLock, Mutex};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use crate::sync::lock;

    /// One for the process, since a user may have only 128.
    static INOTIFY: LazyLock<Option<Mutex<Inotify>>> = LazyLock::new(|| {
        let descriptor = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        Some(Mutex::new(Inotify { descriptor, files: HashMap::new() }))
    });

    struct Inotify {
        descriptor: OwnedFd,
        /// By the kernel's number, which all watches of a file share: how many those are, and what
        /// has happened to it.
        files: HashMap<i32, (usize, Events)>,
    }

    #[derive(Clone, Copy, Debug, Default)]
    struct Events {
        writes: u64,
        others: u64,
    }

    impl Inotify {
        fn events(&mut self, file: i32) -> Events {
            let mut buffer = [MaybeUninit::uninit(); 1024];
            let mut reader = inotify::Reader::new(&self.descriptor, &mut buffer);
            while let Ok(event) = reader.next() {
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    self.files.values_mut().for_each(|(_, events)| events.writes += 1);
                } else if let Some((_, events)) = self.files.get_mut(&event.wd()) {
                    let is_write = event.events().contains(ReadFlags::MODIFY);
                    *(if is_write { &mut events.writes } else { &mut events.others }) += 1;
                }
            }
            self.files.get(&file).map(|&(_, events)| events).unwrap_or_default()
        }
    }

    /// Takes the descriptor, while the system still has one to give.
    pub(crate) fn prepare() {
        LazyLock::force(&INOTIFY);
    }

    #[derive(Debug)]
    pub(crate) struct Watch {
        file: i32,
        seen: Events,
    }

    impl Watch {
        /// `None` if the system has no more watches. This blocks.
        pub(crate) fn new(file: &File) -> Option<Self> {
            let (mut all, path) =
                (lock(INOTIFY.as_ref()?), format!("/proc/self/fd/{}", file.as_raw_fd()));
            let kinds = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
            let file = inotify::add_watch(&all.descriptor, path, kinds).ok()?;
            all.files.entry(file).or_default().0 += 1;
            Some(Self { file, seen: all.events(file) })
        }

        /// Whether this machine has changed the file's names or rights, and not written to it.
        /// Another machine's changes make no event.
        pub(crate) fn is_unwritten(&self) -> bool {
            let now = INOTIFY.as_ref().map(|all| lock(all).events(self.file));
            now.is_some_and(|now| now.writes == self.seen.writes && now.others > self.seen.others)
        }
    }

    impl Drop for Watch {
        /// Another thread may hold the lock while it waits for a file system.
        fn drop(&mut self) {
            let file = self.file;
            crate::blocking::detach(move || {
                let Some(mut all) = INOTIFY.as_ref().map(lock) else { return };
                match all.files.get_mut(&file) {
                    Some((watches @ 2.., _)) => *watches -= 1,
                    _ => {
                        all.files.remove(&file);
                        _ = inotify::remove_watch(&all.descriptor, file);
                    }
                }
            });
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(crate) fn prepare() {}

    #[derive(Debug)]
    pub(crate) enum Watch {}

    impl Watch {
        pub(crate) fn new(_: &std::fs::File) -> Option<Self> {
            None
        }

        pub(crate) fn is_unwritten(&self) -> bool {
            match *self {}
        }
    }
}
