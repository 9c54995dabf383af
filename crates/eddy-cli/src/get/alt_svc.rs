//! The file that `--alt-svc` names.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use eddy_http::AltSvcCache;

use crate::failure::{Failure, note};

/// More than a full cache with the longest names takes.
const MAX_SIZE: u64 = 64 << 20;

#[derive(Debug)]
pub(super) struct AltSvcFile {
    path: PathBuf,
    cache: AltSvcCache,
}

impl AltSvcFile {
    /// A missing file is an empty one. Some other kind of file is refused, since it would be
    /// overwritten.
    pub(super) fn load(path: PathBuf, cache: AltSvcCache) -> Result<Self, Failure> {
        let failed = |cause: &dyn std::fmt::Display| {
            Failure::file("use", &path, cause).advise("name another file with --alt-svc")
        };
        let text = match read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            result => result.map_err(|error| failed(&error))?,
        };
        let malformed = cache.load(&text);
        if let Some(first) = malformed.first() {
            let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
            let entries = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            if malformed.len() == entries.count() && !text.contains("alt-svc") {
                return Err(failed(&format_args!("line {first} is not in curl's Alt-Svc format")));
            }
            let count = malformed.len();
            note(format_args!(
                "{}: dropping {count} malformed line(s), from line {first}",
                path.display()
            ));
        }
        Ok(Self { path, cache })
    }

    pub(super) fn save(self) -> Result<(), Failure> {
        replace(&self.path, &self.cache.to_string())
            .map_err(|error| Failure::file("write the alternative services to", &self.path, error))
    }
}

fn read(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(MAX_SIZE))?;
    if text.len() as u64 == MAX_SIZE { Err(ErrorKind::FileTooLarge.into()) } else { Ok(text) }
}

/// Writes in one step, so that runs at the same time each see a whole file.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(path, text);
    }
    let mut new = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    new.write_all(text.as_bytes())?;
    if let Some(old) = old {
        _ = new.as_file().set_permissions(old.permissions());
    }
    new.persist(path).map(drop).map_err(|error| error.error)
}
