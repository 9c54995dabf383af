//! A file's owner, permissions and extended attributes.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

/// Says whether `path` exists. A rename would replace it even if the user may not write to it.
pub(crate) fn check_writable(path: &Path) -> io::Result<bool> {
    let Ok(metadata) = path.metadata() else { return Ok(false) };
    if metadata.permissions().readonly() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
    }
    #[cfg(unix)]
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
    Ok(true)
}

/// Gives `new` the owner, the group and the permissions of the file at `old`, if there is one, as
/// far as the user and the file system allow. Nobody gains access by what cannot be kept.
#[cfg(unix)]
pub(crate) fn inherit(new: &File, old: &Path) {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    const ACL: &str = "system.posix_acl_access";

    let Ok(metadata) = old.metadata() else { return };
    // What came from the network must not inherit set-user-ID.
    let mut mode = metadata.mode() & 0o777;
    let keeps_group = fchown(new, None, Some(metadata.gid())).is_ok();
    if !keeps_group {
        mode &= !0o070 | (mode & 0o007) << 3;
    }
    _ = new.set_permissions(PermissionsExt::from_mode(mode));
    if let Some(acl) = extended(old, ACL).filter(|_| keeps_group) {
        set_extended(new, ACL, &acl);
    }
    _ = fchown(new, Some(metadata.uid()), None);
}

#[cfg(not(unix))]
pub(crate) fn inherit(_new: &File, _old: &Path) {}

#[cfg(any(target_os = "linux", target_os = "macos"))]
pub(crate) fn extended(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 4096];
    let length = rustix::fs::getxattr(path, name, &mut value[..]).ok()?;
    Some(value[..length].into())
}

/// Does nothing on a file system without extended attributes.
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub(crate) fn set_extended(file: &File, name: &str, value: &[u8]) {
    _ = rustix::fs::fsetxattr(file, name, value, rustix::fs::XattrFlags::empty());
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) fn extended(_path: &Path, _name: &str) -> Option<Vec<u8>> {
    None
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) fn set_extended(_file: &File, _name: &str, _value: &[u8]) {}

/// Whether another user has put `file` in a `folder` that all share, such as `/tmp`.
#[cfg(unix)]
pub(crate) fn is_planted(file: &File, folder: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    const STICKY: u32 = 0o1000;

    let (Ok(file), Ok(folder)) = (file.metadata(), folder.metadata()) else { return false };
    let owners = [rustix::process::geteuid().as_raw(), folder.uid()];
    folder.mode() & STICKY != 0 && !owners.contains(&file.uid())
}

#[cfg(not(unix))]
pub(crate) fn is_planted(_file: &File, _folder: &Path) -> bool {
    false
}
