//! The text of a configuration file, and places in it.

use std::fmt::Display;
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use toml::de::DeTable;

use crate::failure::{Exit, Failure};
use crate::files;

pub(super) const BACKSLASHES: &str = r"put a path with backslashes in single quotes: 'C:\www'";

#[derive(Debug)]
pub(super) struct ConfigFile {
    path: PathBuf,
    text: String,
    /// The offset of each line.
    starts: Vec<usize>,
}

impl ConfigFile {
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let bytes = files::read_settings(path)?;
        // This heeds a byte-order mark, one of UTF-16 too.
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        let starts =
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Ok(Self { path: path.into(), text, starts })
    }

    pub(super) fn parse(&self) -> Result<DeTable<'_>, Failure> {
        DeTable::parse(&self.text).map(toml::Spanned::into_inner).map_err(|error| {
            let line = self.line(error.span().map_or(0, |span| span.start));
            let failure = self.refuse(line, error.message());
            let text = self.text.lines().nth(line - 1).unwrap_or_default();
            // Editors and web pages put these in, and they are hard to see.
            let is_lookalike = |c: &char| "“”‘’".contains(*c) || !c.is_ascii() && c.is_whitespace();
            match text.chars().find(is_lookalike) {
                Some(c) => failure.advise(format_args!(
                    "the line has U+{:04X} in place of a plain space or quote",
                    u32::from(c)
                )),
                None if text.contains('\\') => failure.advise(BACKSLASHES),
                None => failure,
            }
        })
    }

    /// The number of the line that has this offset, from 1.
    pub(super) fn line(&self, offset: usize) -> usize {
        self.starts.partition_point(|&start| start <= offset)
    }

    pub(super) fn refuse(&self, line: usize, cause: impl Display) -> Failure {
        Exit::Usage.with(cause).at(&self.path, line)
    }

    /// A path as the file means it: from the file's folder, with either kind of slash.
    pub(super) fn resolve(&self, path: &str) -> PathBuf {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let path = folder.join(path.replace('\\', MAIN_SEPARATOR_STR));
        // A file named `-` is not standard input.
        if files::is_standard(&path) { Path::new(".").join(path) } else { path }
    }
}
