//! Holds an upload of unknown length until it has ended, since many applications cannot read chunks.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;

use crate::blocking::{self, Blocking};
use crate::budget::{Account, Reservation, Resource};
use crate::server::request_body::RequestBody;

/// The room on disk that all spools of a proxy share.
#[derive(Debug)]
pub(super) struct SpoolSpace {
    limit: u64,
    used: AtomicU64,
}

impl SpoolSpace {
    pub(super) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into() })
    }

    /// Whether less than a quarter is used. The rest is for uploads that must be collected.
    pub(super) fn has_plenty(&self) -> bool {
        self.used.load(Relaxed) < self.limit / 4
    }
}

/// The start of an upload in a file, if it is long, and the rest in memory.
#[derive(Debug)]
pub(super) struct Spool {
    file: Option<SpoolFile>,
    rest: Vec<u8>,
    memory: Reservation,
}

impl Spool {
    pub(super) fn new(account: &Arc<Account>) -> Self {
        Self { file: None, rest: Vec::new(), memory: account.reserve(Resource::Buffers, 0) }
    }

    /// Reads all of `body`, or gives the status with which to refuse it.
    pub(super) async fn fill(
        mut body: RequestBody,
        space: &Arc<SpoolSpace>,
        account: &Arc<Account>,
    ) -> Result<Self, StatusCode> {
        let (mut spool, mut length) = (Self::new(account), 0);
        while let Some(frame) = body.frame().await {
            // Trailers stay behind: an application might take them for header fields.
            let data = frame.or(Err(StatusCode::BAD_REQUEST))?.into_data().unwrap_or_default();
            length += data.len() as u64;
            if length > space.limit {
                tracing::warn!(
                    "an upload of unknown length exceeds the spool's {} bytes",
                    space.limit
                );
                return Err(StatusCode::PAYLOAD_TOO_LARGE);
            }
            spool.push(data, space).await.map_err(|error| {
                tracing::warn!("cannot spool an upload in {:?}: {error}", folder());
                StatusCode::SERVICE_UNAVAILABLE
            })?;
        }
        Ok(spool)
    }

    /// Adds `data` at the end. If there is no room on disk this fails, but keeps it in memory.
    pub(super) async fn push(&mut self, data: Bytes, space: &Arc<SpoolSpace>) -> io::Result<()> {
        self.rest.extend_from_slice(&data);
        drop(data);
        self.memory.set(self.rest.capacity());
        let account = self.memory.account();
        if self.rest.len() < account.budget.piece_size() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(SpoolFile::create(space, account).await?),
        };
        let rest = Bytes::from(std::mem::take(&mut self.rest));
        let written = file.append(rest.clone()).await.inspect_err(|_| self.rest = rest.into());
        self.memory.set(self.rest.capacity());
        written
    }

    pub(super) fn remaining(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.length - file.position) + self.rest.len() as u64
    }

    pub(super) fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        let account = self.memory.account();
        let piece = match self.file.as_mut().filter(|file| file.position < file.length) {
            Some(file) => ready!(file.poll_read(account.budget.piece_size(), cx))?,
            None => std::mem::take(&mut self.rest),
        };
        let piece = account.reserve(Resource::Buffers, piece.capacity()).attach(piece);
        self.memory.set(self.rest.capacity());
        self.file.take_if(|file| file.position == file.length);
        Poll::Ready(Ok(piece))
    }
}

/// `/tmp` is in memory on many systems.
fn folder() -> PathBuf {
    let on_disk = PathBuf::from("/var/tmp");
    let is_chosen = std::env::var_os("TMPDIR").is_some();
    if !is_chosen && on_disk.is_dir() { on_disk } else { std::env::temp_dir() }
}

/// A file without a name, which goes with its descriptor.
#[derive(Debug)]
struct SpoolFile {
    /// `None` only once this is dropped.
    file: Option<Arc<File>>,
    length: u64,
    /// How much of the space it takes, which includes failed writes.
    counted: u64,
    /// How much has been read back.
    position: u64,
    reading: Option<Blocking<Vec<u8>>>,
    space: Arc<SpoolSpace>,
    _descriptor: Reservation,
}

impl SpoolFile {
    async fn create(space: &Arc<SpoolSpace>, account: &Arc<Account>) -> io::Result<Self> {
        let shortage = || io::Error::other("the server is short of descriptors");
        let _descriptor = account.reserve_file().await.ok_or_else(shortage)?;
        let file = Some(Arc::new(Blocking::spawn(|| tempfile::tempfile_in(folder())).await?));
        let space = space.clone();
        Ok(Self { file, length: 0, counted: 0, position: 0, reading: None, space, _descriptor })
    }

    async fn append(&mut self, data: Bytes) -> io::Result<()> {
        let file = self.file.clone().ok_or(ErrorKind::NotFound)?;
        let (end, length, SpoolSpace { limit, used }) =
            (self.length, data.len() as u64, &*self.space);
        used.fetch_update(Relaxed, Relaxed, |used| Some(used + length).filter(|it| it <= limit))
            .map_err(|_| io::Error::other("other uploads have filled the spool"))?;
        self.counted += length;
        let write = move || {
            (&*file).seek(io::SeekFrom::Start(end))?;
            (&*file).write_all(&data)
        };
        Blocking::spawn(write).await.map(|()| self.length += length)
    }

    fn poll_read(&mut self, most: usize, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        let (file, position) = (self.file.clone().ok_or(ErrorKind::NotFound)?, self.position);
        let reading = self.reading.get_or_insert_with(|| {
            let mut piece = vec![0; (self.length - position).min(most as u64) as usize];
            Blocking::spawn(move || {
                (&*file).seek(io::SeekFrom::Start(position))?;
                (&*file).read_exact(&mut piece).map(|()| piece)
            })
        });
        let piece = ready!(Pin::new(reading).poll(cx));
        self.reading = None;
        Poll::Ready(piece.inspect(|piece| self.position += piece.len() as u64))
    }
}

impl Drop for SpoolFile {
    /// Closing a large file frees its blocks, which takes too long for a worker.
    fn drop(&mut self) {
        let (file, space, length) = (self.file.take(), self.space.clone(), self.counted);
        blocking::detach(move || {
            drop(file);
            space.used.fetch_sub(length, Relaxed);
        });
    }
}
