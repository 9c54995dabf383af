//! The flags that say where each URL's body goes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use eddy_transfer::fs::durable::{self, Access, folder_of};

use super::names::Taken;
use super::ordered::Ordered;
use crate::failure::{Exit, Failure};
use crate::files::is_standard;
use crate::terminal::warn;

#[derive(Debug, clap::Args)]
pub(super) struct TargetArgs {
    /// Write to FILE, which is replaced only by a whole download; if repeated or mixed with -O,
    /// each is for one URL [default: standard output]
    #[arg(short, long, value_name = "FILE", group = "file")]
    output: Vec<PathBuf>,
    /// Save each URL under the last name in its path, all at once
    #[arg(short = 'O', long, group = "file", num_args = 0, default_missing_value = "true")]
    remote_name: Vec<bool>,
    /// As -O, for each URL that has no -o
    #[arg(long, group = "file")]
    remote_name_all: bool,
    /// The folder for -o or -O, made if it is missing; alone it implies -O
    #[arg(long, value_name = "DIR", group = "file")]
    output_dir: Option<PathBuf>,
    /// Make the missing folders in the path of -o
    #[arg(long)]
    create_dirs: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Destination {
    /// `-` is standard output.
    File(PathBuf),
    RemoteName,
}

#[derive(Debug)]
pub(super) enum Targets {
    /// All bodies go to one file.
    Joined(PathBuf),
    /// One for each URL.
    Each(Vec<Destination>),
}

impl Targets {
    /// The files that `-o` names.
    pub(super) fn files(&self) -> Vec<&Path> {
        match self {
            Self::Joined(file) => vec![file],
            Self::Each(all) => (all.iter())
                .filter_map(
                    |it| if let Destination::File(file) = it { Some(&**file) } else { None },
                )
                .collect(),
        }
    }
}

impl Ordered<TargetArgs> {
    pub(super) fn folder(&self) -> &Path {
        self.flags.output_dir.as_deref().unwrap_or(Path::new(""))
    }

    /// As in curl, the first `-o` or `-O` is for the first of the `urls`, and so on. But one that
    /// stands alone is for all.
    pub(super) fn targets(&self, urls: usize) -> Targets {
        let TargetArgs { output, remote_name, remote_name_all, output_dir, .. } = &self.flags;
        let place = |file: &PathBuf| {
            if is_standard(file) { file.clone() } else { self.folder().join(file) }
        };
        let saves_each = *remote_name_all || !remote_name.is_empty();
        match &output[..] {
            [] if saves_each || output_dir.is_some() => {
                return Targets::Each(vec![Destination::RemoteName; urls]);
            }
            [] => return Targets::Joined("-".into()),
            [file] if !saves_each => return Targets::Joined(place(file)),
            _ => {}
        }
        let mut files = output.iter().map(place);
        let given = self.fields().filter_map(|field| match field {
            "output" => files.next().map(Destination::File),
            "remote_name" => Some(Destination::RemoteName),
            _ => None,
        });
        let mut all: Vec<_> = given.collect();
        if all.len() > urls {
            warn("there are more -o and -O than URLs, so the last have no effect");
        }
        let rest =
            if *remote_name_all { Destination::RemoteName } else { Destination::File("-".into()) };
        all.resize(urls, rest);
        Targets::Each(all)
    }

    pub(super) fn create_folders(&self, targets: &Targets) -> Result<(), Failure> {
        let create = |folder: &Path, access| {
            let created = durable::create_folders(folder, access);
            created.map_err(|error| Failure::file("create", folder, error))
        };
        if let Some(folder) = &self.flags.output_dir {
            create(folder, Access::All).map_err(|it| it.advise("choose another --output-dir"))?;
        }
        let mut files = targets.files().into_iter().filter(|_| self.flags.create_dirs);
        // The mode is curl's.
        files.try_for_each(|file| create(folder_of(file), Access::Group))
    }
}

/// Checks that no two of the `files` are one, and gives the names that they take in `folder`.
pub(super) fn reserve(files: &[&Path], folder: &Path) -> Result<Taken, Failure> {
    let (mut seen, mut taken) = (HashSet::new(), Taken::default());
    let folder = Path::new(".").join(folder).canonicalize().ok();
    for file in files.iter().filter_map(|file| locate(file)) {
        if let Some(name) = file.file_name().filter(|_| file.parent() == folder.as_deref()) {
            taken.claim(&name.to_string_lossy(), |_| true);
        }
        if !seen.insert(file) {
            return Err(Exit::Usage.with("one output would replace another; name two files"));
        }
    }
    Ok(taken)
}

/// The one path of the regular file that `path` leads to, which need not exist yet.
fn locate(path: &Path) -> Option<PathBuf> {
    let path = durable::file_to_replace(path).ok().flatten().filter(|_| !is_standard(path))?;
    Some(folder_of(&path).canonicalize().ok()?.join(path.file_name()?))
}
