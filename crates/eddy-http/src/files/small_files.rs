//! Answers for small files that have been served before, without a blocking thread.
//!
//! Only a file's place and header fields are kept. Every request opens and reads it anew, and is
//! answered here only if it is still the same version of the same file.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, Method, Response, header, request};

use super::body::FileBody;
use super::nowait;
use super::root::{Found, Root};
use super::version::Version;
use crate::budget::MIN_PIECE;
use crate::server::account_of;

/// After this long the folders on a file's path are checked again.
const LIFETIME: Duration = Duration::from_secs(1);
/// With this many, all are forgotten.
const MAX_FILES: usize = 4096;
/// A longer path, such as one padded with `/.`, is not remembered.
const MAX_PATH: usize = 256;

/// Files by the path in their URL.
#[derive(Debug, Default)]
pub(super) struct SmallFileCache(RwLock<HashMap<Box<str>, Arc<CachedHead>>>);

#[derive(Debug)]
struct CachedHead {
    /// Absolute, and without links.
    target: PathBuf,
    version: Version,
    reader: nowait::Reader,
    headers: HeaderMap,
    expires: Instant,
}

/// Whether a request is for a whole file, without conditions.
pub(super) fn is_plain(request: &request::Parts) -> bool {
    let is_special =
        |name: &header::HeaderName| name == header::RANGE || name.as_str().starts_with("if-");
    request.method == Method::GET && !request.headers.keys().any(is_special)
}

impl SmallFileCache {
    /// Notes the answer to a [plain](is_plain) request for `path`, if the file suits.
    pub(super) fn remember(
        &self,
        path: &str,
        file: &Found,
        opened_at: SystemTime,
        headers: &HeaderMap,
    ) {
        let (version, reader) = (file.sample.version, file.opened.cache);
        let suits = file.is_plain && file.sample.is_whole && version.is_settled(opened_at);
        let Some(reader) = reader.filter(|it| suits && it.is_local() && path.len() <= MAX_PATH)
        else {
            return;
        };
        let (target, expires) = (file.target.clone(), Instant::now() + LIFETIME);
        let known =
            Arc::new(CachedHead { target, version, reader, headers: headers.clone(), expires });
        let mut files = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if files.len() >= MAX_FILES {
            files.clear();
        }
        files.insert(path.into(), known);
    }

    /// The response to a [plain](is_plain) `request`, if it can be given at once.
    pub(super) fn answer(
        &self,
        request: &request::Parts,
        root: &Root,
    ) -> Option<Response<FileBody>> {
        let (path, account) = (request.uri.path(), || account_of(&request.extensions));
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner).get(path)?.clone();
        let length = known.version.length as usize;
        if length > MIN_PIECE && length > account().budget.piece_size() {
            return None;
        }
        let is_valid = Instant::now() < known.expires && root.is_plainly_visible(&known.target);
        let Some(content) = is_valid.then(|| known.read()).flatten() else {
            self.0.write().unwrap_or_else(PoisonError::into_inner).remove(path);
            return None;
        };
        let mut response = Response::new(FileBody::in_memory(content, account));
        // The server adds `date` and `alt-svc`.
        *response.headers_mut() = HeaderMap::with_capacity(known.headers.len() + 2);
        for (name, value) in &known.headers {
            response.headers_mut().append(name, value.clone());
        }
        Some(response)
    }
}

impl CachedHead {
    /// The version is checked last, so that also covers a change during the read. A pipe that has
    /// taken the file's place loses nothing by that, since it refuses a read at an offset.
    fn read(&self) -> Option<Vec<u8>> {
        let file = self.reader.open(&self.target)?;
        let mut content = vec![0; self.version.length as usize];
        let is_read = self.reader.fill(&file, &mut content, 0);
        (is_read && Version::from(&file.metadata().ok()?) == self.version).then_some(content)
    }
}
