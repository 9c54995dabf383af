//! Tells one version of a file from the next, by what the file system records.

use std::fs::Metadata;
use std::time::{Duration, SystemTime};

/// How long a file system's clock can show the same time: a tick of the kernel, or FAT's two
/// seconds where there are no fractions.
pub(super) const TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) length: u64,
    /// Anybody who can write the file can set this, as `cp -p` and reproducible builds do.
    pub(super) modified: Option<SystemTime>,
    /// When its content, name or rights last changed. Only the system sets this.
    pub(super) changed: Option<SystemTime>,
    pub(super) inode: u64,
    pub(super) links: u64,
}

impl From<&Metadata> for Version {
    #[cfg(unix)]
    fn from(file: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let since_1970 = |seconds| Duration::new(seconds, file.ctime_nsec() as u32);
        let changed = file.ctime().try_into().ok().map(since_1970);
        Self {
            length: file.len(),
            modified: file.modified().ok(),
            changed: changed.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time)),
            inode: file.ino(),
            links: file.nlink(),
        }
    }

    #[cfg(not(unix))]
    fn from(file: &Metadata) -> Self {
        let (modified, created) = (file.modified().ok(), file.created().ok());
        Self { length: file.len(), modified, changed: modified.max(created), inode: 0, links: 1 }
    }
}

impl Version {
    /// Whether another change would show. Within one tick of the clock it might not.
    pub(super) fn is_settled(&self, now: SystemTime) -> bool {
        let Some(changed) = self.changed else { return true };
        let has_fraction = !nanoseconds(Some(changed)).is_multiple_of(1_000_000_000);
        let distance = now.duration_since(changed).unwrap_or_else(|ahead| ahead.duration());
        distance >= if has_fraction { TICK } else { COARSE_TICK }
    }

    /// What an entity tag is made of.
    pub(super) fn to_bytes(self) -> Vec<u8> {
        let Self { length, modified, changed, inode, .. } = self;
        let numbers = [length.into(), nanoseconds(modified), nanoseconds(changed), inode.into()];
        numbers.map(u128::to_be_bytes).concat()
    }
}

fn nanoseconds(time: Option<SystemTime>) -> u128 {
    let age = time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    age.unwrap_or_default().as_nanos()
}
