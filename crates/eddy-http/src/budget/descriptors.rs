//! How many file descriptors a server may use for its clients.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Left to the rest of the process, such as for a reload, beside a sixteenth of the limit.
const RESERVE: usize = 8;
/// A limit below this leaves a server nothing to work with, so it tries its luck.
const MIN_LIMIT: usize = 16;

#[derive(Debug)]
pub(crate) struct Descriptors {
    pub(super) used: AtomicUsize,
    limit: AtomicUsize,
    /// What the process had open when the server began.
    open_before: usize,
}

impl Descriptors {
    pub(super) fn new() -> Self {
        let open_before = std::fs::read_dir("/dev/fd").map_or(0, Iterator::count);
        let descriptors = Self { used: 0.into(), limit: 0.into(), open_before };
        descriptors.follow_system_limit();
        descriptors
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// The system's limit can change while the process runs.
    pub(crate) fn follow_system_limit(&self) {
        let all = system_limit().and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        let ours = (all - all / 16).saturating_sub(self.open_before + RESERVE);
        self.limit.store(ours.max(MIN_LIMIT), Relaxed);
    }
}

#[cfg(unix)]
fn system_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current
}

#[cfg(not(unix))]
fn system_limit() -> Option<u64> {
    None
}

/// Whether a call failed for lack of descriptors, memory, threads or disk space, which passes.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    use io::ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull, WouldBlock};
    #[cfg(unix)]
    {
        use rustix::io::Errno;
        if let Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS) = Errno::from_io_error(error) {
            return true;
        }
    }
    matches!(error.kind(), OutOfMemory | QuotaExceeded | StorageFull | WouldBlock)
}
