//! What differs between operating systems.

pub(crate) use eddy_http::shutdown_signal as interrupted;
#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::fs::{DirBuilder, File, Metadata};
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    use std::path::Path;

    use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
    use tokio::signal::unix::{SignalKind, signal};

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
}

#[cfg(windows)]
mod windows {
    use std::fs::{self, File};
    use std::io;
    use std::os::windows::io::AsHandle;
    use std::path::Path;

    pub(crate) fn survive_size_limit() {}

    pub(crate) fn stdout() -> io::Result<File> {
        io::stdout().as_handle().try_clone_to_owned().map(File::from)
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

    pub(crate) fn allow_many_files() {}

    pub(crate) fn max_open_files() -> u64 {
        u64::MAX
    }
}
