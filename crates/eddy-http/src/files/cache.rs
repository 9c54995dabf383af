//! Gets at files only as far as the kernel's caches have them, so that no thread has to wait.

pub(super) use system::{Reader, is_local, open};

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::IoSliceMut;
    use std::path::Path;

    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fstatfs, openat2};
    use rustix::io::{ReadWriteFlags, preadv2};

    const TMPFS: u32 = 0x0102_1994;
    /// With ext4, XFS, Btrfs and F2FS. The numbers are those of statfs(2).
    const LOCAL: [u32; 5] = [TMPFS, 0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010];

    fn file_system(file: &File) -> Option<u32> {
        fstatfs(file).ok().map(|fs| fs.f_type as u32)
    }

    /// Whether [`open`] is safe for this file. Elsewhere even a cached name can wait for a server.
    pub(crate) fn is_local(file: &File) -> bool {
        file_system(file).is_some_and(|kind| LOCAL.contains(&kind))
    }

    /// Opens a path if it is cached and has no link in it. That needs Linux 5.12.
    pub(crate) fn open(path: &Path) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS;
        openat2(CWD, path, flags, Mode::empty(), resolve).ok().map(File::from)
    }

    #[derive(Debug)]
    pub(crate) struct Reader(ReadWriteFlags);

    impl Reader {
        pub(crate) fn new(file: &File) -> Self {
            // tmpfs refuses the flag, and has no disk to wait for.
            let in_memory = file_system(file) == Some(TMPFS);
            Self(if in_memory { ReadWriteFlags::empty() } else { ReadWriteFlags::NOWAIT })
        }

        /// Whether all of `buffer` could be filled without waiting.
        pub(crate) fn fill(&self, file: &File, buffer: &mut [u8], offset: u64) -> bool {
            preadv2(file, &mut [IoSliceMut::new(buffer)], offset, self.0) == Ok(buffer.len())
        }
    }
}

/// Other systems have no calls that refuse to wait.
#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::path::Path;

    pub(crate) fn is_local(_: &File) -> bool {
        false
    }

    pub(crate) fn open(_: &Path) -> Option<File> {
        None
    }

    #[derive(Debug)]
    pub(crate) struct Reader;

    impl Reader {
        pub(crate) fn new(_: &File) -> Self {
            Self
        }

        pub(crate) fn fill(&self, _: &File, _: &mut [u8], _: u64) -> bool {
            false
        }
    }
}
