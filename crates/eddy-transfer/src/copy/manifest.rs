//! What the sender says of each file, folder and link.

use std::fs::Metadata;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::path::TreePath;

/// The most [`Entry::cost`] that may await its outcome. It bounds both ends' memory, and holds
/// about 25,000 entries.
pub(super) const WINDOW: usize = 4 << 20;
/// The cost of an entry apart from its text.
pub(super) const ENTRY_COST: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) path: TreePath,
    pub(super) attributes: Attributes,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    File {
        size: u64,
    },
    /// It comes before the folder's content.
    Folder,
    /// It comes after the folder's content, which would change the date and may need other permissions.
    FolderEnd,
    Link {
        target: ByteBuf,
    },
    /// Something that the sender cannot send.
    Unreadable {
        reason: String,
    },
}

impl Entry {
    pub(super) fn unreadable(path: TreePath, reason: impl ToString) -> Self {
        let kind = Kind::Unreadable { reason: reason.to_string() };
        Self { path, attributes: Attributes::default(), kind }
    }

    pub(super) fn cost(&self) -> usize {
        let text = match &self.kind {
            Kind::Link { target } => target.len(),
            Kind::Unreadable { reason } => reason.len(),
            _ => 0,
        };
        ENTRY_COST + self.path.as_bytes().len() + text
    }
}

/// Permissions, and the time of modification since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Attributes {
    pub(super) mode: u32,
    pub(super) seconds: i64,
    pub(super) nanoseconds: u32,
}

impl Attributes {
    #[cfg(unix)]
    pub(super) fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let nanoseconds = metadata.mtime_nsec() as u32;
        Self { mode: metadata.mode() & 0o7777, seconds: metadata.mtime(), nanoseconds }
    }

    #[cfg(not(unix))]
    pub(super) fn of(metadata: &Metadata) -> Self {
        let time = metadata.modified().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        let time = time.unwrap_or_default();
        let write = if metadata.permissions().readonly() { 0 } else { 0o200 };
        let mode = write | if metadata.is_dir() { 0o555 } else { 0o444 };
        Self { mode, seconds: time.as_secs() as i64, nanoseconds: time.subsec_nanos() }
    }

    /// `None` if this system cannot express the time.
    pub(super) fn modified(self) -> Option<SystemTime> {
        let seconds = Duration::from_secs(self.seconds.unsigned_abs());
        let whole = match self.seconds {
            0.. => UNIX_EPOCH.checked_add(seconds),
            _ => UNIX_EPOCH.checked_sub(seconds),
        };
        whole?.checked_add(Duration::from_nanos(self.nanoseconds.into()))
    }
}

/// Tells whether a file has been written to, or replaced, since an earlier look.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FileVersion {
    length: u64,
    modified: Option<SystemTime>,
    /// The inode and the time of its last change, which no program can set back.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl FileVersion {
    /// Whether it is the `earlier` version, apart from the time of change that a rename sets.
    pub(super) fn is_renamed(self, earlier: Self) -> bool {
        #[cfg(unix)]
        let earlier = Self { inode: (earlier.inode.0, self.inode.1, self.inode.2), ..earlier };
        self == earlier
    }

    pub(super) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            length: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}
