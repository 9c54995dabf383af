//! The file system as tower-http sees it during one request.

use std::fs;
use std::future::{Ready, ready};
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};
use tokio::sync::Mutex;
use tower_http::services::fs::{self as tower, Backend};

use super::blocking::Blocking;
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
                Blocking::spawn(open).await?
            }
        };
        Ok(Metadata(last.insert((path, entry)).1.metadata.clone()))
    }
}

impl Backend for Lookup {
    type File = NoFile;
    type Metadata = Metadata;
    type OpenFuture = Ready<io::Result<NoFile>>;
    type MetadataFuture = Pin<Box<dyn Future<Output = io::Result<Metadata>> + Send>>;

    /// tower-http is only ever given HEAD requests, for which it opens nothing.
    fn open(&self, _: PathBuf) -> Self::OpenFuture {
        ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn metadata(&self, path: PathBuf) -> Self::MetadataFuture {
        Box::pin(self.clone().look_up(path))
    }
}

/// Keeps back a time that HTTP cannot express, at which tower-http would panic.
#[derive(Debug)]
pub(super) struct Metadata(fs::Metadata);

impl tower::Metadata for Metadata {
    fn is_dir(&self) -> bool {
        self.0.is_dir()
    }

    fn len(&self) -> u64 {
        self.0.len()
    }

    fn modified(&self) -> io::Result<SystemTime> {
        const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
        let time = self.0.modified()?;
        let fits = time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|age| age < YEAR_10000);
        if fits { Ok(time) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}

/// The type of the files that are never opened.
#[derive(Debug)]
pub(super) enum NoFile {}

impl tower::File for NoFile {
    type Metadata = Metadata;
    type MetadataFuture<'a> = Ready<io::Result<Metadata>>;

    fn metadata(&self) -> Self::MetadataFuture<'_> {
        match *self {}
    }
}

impl AsyncRead for NoFile {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        _: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match *self {}
    }
}

impl AsyncSeek for NoFile {
    fn start_seek(self: Pin<&mut Self>, _: io::SeekFrom) -> io::Result<()> {
        match *self {}
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        match *self {}
    }
}
