//! Streams a range of a file.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::blocking::Blocking;
use super::cache;
use super::open::Opened;
use super::pool::{Buffer, CHUNK, Pool};

/// The body of a response from [`ServeFiles`](super::ServeFiles).
///
/// It fails if the file is modified while it is read, so that no client gets a mix of two versions.
#[derive(Debug, Default)]
pub struct FileBody {
    source: Option<Arc<Source>>,
    range: Range<u64>,
    reading: Option<Blocking<Buffer>>,
    /// Content that is in memory already.
    text: Bytes,
}

impl FileBody {
    pub(super) fn new(file: Opened, opened: Metadata, range: Range<u64>, pool: Arc<Pool>) -> Self {
        let Opened { file, cache } = file;
        let source = Source { file, opened, cache, pool };
        Self { source: Some(Arc::new(source)), range, ..Self::default() }
    }

    pub(super) fn text(text: impl Into<Bytes>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// What the page cache holds is read on the spot. Only a wait for the disk takes a thread.
    fn poll_read(&mut self, source: Arc<Source>, cx: &mut Context<'_>) -> Poll<io::Result<Buffer>> {
        let reading = match &mut self.reading {
            Some(reading) => reading,
            idle => {
                let Range { start, end } = self.range;
                let mut buffer = source.pool.take((end - start).min(CHUNK as u64) as usize);
                let is_last = start + buffer.bytes.len() as u64 == end;
                let fill =
                    |cache: cache::Reader| cache.fill(&source.file, &mut buffer.bytes, start);
                if source.cache.is_some_and(fill) {
                    return Poll::Ready(source.checked(buffer, is_last));
                }
                idle.insert(Blocking::spawn(move || {
                    (&source.file).seek(SeekFrom::Start(start))?;
                    let read = (&source.file).read_exact(&mut buffer.bytes);
                    // A file that has shrunk is the likely cause of a failure, and the clearer one.
                    let buffer = source.checked(buffer, is_last || read.is_err())?;
                    read.map(|()| buffer)
                }))
            }
        };
        let result = ready!(Pin::new(reading).poll(cx));
        self.reading = None;
        Poll::Ready(result)
    }
}

impl Body for FileBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(source) = self.source.clone().filter(|_| !self.is_end_stream()) else {
            let text = Some(std::mem::take(&mut self.text)).filter(|text| !text.is_empty());
            return Poll::Ready(text.map(|text| Ok(Frame::data(text))));
        };
        let buffer = ready!(self.poll_read(source, cx))?;
        self.range.start += buffer.bytes.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(buffer)))))
    }

    fn is_end_stream(&self) -> bool {
        self.range.is_empty() && self.text.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.range.end - self.range.start + self.text.len() as u64)
    }
}

#[derive(Debug)]
struct Source {
    file: File,
    opened: Metadata,
    cache: Option<cache::Reader>,
    pool: Arc<Pool>,
}

impl Source {
    /// Holds back the last chunk of a file that has changed.
    fn checked(&self, buffer: Buffer, is_last: bool) -> io::Result<Buffer> {
        let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        if is_last && version(&self.file.metadata()?) != version(&self.opened) {
            return Err(io::Error::other("the file changed while it was being sent"));
        }
        Ok(buffer)
    }
}
