//! The outputs that the flags name, and what becomes of one when its download ends.

use std::path::{Path, PathBuf};

use crate::failure::Failure;
use crate::{files, os};

#[derive(Debug)]
pub(super) struct Output {
    pub(super) file: eddy_transfer::Output,
    /// Whether what has been written is the result even though the request has failed.
    holds_error_body: bool,
}

impl Output {
    /// A file, or standard output for `-`.
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        let opened = if files::is_standard(path) {
            let stdout = os::stdout().map_err(Failure::stdout)?;
            eddy_transfer::Output::stream(stdout, "standard output".as_ref())
        } else {
            eddy_transfer::Output::open(path)
        };
        let file =
            opened.map_err(|error| Failure::from(error).advise("choose another place with -o"))?;
        Ok(Self { file, holds_error_body: false })
    }

    /// A file in the output folder, which no symbolic link may lead out of.
    pub(super) fn in_folder(path: &Path) -> Result<Self, Failure> {
        Ok(Self { file: eddy_transfer::Output::regular_file(path)?, holds_error_body: false })
    }

    /// Waits until everything is written. No write may follow.
    pub(super) async fn flush(&mut self) -> Result<(), Failure> {
        Ok(self.file.flush().await?)
    }

    /// Like [`flush`](Self::flush), and has the file replaced although the download fails.
    pub(super) async fn keep_error_body(&mut self) -> Result<(), Failure> {
        self.flush().await?;
        self.holds_error_body = true;
        Ok(())
    }

    /// Puts a download that has succeeded on the disk, in the target's place.
    pub(super) async fn close(self, download: Result<(), Failure>) -> Result<(), Failure> {
        match download {
            Err(failure) if !self.holds_error_body => Err(self.abandon(failure).await),
            _ => self.file.commit().await.map_err(Failure::from).and(download),
        }
    }

    /// Like [`close`](Self::close), but replaces no file. `other_name` gives the next to try.
    pub(super) async fn close_as_new(
        self,
        download: Result<(), Failure>,
        other_name: impl FnMut() -> PathBuf,
    ) -> Result<(), Failure> {
        match download {
            Err(failure) if !self.holds_error_body => Err(self.abandon(failure).await),
            _ => self.file.commit_as_new(other_name).await.map_err(Failure::from).and(download),
        }
    }

    async fn abandon(self, failure: Failure) -> Failure {
        if self.file.abandon().await { failure.advise("use --continue to resume") } else { failure }
    }
}

pub(super) fn sync_folder(folder: &Path) -> Result<(), Failure> {
    Ok(eddy_transfer::Output::sync_folder(folder)?)
}
