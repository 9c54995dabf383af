//! Opens a file with the best calls that the system has. Tests also get those of other systems.

use std::fs::File;
use std::io;
use std::path::Path;

use super::nowait;

#[derive(Debug)]
pub(super) struct Opened {
    pub(super) file: File,
    /// Without one, every read takes a blocking thread.
    pub(super) cache: Option<nowait::Reader>,
}

/// Opens a canonical path. This blocks.
pub(super) type Opener = fn(&Path) -> io::Result<Opened>;

#[cfg(target_os = "linux")]
pub(super) const NATIVE: Opener = linux;
#[cfg(all(unix, not(target_os = "linux")))]
pub(super) const NATIVE: Opener = unix;
#[cfg(not(unix))]
pub(super) const NATIVE: Opener = portable;

/// All that work on this system.
#[cfg(test)]
pub(super) const ALL: &[Opener] = &[
    #[cfg(target_os = "linux")]
    linux,
    #[cfg(unix)]
    unix,
    portable,
];

/// With `O_PATH`, passing through a folder does not need the right to list it.
#[cfg(target_os = "linux")]
fn linux(path: &Path) -> io::Result<Opened> {
    let file = without_links(path, rustix::fs::OFlags::PATH)?;
    Ok(Opened { cache: Some(nowait::Reader::new(&file)), file })
}

#[cfg(all(unix, any(test, not(target_os = "linux"))))]
fn unix(path: &Path) -> io::Result<Opened> {
    Ok(Opened { file: without_links(path, rustix::fs::OFlags::empty())?, cache: None })
}

/// This follows a link that has been swapped in since the path was checked.
#[cfg(any(test, not(unix)))]
fn portable(path: &Path) -> io::Result<Opened> {
    Ok(Opened { file: File::open(path)?, cache: None })
}

/// Goes step by step, so that a link swapped in since the path was checked is refused.
#[cfg(unix)]
fn without_links(path: &Path, for_folders: rustix::fs::OFlags) -> io::Result<File> {
    use rustix::fs::{CWD, Mode, OFlags, openat};

    let always = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = OFlags::DIRECTORY | for_folders;
    let mut opened = openat(CWD, "/", always | folder, Mode::empty())?;
    let mut names = path.iter().skip(1).peekable();
    while let Some(name) = names.next() {
        let flags = if names.peek().is_some() { folder } else { OFlags::NONBLOCK };
        opened = openat(&opened, name, always | flags, Mode::empty())?;
    }
    Ok(opened.into())
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_that_appears_after_the_check_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap();
        fs::write(base.join("file"), "").unwrap();
        symlink(&base, base.join("folder-link")).unwrap();
        symlink(base.join("file"), base.join("file-link")).unwrap();
        for open in [NATIVE, unix] {
            open(&base.join("file")).unwrap();
            open(&base.join("file-link")).unwrap_err();
            open(&base.join("folder-link/file")).unwrap_err();
        }
    }
}
