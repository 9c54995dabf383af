//! Remembers whether a compressed file has the content of its original. Dates cannot tell: a rollback
//! restores an old one, and a copy writes the two files in any order.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, TryLockError};
use std::time::SystemTime;

use super::decoding::compare;
use super::root::Found;
use super::version::Version;
use crate::sync::lock;

/// A request waits for the checks of other files up to this size, which take milliseconds.
const SMALL: u64 = 1 << 20;
/// The first request for a version waits while so much is decompressed. A larger file is sent as it is.
const MAX_LENGTH: u64 = 64 << 20;
/// Beyond that, all are forgotten.
const MAX_VERDICTS: usize = 16_384;

/// By the compressed file's path, with both files' versions. They outlast a service that is replaced.
static VERDICTS: Mutex<BTreeMap<PathBuf, ([Version; 2], bool)>> = Mutex::new(BTreeMap::new());
/// One small and one large file are decompressed at a time, which bounds the memory.
static SMALL_CHECK: Mutex<()> = Mutex::new(());
static LARGE_CHECK: Mutex<()> = Mutex::new(());

/// Whether `compressed` is known to decode to `original`. This blocks, but never for another large file,
/// since a few such requests would hold all the threads.
pub(super) fn is_same(original: &Found, coding: &str, compressed: &Found) -> bool {
    let versions = [original, compressed].map(|it| it.sample.version);
    let known = || Some(lock(&VERDICTS).get(&compressed.target).filter(|it| it.0 == versions)?.1);
    if let Some(verdict) = known() {
        return verdict;
    }
    let length = versions[0].length.max(versions[1].length);
    let _check = match (length > SMALL).then(|| LARGE_CHECK.try_lock()) {
        None => lock(&SMALL_CHECK),
        Some(Ok(check)) => check,
        Some(Err(TryLockError::Poisoned(check))) => check.into_inner(),
        Some(Err(TryLockError::WouldBlock)) => return false,
    };
    known().unwrap_or_else(|| {
        let is_settled = versions.iter().all(|it| it.is_settled(SystemTime::now()));
        let outcome = match length {
            ..=MAX_LENGTH => compare(&original.opened.file, coding, &compressed.opened.file),
            _ => Err(std::io::Error::other("a file over 64 MiB is not checked")),
        };
        if let Err(cause) = &outcome {
            tracing::warn!("not sending {:?} for its original: {cause}", compressed.target);
        }
        // An error of the disk may pass.
        if is_settled && !outcome.as_ref().is_err_and(|it| it.raw_os_error().is_some()) {
            remember(compressed.target.clone(), versions, outcome.is_ok());
        }
        outcome.is_ok()
    })
}

fn remember(path: PathBuf, versions: [Version; 2], is_same: bool) {
    let mut verdicts = lock(&VERDICTS);
    if verdicts.len() == MAX_VERDICTS {
        verdicts.clear();
    }
    verdicts.insert(path, (versions, is_same));
}
