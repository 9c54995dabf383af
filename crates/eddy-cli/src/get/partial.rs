//! The file that a download grows in until it is whole.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::resume::{Resumption, Source};
use crate::client::url::Url;
use crate::os;

/// The longest name that leaves room for the suffixes within the usual 255 bytes.
const MAX_NAME: usize = 230;

/// `FILE.eddy-part`, with its [`Source`] in `FILE.eddy-source`. At every moment the first holds a
/// prefix of the version that the second names, so even a killed download can be resumed.
#[derive(Debug)]
pub(super) struct Partial {
    file: File,
    path: PathBuf,
    source: PathBuf,
    target: PathBuf,
}

impl Partial {
    pub(super) fn open(target: PathBuf) -> io::Result<Self> {
        let (path, source) = (sibling(&target, ".eddy-part"), sibling(&target, ".eddy-source"));
        let replaced = target.metadata().ok().map(|metadata| metadata.permissions());
        if replaced.as_ref().is_some_and(fs::Permissions::readonly) {
            return Err(io::Error::other("it is read-only"));
        }
        let file = os::open_exclusive(&path).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other("another eddy get is downloading to it"),
            _ => error,
        })?;
        if let Some(permissions) = replaced {
            // Some file systems have no permissions to keep.
            _ = file.set_permissions(os::without_special_bits(permissions));
        }
        Ok(Self { file, path, source, target })
    }

    pub(super) fn handle(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub(super) fn resumption(&self, url: &Url) -> Option<Resumption> {
        let record = io::BufReader::new(File::open(&self.source).ok()?.take(1 << 20));
        serde_json::from_reader::<_, Source>(record).ok()?.resumption(url, self.held())
    }

    /// Drops what lies beyond `offset`, and writes from there.
    pub(super) fn truncate(&mut self, offset: u64) -> io::Result<()> {
        // On ext4, a truncation to zero makes the close wait for the disk.
        if self.file.metadata()?.len() != offset {
            self.file.set_len(offset)?;
        }
        self.file.seek(SeekFrom::Start(offset)).map(drop)
    }

    pub(super) fn restart(&mut self, source: Option<Source>) -> io::Result<()> {
        self.truncate(0)?;
        match fs::remove_file(&self.source) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        match source {
            Some(source) => {
                File::create_new(&self.source)?.write_all(&serde_json::to_vec(&source)?)
            }
            None => Ok(()),
        }
    }

    pub(super) fn retarget(&mut self, target: PathBuf) {
        self.target = target;
    }

    /// Puts the whole download in the target's place.
    pub(super) fn commit(self) -> io::Result<()> {
        // A power cut must not leave a hollow file where a good one was. A new file has nothing to
        // lose, and is spared the wait for the disk.
        if self.target.metadata().is_ok_and(|old| old.len() > 0) {
            self.file.sync_data().inspect_err(|_| self.discard())?;
        }
        _ = fs::remove_file(&self.source);
        fs::rename(&self.path, &self.target)
    }

    /// Keeps the files only if they can be resumed, and says whether it did.
    pub(super) fn abandon(self) -> bool {
        let keep = self.held() > 0 && self.source.exists();
        if !keep {
            self.discard();
        }
        keep
    }

    pub(super) fn discard(&self) {
        _ = (fs::remove_file(&self.source), fs::remove_file(&self.path));
    }

    fn held(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }
}

fn sibling(target: &Path, suffix: &str) -> PathBuf {
    let mut name = target.file_name().unwrap_or_default().to_owned();
    if name.len() > MAX_NAME {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        name = format!("{:016x}", hasher.finish()).into();
    }
    name.push(suffix);
    target.with_file_name(name)
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    #[test]
    fn a_download_that_cannot_be_synced_replaces_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("out");
        fs::write(&target, "good").unwrap();
        let mut partial = Partial::open(target.clone()).unwrap();
        // Linux refuses to sync this.
        partial.file = File::open("/dev/null").unwrap();
        partial.commit().unwrap_err();
        assert_eq!(fs::read(target).unwrap(), b"good");
    }
}
