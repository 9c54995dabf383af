//! Reads a file for an upload, and fails rather than give a mix of two versions.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read, Seek};
use std::path::PathBuf;

use eddy_transfer::Checkpoint;

use crate::os;

/// Gives the length that the file had when the request was made.
pub(super) struct FileInput {
    path: PathBuf,
    found: Metadata,
    file: Option<File>,
    sent: Checkpoint,
}

impl FileInput {
    pub(super) fn new(path: PathBuf, found: Metadata) -> Self {
        Self { path, found, file: None, sent: Checkpoint::default() }
    }

    /// Whether `file` still begins with what has been read of it. A log may grow meanwhile.
    fn is_intact(&self, mut file: &File) -> io::Result<bool> {
        let version = |it: &Metadata| (it.len(), it.modified().ok(), os::inode_change(it));
        let inode = |it: &Metadata| os::inode_change(it).map(|(inode, ..)| inode);
        let now = file.metadata()?;
        if version(&now) == version(&self.found) || inode(&now) != inode(&self.found) {
            return Ok(inode(&now) == inode(&self.found));
        }
        file.rewind()?;
        Ok(Checkpoint::default().read_to(self.sent.length, &mut BufReader::new(file))? == self.sent)
    }
}

impl Read for FileInput {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let file = self.file.take().map_or_else(|| File::open(&self.path), Ok)?;
        let left = self.found.len() - self.sent.length;
        let count = (&file).take(left).read(out)?;
        self.sent.extend(&out[..count]);
        let failed = |what| Err(io::Error::other(format!("{} has {what}", self.path.display())));
        if count == 0 && left > 0 {
            return failed("shrunk");
        }
        // Without its last chunk no server takes the upload for whole.
        if count > 0 && count as u64 == left && !self.is_intact(&file)? {
            return failed("changed while it was being sent");
        }
        self.file = Some(file);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_file_that_is_rewritten_midway_is_not_sent_to_its_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |content| {
            std::fs::write(&file, content).unwrap();
            file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        };
        for (new, is_sent) in [("abcd and more", true), ("wxyz", false), ("wxyz and more", false)] {
            write("abcd");
            let mut input = FileInput::new(file.path().into(), file.path().metadata().unwrap());
            input.read_exact(&mut [0; 2]).unwrap();
            // The file system's clock must have moved.
            std::thread::sleep(Duration::from_millis(20));
            write(new);
            assert_eq!(io::read_to_string(input).ok().as_deref(), is_sent.then_some("cd"));
        }
    }
}
