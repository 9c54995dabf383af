//! Gives files and folders their permissions and dates.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};

use crate::copy::manifest::Attributes;

/// What comes from the network never gets set-user-ID or set-group-ID, other than a folder the latter.
pub(super) fn of_file(attributes: Attributes) -> Attributes {
    Attributes { mode: attributes.mode & 0o777, ..attributes }
}

pub(super) fn of_folder(attributes: Attributes) -> Attributes {
    Attributes { mode: attributes.mode & 0o3777, ..attributes }
}

/// Sets what differs from the file's `metadata`. Returns whether anything did.
pub(super) fn apply(file: &File, metadata: &Metadata, wanted: Attributes) -> io::Result<bool> {
    let present = Attributes::of(metadata);
    if let Some(time) = wanted.modified().filter(|&time| Some(time) != present.modified()) {
        where_possible(file.set_modified(time))?;
    }
    if present.mode != wanted.mode {
        where_possible(set_mode(file, metadata, wanted.mode))?;
    }
    Ok(present != wanted)
}

/// FAT has no permissions, and another user's folder is not ours to change.
pub(super) fn where_possible(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error)
            if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) =>
        {
            Ok(())
        }
        result => result,
    }
}

#[cfg(unix)]
fn set_mode(file: &File, _: &Metadata, mode: u32) -> io::Result<()> {
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))
}

#[cfg(not(unix))]
fn set_mode(file: &File, metadata: &Metadata, mode: u32) -> io::Result<()> {
    let mut permissions = metadata.permissions();
    permissions.set_readonly(mode & 0o200 == 0);
    file.set_permissions(permissions)
}

/// Gives `new` the owner and the group of the file that it replaces, as far as the user may.
pub(super) fn keep_owner(_new: &File, _old: &Metadata) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        _ = (fchown(_new, None, Some(_old.gid())), fchown(_new, Some(_old.uid()), None));
    }
}

/// Adds `bits` to the permissions of `name`, if it lacks them and the user may.
pub(super) fn grant(
    _folder: &cap_std::fs::Dir,
    _name: &std::ffi::OsStr,
    _metadata: &cap_std::fs::Metadata,
    _bits: u32,
) {
    #[cfg(unix)]
    {
        use cap_std::fs::{MetadataExt, Permissions, PermissionsExt};
        if _metadata.mode() & _bits != _bits {
            _ = _folder.set_permissions(_name, Permissions::from_mode(_metadata.mode() | _bits));
        }
    }
}

/// Only the user may enter a new folder until its end gives it its permissions.
pub(super) fn create_private_folder(
    parent: &cap_std::fs::Dir,
    name: &std::ffi::OsStr,
) -> io::Result<()> {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut builder = cap_std::fs::DirBuilder::new();
    #[cfg(unix)]
    cap_std::fs::DirBuilderExt::mode(&mut builder, 0o700);
    match parent.create_dir_with(name, &builder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created,
    }
}
