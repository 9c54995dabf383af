//! Puts files in place so that a power cut leaves the old content or the new, and never a part.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::attributes;

/// Who may read a new file or folder, within the umask.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    /// Only the user.
    Owner,
    /// The group too.
    Group,
    /// Everybody.
    All,
}

impl Access {
    #[cfg(unix)]
    pub(crate) fn folder_mode(self) -> u32 {
        match self {
            Self::Owner => 0o700,
            Self::Group => 0o750,
            Self::All => 0o777,
        }
    }

    #[cfg(unix)]
    pub(crate) fn file_mode(self) -> u32 {
        self.folder_mode() & 0o666
    }
}

/// Makes `bytes` the content of `path`. An existing file keeps its owner and its permissions.
pub fn replace(path: &Path, bytes: &[u8], access: Access) -> io::Result<()> {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};

    let Some(target) = file_to_replace(path)? else {
        return write_synced(&File::options().append(true).open(path)?, bytes);
    };
    let exists = attributes::check_writable(&target)?;
    let renamed = temporary(&target, if exists { Access::Owner } else { access }).and_then(|new| {
        attributes::inherit(new.as_file(), &target);
        write_synced(new.as_file(), bytes)?;
        new.persist(&target).map_err(|failure| failure.error)?;
        sync_folder(folder_of(&target))
    });
    match renamed.as_ref().map_err(io::Error::kind) {
        // The file is a mount point, or its folder is not ours to change.
        Err(PermissionDenied | ReadOnlyFilesystem | ResourceBusy) if exists => {
            let file = File::create(&target)?;
            write_synced(&file, bytes).inspect_err(|_| _ = file.set_len(0))
        }
        _ => renamed,
    }
}

/// A file beside `target`, which is removed unless it is persisted.
pub(crate) fn temporary(target: &Path, access: Access) -> io::Result<tempfile::NamedTempFile> {
    let create = |path: &Path| create_new(path, access);
    tempfile::Builder::new().prefix(".eddy-").make_in(folder_of(target), create)
}

/// Creates a file for writing, unless there is one.
pub fn create_new(path: &Path, _access: Access) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, _access.file_mode());
    options.write(true).create_new(true).open(path)
}

fn write_synced(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    sync_if_regular(file)
}

/// Syncs a regular file. A pipe or a device has nothing to sync.
pub fn sync_if_regular(file: &File) -> io::Result<()> {
    if file.metadata().is_ok_and(|metadata| metadata.is_file()) { file.sync_all() } else { Ok(()) }
}

/// Makes the names in `folder` durable, where the system offers a way.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};

    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Windows opens no folder, nor does Unix one without the right to read it.
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        result => result,
    }
}

/// Creates `folder` and those above it that are missing.
pub fn create_folders(folder: &Path, _access: Access) -> io::Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
    let missing: Vec<_> = folder.ancestors().take_while(is_missing).collect();
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, _access.folder_mode());
    builder.recursive(true).create(folder)?;
    missing.into_iter().try_for_each(|created| sync_folder(folder_of(created)))
}

/// The folder that `path` is in, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Follows symbolic links to a regular file or a free name. Anything else cannot be replaced:
/// a device, a pipe, or an open descriptor such as `/dev/stdout`.
pub fn file_to_replace(path: &Path) -> io::Result<Option<PathBuf>> {
    const MAX_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if path.starts_with("/dev/fd") || path.starts_with("/proc") {
            return Ok(None);
        }
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_symlink() => {
                path = path.with_file_name("").join(fs::read_link(&path)?)
            }
            Ok(metadata) => return Ok(metadata.is_file().then_some(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("too many symbolic links"))
}
