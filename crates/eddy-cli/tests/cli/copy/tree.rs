//! A tree with all that is awkward, and its description.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

/// The size of `big`.
pub(crate) const BIG: usize = 3_000_000;

pub(crate) fn random(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub(crate) fn make(root: &Path) {
    for folder in ["empty", "a/b/c", "read-only", "many"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    fs::write(root.join("big"), random(0, BIG)).unwrap();
    let long = "n".repeat(255);
    let names = [
        &b"a/b/c/deep"[..],
        b"-rf",
        b"new\nline \x1b[0m",
        b"not \xff text",
        b"*?[a]%41#",
        long.as_bytes(),
        b"read-only/file",
        b"big.eddy-part",
    ];
    for (seed, name) in names.into_iter().enumerate() {
        fs::write(root.join(OsStr::from_bytes(name)), random(seed as u64, seed * 1000)).unwrap();
    }
    for index in 0..40 {
        fs::write(root.join(format!("many/{index}")), random(index, 500 * index as usize)).unwrap();
    }
    let sparse = File::create(root.join("sparse")).unwrap();
    sparse.write_all_at(b"middle", 5_000_000).and_then(|()| sparse.set_len(9_000_000)).unwrap();
    sparse.set_modified(UNIX_EPOCH - Duration::new(100, 5)).unwrap();
    for (name, target) in [("link", "big"), ("a/up", "../many")] {
        symlink(target, root.join(name)).unwrap();
    }
    for (name, mode) in
        [("-rf", 0o751), ("read-only/file", 0o444), ("read-only", 0o555), ("empty", 0o1777)]
    {
        fs::set_permissions(root.join(name), Permissions::from_mode(mode)).unwrap();
    }
}

/// The permissions, the date and the content of everything below `root`.
pub(crate) fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let (mut all, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            // A copy that is running may have renamed it.
            let Ok(it) = path.symlink_metadata() else { continue };
            let mut content = DefaultHasher::new();
            (it.is_file().then(|| fs::read(&path).ok()), fs::read_link(&path).ok())
                .hash(&mut content);
            let is_sparse = it.is_file() && it.blocks() * 512 + 8_900_000 < it.len();
            let text = format!(
                "{:o} {}.{} {is_sparse} {:x}",
                it.mode(),
                it.mtime(),
                it.mtime_nsec(),
                content.finish()
            );
            all.insert(path.strip_prefix(root).unwrap().into(), text);
            folders.extend(it.is_dir().then_some(path));
        }
    }
    all
}

#[track_caller]
pub(crate) fn assert_same(source: &Path, copy: &Path) {
    let [source, copy] = [source, copy].map(describe);
    let differs = |path: &&PathBuf| source.get(*path) != copy.get(*path);
    let wrong =
        source.keys().chain(copy.keys()).find(differs).map(|it| (it, source.get(it), copy.get(it)));
    assert!(!source.is_empty() && wrong.is_none(), "{wrong:?}");
}
