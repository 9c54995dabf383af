//! The file system as tower-http sees it during one request.

use std::fs::Metadata;
use std::future::{Ready, ready};
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::Mutex;
use tower_http::services::fs::{Backend, TokioFile};

use super::root::{Entry, Root};

/// Answers questions about a path by opening it, and keeps what it opened last. So the headers and
/// the content come from the same file, even if another takes its name in between.
#[derive(Clone, Debug)]
pub(super) struct Lookup {
    root: Arc<Root>,
    last: Arc<Mutex<Option<(PathBuf, Entry)>>>,
}

impl Lookup {
    pub(super) fn new(root: Arc<Root>) -> Self {
        Self { root, last: Arc::default() }
    }

    pub(super) fn into_entry(self) -> Option<Entry> {
        Some(Arc::into_inner(self.last)?.into_inner()?.1)
    }

    async fn look_up(self, path: PathBuf) -> io::Result<Metadata> {
        let mut last = self.last.lock().await;
        let (path, entry) = match last.take() {
            Some(known) if known.0 == path => known,
            _ => {
                let open = move || self.root.open(&path).map(|entry| (path, entry));
                tokio::task::spawn_blocking(open).await??
            }
        };
        Ok(last.insert((path, entry)).1.metadata.clone())
    }
}

impl Backend for Lookup {
    type File = TokioFile;
    type Metadata = Metadata;
    type OpenFuture = Ready<io::Result<TokioFile>>;
    type MetadataFuture = Pin<Box<dyn Future<Output = io::Result<Metadata>> + Send>>;

    /// tower-http is only ever given HEAD requests, for which it opens nothing.
    fn open(&self, _: PathBuf) -> Self::OpenFuture {
        ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn metadata(&self, path: PathBuf) -> Self::MetadataFuture {
        Box::pin(self.clone().look_up(path))
    }
}
