//! Files that survive a power cut, and that one process at a time writes.

pub(crate) mod attributes;
pub mod durable;

use std::fs::File;
use std::io;
use std::path::Path;

use durable::Access;

/// Opens or creates a file that no other process has open this way. If one has, the error is
/// `WouldBlock`. A new file gets the `access`.
#[cfg(unix)]
pub fn open_exclusive(path: &Path, access: Access) -> io::Result<File> {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

    use rustix::fs::{FlockOperation, OFlags};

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

/// Opens or creates a file that no other process has open this way. If one has, the error is
/// `WouldBlock`. A new file gets the `access`.
#[cfg(windows)]
pub fn open_exclusive(path: &Path, _: Access) -> io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt;

    const FILE_SHARE_DELETE: u32 = 4;
    const ERROR_SHARING_VIOLATION: i32 = 32;
    let mut options = File::options();
    options.read(true).write(true).create(true).share_mode(FILE_SHARE_DELETE);
    options.open(path).map_err(|error| match error.raw_os_error() {
        Some(ERROR_SHARING_VIOLATION) => io::ErrorKind::WouldBlock.into(),
        _ => error,
    })
}

#[cfg(unix)]
pub(crate) fn is_null(file: &File) -> bool {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    let device = |metadata: io::Result<std::fs::Metadata>| {
        metadata.ok().filter(|m| m.file_type().is_char_device()).map(|m| m.rdev())
    };
    device(file.metadata()).is_some_and(|ours| Some(ours) == device(std::fs::metadata("/dev/null")))
}

#[cfg(not(unix))]
pub(crate) fn is_null(_: &File) -> bool {
    false
}

/// If `output` is a pipe, lets it take more than 64 KB between two switches of process.
pub(crate) fn widen_pipe(_output: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_output, 1 << 20);
}

pub(crate) fn is_pipe(_output: &File) -> bool {
    #[cfg(unix)]
    return _output
        .metadata()
        .is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_fifo(&it.file_type()));
    #[cfg(not(unix))]
    false
}

/// Writes as much as a pipe has room for. It leaves the mode alone, which other processes share.
/// This needs Linux 6.4.
pub(crate) fn write_nowait(_pipe: &File, _data: &[u8]) -> std::io::Result<usize> {
    #[cfg(target_os = "linux")]
    {
        use rustix::io::{ReadWriteFlags, pwritev2};
        const NO_OFFSET: u64 = u64::MAX;
        Ok(pwritev2(_pipe, &[std::io::IoSlice::new(_data)], NO_OFFSET, ReadWriteFlags::NOWAIT)?)
    }
    #[cfg(not(target_os = "linux"))]
    Err(std::io::ErrorKind::Unsupported.into())
}
