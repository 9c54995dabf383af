//! Gets at files only as far as the kernel's caches have them, so that no thread has to wait.

pub(super) use system::Reader;

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::IoSliceMut;

    use rustix::fs::fstatfs;
    use rustix::io::{ReadWriteFlags, preadv2};

    const TMPFS: u32 = 0x0102_1994;
    /// With ext4, XFS, Btrfs and F2FS. The numbers are those of statfs(2).
    const LOCAL: [u32; 5] = [TMPFS, 0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010];

    /// The calls that suit one file's file system.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Reader {
        flags: ReadWriteFlags,
        is_local: bool,
    }

    impl Reader {
        /// This blocks: a network file system asks its server.
        pub(crate) fn new(file: &File) -> Self {
            let kind = fstatfs(file).ok().map(|fs| fs.f_type as u32);
            // tmpfs refuses the flag, and has no disk to wait for.
            let flags =
                if kind == Some(TMPFS) { ReadWriteFlags::empty() } else { ReadWriteFlags::NOWAIT };
            Self { flags, is_local: kind.is_some_and(|kind| LOCAL.contains(&kind)) }
        }

        /// Whether a cached name can be looked up at once. Elsewhere that may wait for a server.
        pub(crate) fn is_local(self) -> bool {
            self.is_local
        }

        /// Whether all of `buffer` could be filled without waiting.
        pub(crate) fn fill(self, file: &File, buffer: &mut [u8], offset: u64) -> bool {
            preadv2(file, &mut [IoSliceMut::new(buffer)], offset, self.flags) == Ok(buffer.len())
        }
    }
}

/// Other systems have no calls that refuse to wait, so no file has a reader.
#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;

    #[derive(Clone, Copy, Debug)]
    pub(crate) enum Reader {}

    impl Reader {
        pub(crate) fn is_local(self) -> bool {
            match self {}
        }

        pub(crate) fn fill(self, _: &File, _: &mut [u8], _: u64) -> bool {
            match self {}
        }
    }
}
