//! The files that are sent, and who may see which.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eddy_http::FolderView;
use glob::{MatchOptions, Pattern};

use crate::copy::error::Error;
use crate::copy::options::Options;
use crate::copy::path::{TreePath, is_part_name};

/// As in a shell, a wildcard does not match a leading dot.
const LIKE_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: false,
    require_literal_leading_dot: true,
};

/// The files and folders that a user has named.
#[derive(Clone, Debug)]
pub(in crate::copy) struct Source {
    pub(super) roots: Vec<Root>,
    served: Option<Served>,
    /// The sender's own excludes and rate, which hold beside the client's.
    pub(super) limits: Options,
}

#[derive(Clone, Debug)]
pub(super) struct Root {
    /// Empty if the content of a folder is meant.
    pub(super) name: Vec<u8>,
    pub(super) path: PathBuf,
}

/// The rules for a client of a server.
#[derive(Clone, Debug)]
pub(in crate::copy) struct Served {
    pub(in crate::copy) view: Arc<FolderView>,
    /// Whether it may list folders of which a browser gets no listing.
    pub(in crate::copy) lists_all: bool,
    /// Whether it sees links that lead to nothing that is served.
    pub(in crate::copy) sees_all_links: bool,
}

/// The name that `path` has at the destination. It is empty for `FOLDER/.`, which means the content.
pub(in crate::copy) fn root_name(path: &Path) -> &[u8] {
    let mut names =
        path.as_os_str().as_encoded_bytes().split(|&it| std::path::is_separator(it.into()));
    match names.rfind(|name| !name.is_empty()) {
        Some(b".") => b"",
        _ => path.file_name().unwrap_or_default().as_encoded_bytes(),
    }
}

/// Whether a file called `name` may be meant by `pattern`, a name that may have wildcards.
pub(in crate::copy) fn is_meant(pattern: &[u8], name: &[u8]) -> bool {
    let [text, name_text] = [pattern, name].map(String::from_utf8_lossy);
    pattern == name || Pattern::new(&text).is_ok_and(|it| it.matches_with(&name_text, LIKE_A_SHELL))
}

/// Fails if one source would replace another. Names with wildcards are left to the walk.
pub(in crate::copy) fn check_names(names: impl Iterator<Item = Vec<u8>>) -> Result<(), Error> {
    let mut seen = std::collections::HashSet::new();
    let mut plain =
        names.filter(|name| !name.is_empty() && !name.iter().any(|byte| b"*?[".contains(byte)));
    match plain.find(|name| !seen.insert(name.clone())) {
        Some(name) => Err(Error::Invalid(format!(
            "two sources are called {}",
            String::from_utf8_lossy(&name)
        ))),
        None => Ok(()),
    }
}

impl Source {
    pub(in crate::copy) fn local(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let roots = paths.into_iter().map(|path| Root { name: root_name(&path).into(), path });
        Self { roots: roots.collect(), served: None, limits: Options::default() }
    }

    pub(in crate::copy) fn limited(self, limits: &Options) -> Self {
        Self { limits: limits.clone(), ..self }
    }

    /// Like [`local`](Self::local), and expands wildcards in those that do not exist as they are.
    pub(in crate::copy) fn expanded(patterns: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut roots = Vec::new();
        for pattern in patterns {
            let is_content = root_name(&pattern).is_empty();
            let found = Some(expand(&pattern)).filter(|found| !found.is_empty());
            let paths = found.unwrap_or_else(|| vec![pattern]).into_iter();
            roots.extend(paths.map(|path| if is_content { path.join(".") } else { path }));
        }
        Self::local(roots)
    }

    pub(in crate::copy) fn served(
        served: Served,
        path: &TreePath,
        is_content: bool,
    ) -> io::Result<Self> {
        let name = if is_content { b"" } else { path.name() };
        let root = Root { name: name.into(), path: served.view.folder().join(path.to_os()?) };
        Ok(Self { roots: vec![root], served: Some(served), limits: Options::default() })
    }

    /// It is the same whenever the same paths are sent.
    pub(super) fn id(&self) -> u32 {
        let paths = self.roots.iter().flat_map(|root| root.path.canonicalize());
        crc32fast::hash(
            &paths.flat_map(|path| path.into_os_string().into_encoded_bytes()).collect::<Vec<_>>(),
        )
    }

    /// What a root leads to. Unlike the links inside a tree, one that the user names is followed.
    pub(super) fn resolve(&self, path: &Path) -> io::Result<(PathBuf, Metadata)> {
        let target = match &self.served {
            Some(served) => served.view.resolve(path)?,
            None => path.canonicalize()?,
        };
        target.symlink_metadata().map(|metadata| (target, metadata))
    }

    pub(super) fn list(&self, folder: &Path) -> io::Result<fs::ReadDir> {
        match &self.served {
            Some(served) if !served.lists_all && !served.view.lists(folder) => {
                Err(io::Error::other(
                    "the server does not list this folder; it needs --copy-folders, or the upload token",
                ))
            }
            _ => fs::read_dir(folder),
        }
    }

    pub(super) fn shows(&self, path: &Path, metadata: &Metadata) -> bool {
        self.served.as_ref().is_none_or(|served| {
            match served.sees_all_links && metadata.is_symlink() {
                true => served.view.allows_name(path),
                false => served.view.shows(path, metadata),
            }
        })
    }

    pub(super) fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let target = fs::read_link(path)?;
        match self.served.as_ref().is_some_and(|it| !it.sees_all_links) && target.is_absolute() {
            true => Err(io::Error::other("the server does not show a link to an absolute path")),
            false => Ok(target),
        }
    }

    /// Opens what was a regular file. A link or a pipe may have taken its place since.
    pub(in crate::copy) fn open(&self, path: &Path) -> io::Result<File> {
        if let Some(served) = &self.served {
            return served.view.open(path);
        }
        let mut options = File::options();
        #[cfg(unix)]
        {
            use rustix::fs::OFlags;
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
            std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, flags.bits() as i32);
        }
        options.read(true).open(path)
    }

    /// Where the regular file is that the manifest calls `wanted`.
    pub(in crate::copy) fn find(&self, wanted: &TreePath) -> Option<PathBuf> {
        let mut steps =
            std::iter::successors(Some(wanted.clone()), |it| (!it.is_root()).then(|| it.parent()));
        if is_part_name(wanted.name())
            || steps.any(|step| self.limits.excludes(&step, step != *wanted))
        {
            return None;
        }
        self.roots.iter().find_map(|root| {
            let name = crate::copy::path::os_name(&root.name).ok()?;
            let (wanted, (mut path, _)) = (wanted.to_os().ok()?, self.resolve(&root.path).ok()?);
            path.extend(wanted.strip_prefix(name).ok()?);
            (path.canonicalize().ok()? == path && path.is_file()).then_some(path)
        })
    }
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    let (Some(folder), Some(name)) = (pattern.parent(), pattern.file_name()) else {
        return vec![pattern.into()];
    };
    let within = |folder: PathBuf| {
        if folder.join(name).symlink_metadata().is_ok() {
            return vec![folder.join(name)];
        }
        let names = fs::read_dir(Path::new(".").join(&folder)).into_iter().flatten().flatten();
        let names = names.map(|entry| entry.file_name());
        let names = names.filter(|it| is_meant(name.as_encoded_bytes(), it.as_encoded_bytes()));
        names.map(|name| folder.join(name)).collect()
    };
    expand(folder).into_iter().flat_map(within).collect()
}
