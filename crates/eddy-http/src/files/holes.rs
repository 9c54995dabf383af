//! Finds the holes in a sparse file. To read one, the kernel would fill its page cache with zeros.

use std::fs::{File, Metadata};
use std::sync::LazyLock;

use bytes::Bytes;

use crate::budget::MAX_PIECE;

/// What lies between some offset and `end`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) end: u64,
    pub(super) is_hole: bool,
}

/// Up to [`MAX_PIECE`] zeros, which all responses share.
pub(super) fn zeros(length: usize) -> Bytes {
    static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; MAX_PIECE]);
    Bytes::from_static(&ZEROS[..length])
}

impl Extent {
    const ALL_DATA: Self = Self { end: u64::MAX, is_hole: false };

    /// What is known of a file before any search.
    pub(super) fn first(file: &Metadata) -> Self {
        #[cfg(target_os = "linux")]
        if std::os::unix::fs::MetadataExt::blocks(file) < file.len() / 512 {
            return Self { end: 0, is_hole: false };
        }
        _ = file;
        Self::ALL_DATA
    }

    /// The extent that begins at `offset`. A hole of less than a piece counts as data. This blocks.
    #[cfg(target_os = "linux")]
    pub(super) fn at(file: &File, offset: u64) -> Self {
        use rustix::fs::{SeekFrom, seek};
        let piece_end = offset + MAX_PIECE as u64;
        match seek(file, SeekFrom::Data(offset)) {
            Err(rustix::io::Errno::NXIO) => Self { end: u64::MAX, is_hole: true },
            Ok(data) if data >= piece_end => Self { end: data, is_hole: true },
            Ok(_) => {
                let end = seek(file, SeekFrom::Hole(piece_end)).unwrap_or(u64::MAX);
                Self { end, is_hole: false }
            }
            Err(_) => Self::ALL_DATA,
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn at(_: &File, _: u64) -> Self {
        Self::ALL_DATA
    }
}
