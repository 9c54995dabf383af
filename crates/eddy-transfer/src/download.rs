//! Moves a response's body to an output.

use std::fmt;
use std::path::Path;
use std::pin::pin;

use bytes::Bytes;
use eddy_http::{ClientError, ResponseBody};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;

use crate::error::{Error, FileError};
use crate::output::Output;
use crate::record::Checkpoint;
use crate::resource::Resource;
use crate::resume::Resumed;
use crate::source::{self, Source};

pub(crate) type Answer = Response<ResponseBody>;

/// What a user may want to be shown of a download.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The bytes of an earlier run are dropped, for this reason.
    Restarted(&'static str),
    /// So many of an earlier run's last bytes are not known to be right, and are fetched again.
    Refetching(u64),
    /// Content is about to be written.
    Began {
        /// How much is there already.
        offset: u64,
        /// The whole length, if it is known.
        total: Option<u64>,
    },
    /// So many more bytes have arrived.
    Received(u64),
}

/// The download of one resource.
///
/// [`to_file`](Self::to_file) does it all. A program that wants to see the response, or to write
/// more than its body, calls [`resume`](Self::resume), [`start`](Self::start) and
/// [`copy`](Self::copy) itself.
pub struct Download<R, F = fn(Event)> {
    pub(crate) resource: R,
    pub(crate) observer: F,
}

impl<R: Resource> Download<R> {
    /// A download that reports no events.
    pub fn new(resource: R) -> Self {
        Self { resource, observer: drop }
    }

    /// Has `observer` called with each event.
    pub fn on_event<F: Fn(Event)>(self, observer: F) -> Download<R, F> {
        Download { resource: self.resource, observer }
    }
}

impl<R: Resource, F: Fn(Event)> Download<R, F> {
    /// Makes the resource the content of the file at `path`, and waits until that is on the disk.
    /// What earlier calls have fetched is kept if it is intact and the server has the same version.
    ///
    /// # Errors
    ///
    /// The file is then as it was, and what has arrived stays beside it if it can be resumed. The
    /// same holds if this is cancelled.
    pub async fn to_file(&self, path: impl AsRef<Path>) -> Result<(), Error<R::Error>> {
        let mut output = Output::open(path.as_ref())?;
        if let Err(error) = self.fill(&mut output).await {
            output.abandon().await;
            return Err(error);
        }
        let folder = output.folder();
        output.commit().await?;
        Ok(folder.as_deref().map_or(Ok(()), Output::sync_folder)?)
    }

    async fn fill(&self, output: &mut Output) -> Result<(), Error<R::Error>> {
        match self.resume(output).await? {
            Resumed::Complete => Ok(()),
            Resumed::Fresh(response) if !is_whole(&response) => Err(Error::status(*response)),
            Resumed::Fresh(response) => {
                self.start(&response, output)?;
                self.copy(*response, output).await
            }
        }
    }

    /// Empties `output` for the body of `response`, and records its version so that it can be resumed.
    pub fn start(&self, response: &Answer, output: &mut Output) -> Result<(), FileError> {
        output.begin(self.source(response), Checkpoint::default())
    }

    /// Appends the body of `response` to `output`. If QUIC is blocked midway, it asks for the rest
    /// over TCP.
    pub async fn copy(&self, response: Answer, output: &mut Output) -> Result<(), Error<R::Error>> {
        self.copy_from(self.source(&response), 0, response, output).await
    }

    pub(crate) async fn fetch(&self, headers: HeaderMap) -> Result<Answer, Error<R::Error>> {
        self.resource.fetch(headers).await.map_err(Error::Request)
    }

    /// The version of the resource in `response`, if ranges can get it again.
    fn source(&self, response: &Answer) -> Option<Source> {
        Source::of(&self.resource.uri(), response)
            .filter(|_| self.resource.is_resumable() && is_whole(response))
    }

    /// `response` starts at `offset` of the `source`, if it has one.
    pub(crate) async fn copy_from(
        &self,
        mut source: Option<Source>,
        offset: u64,
        response: Answer,
        output: &mut Output,
    ) -> Result<(), Error<R::Error>> {
        let total = source::content_length(response.headers()).map(|it| it.saturating_add(offset));
        (self.observer)(Event::Began { offset, total });
        let (is_success, mut body) = (response.status().is_success(), response.into_body());
        let mut quic_blocked = pin!(body.quic_blocked());
        let mut position = offset;
        loop {
            let data = tokio::select! {
                biased;
                data = next_data(&mut body) => data,
                () = &mut quic_blocked, if source.is_some() => {
                    body = self.rest(source.take(), position).await.unwrap_or(body);
                    continue;
                }
            };
            let Some(data) = data.map_err(|cause| Error::CutOff { position, total, cause })? else {
                break;
            };
            position += data.len() as u64;
            (self.observer)(Event::Received(data.len() as u64));
            output.write(data).await?;
        }
        if is_success { body.finish_upload().await.map_err(Error::Upload) } else { Ok(()) }
    }

    /// The rest of the very same version, in a new response.
    async fn rest(&self, source: Option<Source>, offset: u64) -> Option<ResponseBody> {
        let source = source.filter(|source| offset < source.length)?;
        let response = self.fetch(source.request_from(offset)).await.ok()?;
        source
            .is_continued_by(&self.resource.uri(), &response, offset)
            .then(|| response.into_body())
    }
}

impl<R: fmt::Debug, F> fmt::Debug for Download<R, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Download").field(&self.resource).finish()
    }
}

/// Whether `response` holds all of the resource.
pub(crate) fn is_whole(response: &Answer) -> bool {
    response.status().is_success() && response.status() != StatusCode::PARTIAL_CONTENT
}

/// The next content of a response, or `None` at its end.
pub(crate) async fn next_data(body: &mut ResponseBody) -> Result<Option<Bytes>, ClientError> {
    while let Some(frame) = body.frame().await.transpose()? {
        if let Ok(data) = frame.into_data() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}
