//! Puts many files on the disk with few calls.

use std::fs::{File, Metadata};
use std::io;

/// Up to so many are synced one by one, which does not wait for what other programs have written.
const FEW: usize = 16;

/// Syncs files that have all been written before it was made.
pub(super) struct Syncer {
    is_many: bool,
    /// The file systems that have been synced whole.
    synced: Vec<u64>,
}

impl Syncer {
    pub(super) fn new(count: usize) -> Self {
        Self { is_many: count > FEW, synced: Vec::new() }
    }

    pub(super) fn sync(&mut self, file: &File, metadata: &Metadata) -> io::Result<()> {
        let device = device(metadata);
        if self.synced.contains(&device) {
            return Ok(());
        }
        match self.is_many.then(|| sync_file_system(file)).flatten() {
            Some(result) => result.map(|()| self.synced.push(device)),
            None => file.sync_all(),
        }
    }
}

/// `None` unless the file system is one for which that is known to be as good as syncing each file.
#[cfg(target_os = "linux")]
fn sync_file_system(file: &File) -> Option<io::Result<()>> {
    /// ext4, XFS, Btrfs, F2FS, ZFS, OverlayFS and tmpfs.
    const LOCAL: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x794c_7630, 0x0102_1994];
    let kind = rustix::fs::fstatfs(file).ok()?.f_type as u32;
    LOCAL.contains(&kind).then(|| Ok(rustix::fs::syncfs(file)?))
}

#[cfg(not(target_os = "linux"))]
fn sync_file_system(_: &File) -> Option<io::Result<()>> {
    None
}

#[cfg(unix)]
fn device(metadata: &Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::dev(metadata)
}

#[cfg(not(unix))]
fn device(_: &Metadata) -> u64 {
    0
}
