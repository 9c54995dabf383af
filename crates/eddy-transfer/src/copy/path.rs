//! Paths inside a tree. Their type proves that they cannot lead out of it.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The most bytes in a path, or in a link's target. It is Linux's limit.
pub(super) const MAX_PATH: usize = 4096;
const PART_SUFFIX: &[u8] = b".eddy-part";
/// The longest name that leaves room for a part's dot and suffix, also on eCryptfs.
const MAX_PLAIN_PART: usize = 128;

/// Names joined by `/`, none of which is empty, `.` or `..`, or has a NUL. The tree's root has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "ByteBuf")]
pub(super) struct TreePath(#[serde(with = "serde_bytes")] Vec<u8>);

impl TryFrom<ByteBuf> for TreePath {
    type Error = io::Error;

    fn try_from(bytes: ByteBuf) -> io::Result<Self> {
        let mut names = bytes.split(|&byte| byte == b'/').filter(|_| !bytes.is_empty());
        names.try_fold(Self::default(), |mut path, name| path.push(name).map(|()| path))
    }
}

impl TreePath {
    pub(super) fn from_names<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> io::Result<Self> {
        names.into_iter().try_fold(Self::default(), |mut path, name| path.push(name).map(|()| path))
    }

    /// The path in a URL, without empty segments.
    pub(super) fn from_url(path: &str) -> io::Result<Self> {
        let bytes: Vec<_> = percent_encoding::percent_decode_str(path).collect();
        Self::from_names(bytes.split(|&byte| byte == b'/').filter(|name| !name.is_empty()))
    }

    /// For a peer that misbehaves.
    #[cfg(all(unix, any(test, fuzzing)))]
    pub(super) fn unchecked(path: impl AsRef<[u8]>) -> Self {
        Self(path.as_ref().into())
    }

    pub(super) fn join(&self, name: &[u8]) -> io::Result<Self> {
        let mut path = self.clone();
        path.push(name).map(|()| path)
    }

    fn push(&mut self, name: &[u8]) -> io::Result<()> {
        let refuse = |reason| Err(io::Error::new(io::ErrorKind::InvalidFilename, reason));
        if matches!(name, b"" | b"." | b"..") || name.contains(&0) || name.contains(&b'/') {
            return refuse("it is not a name that a file can have");
        }
        if self.0.len() + name.len() >= MAX_PATH {
            return refuse("its path is longer than 4096 bytes");
        }
        self.0.extend((!self.is_root()).then_some(b'/'));
        self.0.extend(name);
        Ok(())
    }

    pub(super) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
    }

    /// Its last name, which is empty for the root.
    pub(super) fn name(&self) -> &[u8] {
        self.names().next_back().unwrap_or_default()
    }

    /// The folder that it is in. The root is its own.
    pub(super) fn parent(&self) -> Self {
        Self(self.0[..self.0.iter().rposition(|&byte| byte == b'/').unwrap_or(0)].into())
    }

    /// Whether it is `folder`, or below it.
    pub(super) fn is_within(&self, folder: &Self) -> bool {
        let rest = self.0.strip_prefix(&folder.0[..]);
        folder.is_root() || rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// As a relative path of this system.
    pub(super) fn to_os(&self) -> io::Result<PathBuf> {
        self.names().map(os_name).collect()
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(if self.is_root() { b"." } else { &self.0 }))
    }
}

/// The name under which `name` grows until it is whole.
pub(super) fn part_name(name: &[u8]) -> Vec<u8> {
    let digest = (name.len() > MAX_PLAIN_PART).then(|| blake3::hash(name).to_hex());
    [&b"."[..], digest.as_ref().map_or(name, |it| it.as_bytes()), PART_SUFFIX].concat()
}

pub(super) fn is_part_name(name: &[u8]) -> bool {
    name.strip_prefix(b".").is_some_and(|rest| rest.ends_with(PART_SUFFIX))
}

#[cfg(unix)]
pub(super) fn os_text(bytes: &[u8]) -> io::Result<&OsStr> {
    Ok(std::os::unix::ffi::OsStrExt::from_bytes(bytes))
}

#[cfg(not(unix))]
pub(super) fn os_text(bytes: &[u8]) -> io::Result<&OsStr> {
    str::from_utf8(bytes).map(OsStr::new).map_err(io::Error::other)
}

/// One name of a [`TreePath`], unless this system would read it as several.
pub(super) fn os_name(name: &[u8]) -> io::Result<&OsStr> {
    match cfg!(windows) && name.iter().any(|byte| b"\\:".contains(byte)) {
        true => Err(io::ErrorKind::InvalidFilename.into()),
        false => os_text(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_that_stay_inside_are_read() {
        let read = |bytes: &[u8]| TreePath::try_from(ByteBuf::from(bytes));
        for bad in ["/a", "a/", "a//b", "..", "a/../b", "./a", "a\0b", "/", &"a/".repeat(2049)] {
            assert!(read(bad.as_bytes()).is_err(), "{bad}");
        }
        for good in [&b""[..], b"...", b"a/b c/\n\xff", b"-rf"] {
            assert_eq!(read(good).unwrap().as_bytes(), good);
        }
        assert!(TreePath::from_url("/a/%2e%2e/b").is_err());
        let within = |path: &[u8]| read(path).unwrap().is_within(&read(b"a/b").unwrap());
        assert_eq!([&b"a/b"[..], b"a/b/c", b"a/bc", b"a"].map(within), [true, true, false, false]);
    }
}
