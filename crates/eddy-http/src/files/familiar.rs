//! Answers for small files that have been served before, without a blocking thread.
//!
//! Only a file's place and header fields are kept. Every request opens and reads it anew, and is
//! answered here only if it is still a regular file with the same size and time.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::SystemTime;

use http::{HeaderMap, Method, Response, header, request};

use super::body::FileBody;
use super::cache;
use super::root::Root;

/// Beside a longer file, a hand-off to another thread costs little.
const MAX_LENGTH: u64 = 64 << 10;
/// With this many, all are forgotten.
const MAX_FILES: usize = 4096;
/// A longer path, such as one padded with `/.`, is not remembered.
const MAX_PATH: usize = 256;

/// Files by the path in their URL.
#[derive(Debug, Default)]
pub(super) struct Familiar(RwLock<HashMap<Box<str>, Arc<Known>>>);

#[derive(Debug)]
struct Known {
    /// Absolute, and without links.
    target: PathBuf,
    version: Version,
    reader: cache::Reader,
    headers: HeaderMap,
}

/// All that the header fields depend on, beside the name.
#[derive(Debug, PartialEq)]
struct Version {
    is_file: bool,
    length: u64,
    modified: Option<SystemTime>,
}

impl From<&Metadata> for Version {
    fn from(metadata: &Metadata) -> Self {
        let (is_file, length) = (metadata.is_file(), metadata.len());
        Self { is_file, length, modified: metadata.modified().ok() }
    }
}

/// Whether a request is for a whole file, without conditions.
pub(super) fn is_plain(request: &request::Parts) -> bool {
    let is_special =
        |name: &header::HeaderName| name == header::RANGE || name.as_str().starts_with("if-");
    request.method == Method::GET && !request.headers.keys().any(is_special)
}

impl Familiar {
    /// Notes the answer to a [plain](is_plain) request for `path`, if the file suits.
    pub(super) fn remember(
        &self,
        path: &str,
        target: PathBuf,
        reader: cache::Reader,
        metadata: &Metadata,
        headers: &HeaderMap,
    ) {
        if metadata.len() > MAX_LENGTH || path.len() > MAX_PATH || !reader.is_local() {
            return;
        }
        let headers = headers.clone();
        let known = Arc::new(Known { target, version: metadata.into(), reader, headers });
        let mut files = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if files.len() >= MAX_FILES {
            files.clear();
        }
        files.insert(path.into(), known);
    }

    /// The response to a [plain](is_plain) request for `path`, if it can be given at once.
    pub(super) fn answer(&self, path: &str, root: &Root) -> Option<Response<FileBody>> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner).get(path)?.clone();
        let Some(content) = root.is_plainly_visible(&known.target).then(|| known.read()).flatten()
        else {
            self.0.write().unwrap_or_else(PoisonError::into_inner).remove(path);
            return None;
        };
        let mut response = Response::new(FileBody::text(content));
        // The server adds `date` and `alt-svc`.
        *response.headers_mut() = HeaderMap::with_capacity(known.headers.len() + 2);
        for (name, value) in &known.headers {
            response.headers_mut().append(name, value.clone());
        }
        Some(response)
    }
}

impl Known {
    /// The version is checked last, so that also covers a change during the read. A pipe that has
    /// taken the file's place loses nothing by that, since it refuses a read at an offset.
    fn read(&self) -> Option<Vec<u8>> {
        let file = self.reader.open(&self.target)?;
        let mut content = vec![0; self.version.length as usize];
        let is_read = self.reader.fill(&file, &mut content, 0);
        (is_read && Version::from(&file.metadata().ok()?) == self.version).then_some(content)
    }
}
