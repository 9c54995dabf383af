//! What differs between operating systems.

pub(crate) use eddy_http::shutdown_signal as interrupted;
#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

/// Opens or creates a file that no other `eddy` has open. If one has, the error is `WouldBlock`.
pub(crate) fn open_exclusive(path: &std::path::Path) -> std::io::Result<std::fs::File> {
    open_exclusive_for(path, crate::files::durable::Access::All)
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, DirBuilder, File, Metadata};
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
    use std::path::Path;

    use rustix::fs::{FlockOperation, OFlags};
    use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
    use tokio::signal::unix::{SignalKind, signal};

    use crate::files::durable::Access;

    /// Makes a write beyond `ulimit -f` fail as on a full disk. SIGXFSZ would end the process.
    pub(crate) fn survive_size_limit() {
        // tokio installs a handler only inside a runtime, and never removes it.
        if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_io().build() {
            let _inside = runtime.enter();
            _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()));
        }
    }

    /// Standard output without its line buffer.
    pub(crate) fn stdout() -> io::Result<File> {
        io::stdout().as_fd().try_clone_to_owned().map(File::from)
    }

    /// Like [`open_exclusive`](super::open_exclusive), with the `access` of a new file.
    pub(crate) fn open_exclusive_for(path: &Path, access: Access) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(access.file_mode());
        let file = options.custom_flags(OFlags::NOFOLLOW.bits() as i32).open(path)?;
        // A file system without locks is still usable.
        let locked = rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
        // The last holder may have renamed the file before it let go.
        let inode = file.metadata()?.ino();
        if locked == Err(rustix::io::Errno::WOULDBLOCK)
            || !path.metadata().is_ok_and(|m| m.ino() == inode)
        {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(file)
    }

    pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    pub(crate) fn is_open_to_all(file: &Metadata) -> bool {
        file.mode() & 0o006 != 0
    }

    /// The inode and the time of its last change, which `cp -p` cannot set back.
    pub(crate) fn inode_change(file: &Metadata) -> Option<(u64, i64, i64)> {
        Some((file.ino(), file.ctime(), file.ctime_nsec()))
    }

    /// Whether a `message` quotes the system's word for a lack of descriptors, memory or threads.
    pub(crate) fn names_shortage(message: &str) -> bool {
        use rustix::io::Errno;
        let shortages = [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::AGAIN];
        shortages.iter().any(|&errno| message.contains(&io::Error::from(errno).to_string()))
    }

    pub(crate) fn is_null(file: &File) -> bool {
        let device = |metadata: io::Result<Metadata>| {
            metadata.ok().filter(|m| m.file_type().is_char_device()).map(|m| m.rdev())
        };
        device(file.metadata()).is_some_and(|ours| Some(ours) == device(fs::metadata("/dev/null")))
    }

    /// Each response in flight holds a file open, and the usual soft limit is 1024.
    pub(crate) fn allow_many_files() {
        /// macOS calls its hard limit infinite, and may refuse more than its `OPEN_MAX`.
        const MODEST: u64 = 10_240;
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let raise = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum });
        if raise(maximum).is_err() && current.is_some_and(|current| current < MODEST) {
            _ = raise(Some(MODEST));
        }
    }

    pub(crate) fn max_open_files() -> u64 {
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
    }

    /// If `output` is a pipe, lets it take more than 64 KB between two switches of process.
    pub(crate) fn widen_pipe(_output: &File) {
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(_output, 1 << 20);
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::{self, File};
    use std::io;
    use std::os::windows::fs::OpenOptionsExt;
    use std::os::windows::io::AsHandle;
    use std::path::Path;

    use crate::files::durable::Access;

    pub(crate) fn survive_size_limit() {}

    pub(crate) fn stdout() -> io::Result<File> {
        io::stdout().as_handle().try_clone_to_owned().map(File::from)
    }

    pub(crate) fn open_exclusive_for(path: &Path, _: Access) -> io::Result<File> {
        const FILE_SHARE_DELETE: u32 = 4;
        const ERROR_SHARING_VIOLATION: i32 = 32;
        let mut options = File::options();
        options.read(true).write(true).create(true).share_mode(FILE_SHARE_DELETE);
        options.open(path).map_err(|error| match error.raw_os_error() {
            Some(ERROR_SHARING_VIOLATION) => io::ErrorKind::WouldBlock.into(),
            _ => error,
        })
    }

    pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    pub(crate) fn is_open_to_all(_: &fs::Metadata) -> bool {
        false
    }

    pub(crate) fn inode_change(_: &fs::Metadata) -> Option<(u64, i64, i64)> {
        None
    }

    pub(crate) fn names_shortage(_: &str) -> bool {
        false
    }

    pub(crate) fn is_null(_: &File) -> bool {
        false
    }

    pub(crate) fn allow_many_files() {}

    pub(crate) fn max_open_files() -> u64 {
        u64::MAX
    }

    pub(crate) fn widen_pipe(_: &File) {}
}
