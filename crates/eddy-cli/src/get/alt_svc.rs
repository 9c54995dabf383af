//! The file that `--alt-svc` names.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use eddy_http::AltSvcCache;
use eddy_transfer::fs::durable::{self, Access};

use crate::failure::{Failure, note};

/// More than a full cache with the longest names takes.
const MAX_SIZE: u64 = 64 << 20;
/// Both curl and Eddy begin the file with a comment that has this link.
const MARKER: &str = "/docs/alt-svc.html";

#[derive(Debug)]
pub(super) struct AltSvcFile {
    path: PathBuf,
    /// What the file held at the start.
    loaded: AltSvcCache,
    cache: AltSvcCache,
}

impl AltSvcFile {
    pub(super) fn load(path: PathBuf, cache: AltSvcCache) -> Result<Self, Failure> {
        let (loaded, malformed) = parse(&path)?;
        if let Some(first) = malformed.first() {
            let count = malformed.len();
            note(format_args!(
                "{}: ignoring {count} malformed line(s), from line {first}",
                path.display()
            ));
        }
        cache.apply_changes(&AltSvcCache::default(), &loaded);
        Ok(Self { path, loaded, cache })
    }

    /// Writes only what this run has changed, since others may have written meanwhile.
    pub(super) fn save(self) -> Result<(), Failure> {
        let (current, _) = parse(&self.path)?;
        if !current.apply_changes(&self.loaded, &self.cache) {
            return Ok(());
        }
        // It is written in one step, so that runs at the same time each see a whole file.
        durable::replace(&self.path, current.to_string().as_bytes(), Access::Owner)
            .map_err(|error| Failure::file("write the alternative services to", &self.path, error))
    }
}

/// The entries, and the numbers of the malformed lines. A missing file is an empty one. Some other
/// kind of file is refused, since it would be overwritten.
fn parse(path: &Path) -> Result<(AltSvcCache, Vec<usize>), Failure> {
    let failed = |cause: &dyn std::fmt::Display| {
        Failure::file("use", path, cause).advise("name another file with --alt-svc")
    };
    let text = match read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        result => result.map_err(|error| failed(&error))?,
    };
    let cache = AltSvcCache::default();
    let malformed = cache.load(&text);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines = lines.filter(|line| !line.is_empty());
    let mut heading = lines.clone().take_while(|line| line.starts_with('#'));
    if let Some(first) = malformed.first()
        && malformed.len() == lines.filter(|line| !line.starts_with('#')).count()
        && !heading.any(|line| line.contains(MARKER))
    {
        return Err(failed(&format_args!("line {first} is not in curl's Alt-Svc format")));
    }
    Ok((cache, malformed))
}

fn read(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(MAX_SIZE))?;
    if text.len() as u64 == MAX_SIZE { Err(ErrorKind::FileTooLarge.into()) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_the_changes_of_a_run_are_written() {
        let entry =
            |host, port| format!("h2 {host} 1 h3 {host} {port} \"20990101 00:00:00\" 0 0\n");
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("known");
        for learns in [false, true] {
            fs::write(&path, entry("a", 1)).unwrap();
            let cache = AltSvcCache::default();
            let file = AltSvcFile::load(path.clone(), cache.clone()).unwrap();
            let theirs = entry("a", 2) + entry("b", 2).as_str();
            fs::write(&path, &theirs).unwrap();
            let ours = if learns { entry("c", 3) } else { String::new() };
            cache.load(&ours);
            file.save().unwrap();
            let text = fs::read_to_string(&path).unwrap();
            let entries = if learns { text.split_once('\n').unwrap().1 } else { text.as_str() };
            assert_eq!(entries, theirs + ours.as_str());
        }
    }
}
