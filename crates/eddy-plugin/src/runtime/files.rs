//! One plugin's files.
//!
//! None is held open, so that plugins cannot use up the process's descriptors.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use crate::policy::Limits;

#[derive(Debug, Default)]
pub(super) struct Files {
    paths: Vec<PathBuf>,
    written: u64,
}

impl Files {
    /// Returns the descriptor. `name` cannot lead out of `folder`, nor into one within it.
    pub(super) fn create(&mut self, folder: &Path, name: &str, limits: &Limits) -> Option<usize> {
        let mut parts = Path::new(name).components().skip_while(|&part| part == Component::CurDir);
        let (Some(Component::Normal(name)), None) = (parts.next(), parts.next()) else {
            return None;
        };
        if self.paths.len() >= limits.files || name.as_encoded_bytes().contains(&b':') {
            return None;
        }
        // Truncating would follow a link that is already there.
        let path = folder.join(name);
        _ = fs::remove_file(&path);
        let mut options = OpenOptions::new();
        // A plugin sees tokens and connection IDs, so what it writes is for the owner alone.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.write(true).create_new(true).open(&path).ok()?;
        self.paths.push(path);
        Some(self.paths.len() - 1)
    }

    pub(super) fn write(&mut self, descriptor: u64, data: &[u8], limits: &Limits) -> Option<()> {
        let path = self.paths.get(usize::try_from(descriptor).ok()?)?;
        self.written =
            Some(self.written + data.len() as u64).filter(|&n| n <= limits.file_bytes)?;
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(
            &mut options,
            libc::O_NOFOLLOW | libc::O_NONBLOCK,
        );
        options.append(true).open(path).and_then(|mut file| file.write_all(data)).ok()
    }
}
