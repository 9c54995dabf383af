//! What differs between operating systems.

pub(crate) use eddy_http::shutdown_signal as interrupted;
#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::fs::{self, DirBuilder, File, Metadata, Permissions};
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
    use std::path::Path;

    use rustix::fs::{FlockOperation, Mode, OFlags};
    use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
    use tokio::signal::unix::{SignalKind, signal};

    /// Catches SIGHUP from now on. Each call of the result waits for the next one.
    pub(crate) fn hangups() -> impl AsyncFnMut() {
        let mut hangups = signal(SignalKind::hangup());
        async move || match &mut hangups {
            Ok(hangups) => _ = hangups.recv().await,
            Err(_) => std::future::pending().await,
        }
    }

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

    /// Opens or creates a file that no other `eddy` has open. If one has, the error is `WouldBlock`.
    pub(crate) fn open_exclusive(path: &Path) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?);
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

    /// What came from the network must not inherit set-user-ID.
    pub(crate) fn without_special_bits(permissions: Permissions) -> Permissions {
        Permissions::from_mode(permissions.mode() & 0o777)
    }

    pub(crate) fn is_open_to_all(file: &Metadata) -> bool {
        file.mode() & 0o006 != 0
    }

    pub(crate) fn inode(file: &Metadata) -> Option<u64> {
        Some(file.ino())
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

    pub(crate) fn hangups() -> impl AsyncFnMut() {
        async || std::future::pending().await
    }

    pub(crate) fn survive_size_limit() {}

    pub(crate) fn stdout() -> io::Result<File> {
        io::stdout().as_handle().try_clone_to_owned().map(File::from)
    }

    pub(crate) fn open_exclusive(path: &Path) -> io::Result<File> {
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

    pub(crate) fn without_special_bits(permissions: fs::Permissions) -> fs::Permissions {
        permissions
    }

    pub(crate) fn is_open_to_all(_: &fs::Metadata) -> bool {
        false
    }

    pub(crate) fn inode(_: &fs::Metadata) -> Option<u64> {
        None
    }

    pub(crate) fn is_null(_: &File) -> bool {
        false
    }

    pub(crate) fn allow_many_files() {}

    pub(crate) fn widen_pipe(_: &File) {}
}
