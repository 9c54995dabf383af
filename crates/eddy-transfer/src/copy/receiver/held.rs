//! The bytes of a file that the receiver holds already.

use cap_std::fs::{Dir, OpenOptions};

use super::cursor::open_file;
use crate::copy::blocks::BlockFile;

/// A block comes from an unfinished copy if that reaches to its end, and otherwise from the file
/// that is to be replaced.
#[derive(Default)]
pub(super) struct Held {
    pub(super) part: Option<BlockFile>,
    pub(super) old: Option<BlockFile>,
}

/// What cannot be read is as good as absent.
pub(super) fn open(folder: &Dir, name: &[u8]) -> Option<BlockFile> {
    open_file(folder, name, &mut OpenOptions::new()).and_then(BlockFile::new).ok()
}

impl Held {
    /// The file that has the block which ends at `end`, and whether that is the unfinished copy.
    pub(super) fn file_for(&mut self, end: u64) -> Option<(&mut BlockFile, bool)> {
        let files = [(&mut self.part, true), (&mut self.old, false)].into_iter();
        files
            .filter_map(|(file, is_part)| Some((file.as_mut()?, is_part)))
            .find(|(file, _)| file.metadata.len() >= end)
    }
}
