//! What a request's path leads to. All of this blocks.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::precompressed::Accepted;
use super::representation::Representation;
use super::root::{Entry, Found, View};

pub(super) enum Target {
    File(Box<Described>),
    /// A folder that was named without the slash at the end.
    Redirect,
    /// A folder without `index.html`.
    Folder(PathBuf),
}

pub(super) struct Described {
    pub(super) found: Found,
    pub(super) representation: Representation,
}

pub(super) fn find(view: &View<'_>, path: &str, accepted: &Accepted) -> io::Result<Target> {
    let (relative, opened_at) = (Path::new(path.trim_start_matches('/')), SystemTime::now());
    let describe = |name: &Path, original: Found| {
        let varies = view.root.has_compressed_form(name);
        let (coding, compressed) =
            varies.then(|| accepted.open(view, name, &original)).flatten().unzip();
        let sent = &compressed.as_ref().unwrap_or(&original).sample;
        let mut representation = Representation::new(name, &original.sample, sent, opened_at);
        (representation.coding, representation.varies) = (coding, varies);
        Target::File(Box::new(Described { found: compressed.unwrap_or(original), representation }))
    };
    match (view.open(relative)?, path.ends_with('/')) {
        (Entry::File(found), false) => Ok(describe(relative, found)),
        (Entry::File(_), true) => Err(ErrorKind::NotFound.into()),
        (Entry::Folder(_), false) => Ok(Target::Redirect),
        (Entry::Folder(folder), true) => {
            let index = relative.join("index.html");
            match view.open(&index) {
                Ok(Entry::File(found)) => Ok(describe(&index, found)),
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => Ok(Target::Folder(folder)),
            }
        }
    }
}
