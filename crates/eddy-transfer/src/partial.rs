//! The files that a download grows in until it is whole.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::Uri;

use crate::fs::attributes;
use crate::fs::durable::{self, Access, folder_of};
use crate::part_file::{PartFile, PartWriter, Recorder};
use crate::record::{self, Checkpoint, Mark, Record};
use crate::source::Source;

/// The longest name that leaves room for the suffixes within the usual 255 bytes.
const MAX_NAME: usize = 230;

/// What earlier runs have left.
#[derive(Debug)]
pub(crate) enum Held {
    Nothing,
    /// Bytes that are not known to be right, and why.
    Unproven(&'static str),
    /// So much of an unfinished download is right.
    Start(Source, Checkpoint),
    /// The target is a finished download.
    Whole(Mark),
}

/// `FILE.eddy-part`, with its [record](crate::record) in `FILE.eddy-source`.
#[derive(Clone, Debug)]
pub(crate) struct Partial {
    part: Arc<PartFile>,
    path: PathBuf,
    record: PathBuf,
    target: PathBuf,
}

impl Partial {
    pub(crate) fn open(target: PathBuf) -> io::Result<Self> {
        let (path, record) = (sibling(&target, ".eddy-part"), sibling(&target, ".eddy-source"));
        // The file to be replaced may be private.
        let access = if attributes::check_writable(&target)? { Access::Owner } else { Access::All };
        let file =
            crate::fs::open_exclusive(&path, access).map_err(|error| match error.kind() {
                ErrorKind::WouldBlock => io::Error::other("another eddy get is downloading to it"),
                _ => error,
            })?;
        if !file.metadata()?.is_file() || attributes::is_planted(&file, folder_of(&path)) {
            let problem = format!("{} is not a regular file of this user", path.display());
            return Err(io::Error::other(problem));
        }
        Ok(Self { part: PartFile::new(file), path, record, target })
    }

    pub(crate) fn folder(&self) -> &Path {
        folder_of(&self.target)
    }

    pub(crate) fn length(&self) -> u64 {
        self.part.data.metadata().map_or(0, |metadata| metadata.len())
    }

    /// The unfinished download, or else the file that it would replace.
    pub(crate) fn open_held(&self) -> io::Result<File> {
        File::open(if self.length() > 0 { &self.path } else { &self.target })
    }

    /// Reads all that there is of `url`, to check it.
    pub(crate) fn examine(&self, url: &Uri) -> io::Result<Held> {
        const NO_RECORD: &str = "nothing records which version its bytes are from";
        if self.length() == 0 {
            let has_bytes = self.target.metadata().is_ok_and(|metadata| metadata.len() > 0);
            return Ok(match has_bytes {
                true => Mark::read(&self.target).map_or(Held::Unproven(NO_RECORD), Held::Whole),
                false => Held::Nothing,
            });
        }
        let file = self.record.is_file().then(|| File::open(&self.record).ok()).flatten();
        let file = file.filter(|file| !attributes::is_planted(file, self.folder()));
        let Some(mut record) = file.and_then(Record::read) else {
            return Ok(Held::Unproven(NO_RECORD));
        };
        if !record.source.is_at(url) {
            return Ok(Held::Unproven(
                "the unfinished download is of another URL, if only in its query",
            ));
        }
        (&self.part.data).rewind()?;
        Ok(match record.verify(&self.part.data)? {
            Checkpoint { length: 0, .. } => Held::Unproven("the unfinished download is damaged"),
            verified => Held::Start(record.source, verified),
        })
    }

    /// Makes the unfinished download begin with what matches a `list` of hashes, of the first `length`
    /// bytes that are [held](Self::open_held).
    pub(crate) fn adopt(&self, length: u64, list: &[u8]) -> io::Result<Checkpoint> {
        let (held, is_in_place) = (self.open_held()?, self.length() > 0);
        let keep =
            |block: &[u8]| if is_in_place { Ok(()) } else { (&self.part.data).write_all(block) };
        crate::block_list::matching_start(held, length, list, keep)
    }

    /// Drops what lies beyond `kept`, and writes from there. Without a `source` that cannot be
    /// resumed later.
    pub(crate) fn writer(
        &self,
        source: Option<Source>,
        kept: Checkpoint,
    ) -> io::Result<PartWriter> {
        // On ext4, a truncation to zero makes the close wait for the disk.
        if self.length() != kept.length {
            self.part.data.set_len(kept.length)?;
        }
        (&self.part.data).seek(SeekFrom::Start(kept.length))?;
        let recorder = match source {
            Some(source) => Some(Recorder::new(self.new_record(&source, kept)?, source, kept)),
            None => self.remove_record().map(|()| None)?,
        };
        Ok(PartWriter::new(self.part.clone(), recorder))
    }

    fn new_record(&self, source: &Source, kept: Checkpoint) -> io::Result<File> {
        let text = format!("{}{kept}", record::heading(source)?);
        if kept.length == 0 {
            self.remove_record()?;
            let mut file = durable::create_new(&self.record, Access::Owner)?;
            return file.write_all(text.as_bytes()).map(|()| file);
        }
        // A power cut must not take what the old record has proved.
        let mut new = durable::temporary(&self.record, Access::Owner)?;
        new.write_all(text.as_bytes())?;
        new.as_file().sync_data()?;
        new.persist(&self.record).map_err(|failure| failure.error)
    }

    fn remove_record(&self) -> io::Result<()> {
        match fs::remove_file(&self.record) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// Puts the whole download in the target's place. The folder is left to be synced.
    pub(crate) fn commit(&self) -> io::Result<()> {
        attributes::inherit(&self.part.data, &self.target);
        self.sync()?;
        fs::rename(&self.path, &self.target)
    }

    /// Waits for the disk. The download can no longer be resumed.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.part.sync().inspect_err(|_| self.discard())?;
        _ = self.remove_record();
        Ok(())
    }

    /// Gives a synced download the name `target`, and fails with `AlreadyExists` if a file has it.
    pub(crate) fn rename_to_new(&self, target: &Path) -> io::Result<()> {
        let renamed = tempfile::TempPath::try_from_path(&self.path)?.persist_noclobber(target);
        let Err(mut failure) = renamed else { return Ok(()) };
        failure.path.disable_cleanup(true);
        match target.symlink_metadata() {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            // Some file systems have neither an exclusive rename nor hard links.
            Err(_) => fs::rename(&self.path, target),
        }
    }

    /// Keeps the files only if they can be resumed, and says whether it did.
    pub(crate) fn abandon(self) -> bool {
        let keep = self.length() > 0 && self.record.exists();
        if !keep {
            self.discard();
        }
        keep
    }

    pub(crate) fn discard(&self) {
        _ = (fs::remove_file(&self.record), fs::remove_file(&self.path));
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
    fn a_download_that_cannot_be_synced_gets_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("out");
        let mut partial = Partial::open(target.clone()).unwrap();
        // Linux refuses to sync a pipe.
        let (_reader, writer) = io::pipe().unwrap();
        partial.part = PartFile::new(std::os::fd::OwnedFd::from(writer).into());
        partial.commit().unwrap_err();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
