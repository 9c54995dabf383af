//! Moves a response's body to an output.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{ClientError, ResponseBody};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;

use crate::error::{Error, FileError};
use crate::output::Output;
use crate::record::Checkpoint;
use crate::resource::Resource;
use crate::resume::Resumed;
use crate::retry::{self, Backoff, DEFAULT_RETRY_TIME};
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
    /// The response has broken off at this offset, and the rest is asked for again.
    Retrying(u64),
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
    retry_for: Duration,
}

impl<R: Resource> Download<R> {
    /// A download that reports no events.
    pub fn new(resource: R) -> Self {
        Self { resource, observer: drop, retry_for: DEFAULT_RETRY_TIME }
    }

    /// For how long after its last byte a response that breaks off is asked for again. That takes a
    /// strong validator. Default: 120 s.
    #[must_use]
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// Has `observer` called with each event.
    pub fn on_event<F: Fn(Event)>(self, observer: F) -> Download<R, F> {
        Download { resource: self.resource, observer, retry_for: self.retry_for }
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

    /// Appends the body of `response` to `output`. If that breaks off, or QUIC is blocked midway, it
    /// asks for the rest.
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
        source: Option<Source>,
        offset: u64,
        response: Answer,
        output: &mut Output,
    ) -> Result<(), Error<R::Error>> {
        let total = source::content_length(response.headers()).map(|it| it.saturating_add(offset));
        (self.observer)(Event::Began { offset, total });
        let (is_success, mut body) = (response.status().is_success(), response.into_body());
        let mut quic_blocked = source.is_some().then(|| Box::pin(body.quic_blocked()));
        let (mut position, mut backoff) = (offset, Backoff::new(self.retry_for));
        loop {
            let data = tokio::select! {
                biased;
                data = next_data(&mut body) => data,
                Some(()) = async { quic_blocked.as_mut()?.await; Some(()) } => {
                    quic_blocked = None;
                    if let Rest::Body(rest) = self.rest(source.as_ref(), position).await {
                        body = *rest;
                    }
                    continue;
                }
            };
            match data {
                Ok(Some(data)) => {
                    position += data.len() as u64;
                    (self.observer)(Event::Received(data.len() as u64));
                    output.write(data).await?;
                    backoff.on_progress();
                }
                Ok(None) => break,
                Err(cause) => {
                    let source = source.as_ref().filter(|_| retry::is_transient(&cause));
                    let rest = self.retry(source, position, &mut backoff).await;
                    body = rest.ok_or(Error::CutOff { position, total, cause })?;
                    quic_blocked = Some(Box::pin(body.quic_blocked()));
                }
            }
        }
        if is_success { body.finish_upload().await.map_err(Error::Upload) } else { Ok(()) }
    }

    /// Asks for the rest until it comes, the version is gone or the time is up.
    async fn retry(
        &self,
        source: Option<&Source>,
        offset: u64,
        backoff: &mut Backoff,
    ) -> Option<ResponseBody> {
        while source.is_some() && backoff.allows_more() {
            let is_first = backoff.is_fresh();
            backoff.wait().await;
            let rest = tokio::time::timeout(backoff.time_for_attempt(), self.rest(source, offset));
            let rest = rest.await.unwrap_or(Rest::NotNow);
            if is_first && !matches!(rest, Rest::Gone) {
                (self.observer)(Event::Retrying(offset));
            }
            match rest {
                Rest::Body(body) => return Some(*body),
                Rest::NotNow => {}
                Rest::Gone => break,
            }
        }
        None
    }

    /// Asks for the rest of the very same version.
    async fn rest(&self, source: Option<&Source>, offset: u64) -> Rest {
        let Some(source) = source.filter(|source| offset < source.length) else {
            return Rest::Gone;
        };
        match self.fetch(source.request_from(offset)).await {
            Ok(response) if source.is_continued_by(&self.resource.uri(), &response, offset) => {
                Rest::Body(response.into_body().into())
            }
            Ok(response) if !retry::is_transient_status(response.status()) => Rest::Gone,
            _ => Rest::NotNow,
        }
    }
}

/// What has come of asking for the rest of a response.
enum Rest {
    Body(Box<ResponseBody>),
    /// The server cannot be reached, or is busy.
    NotNow,
    /// It no longer has that version, or sends no ranges.
    Gone,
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
