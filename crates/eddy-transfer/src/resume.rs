//! Goes on with the bytes that an earlier run has left, if they can be proved right.

use http::{HeaderMap, HeaderValue, header};

use crate::download::{Answer, Download, Event, is_whole};
use crate::error::Error;
use crate::output::Output;
use crate::partial::Held;
use crate::record::{Checkpoint, Mark};
use crate::resource::Resource;
use crate::source::Source;
use crate::{block_list, spot_check};

const DIFFERS: &str = "its bytes differ from the server's";

/// What has come of [`Download::resume`].
#[derive(Debug)]
pub enum Resumed {
    /// The output holds the whole resource.
    Complete,
    /// Nothing could be kept, and the output is untouched. This answers a request for all of the
    /// resource, and may have any status.
    Fresh(Box<Answer>),
}

/// What has come of asking the server about the bytes.
enum Attempt {
    Done,
    /// The download starts again for this reason, with this response if there is a whole one.
    Restart(&'static str, Option<Box<Answer>>),
}

impl Attempt {
    /// A server may ignore `if-range`, and send a range of another version.
    fn restart(reason: &'static str, response: Answer) -> Self {
        let is_range = matches!(response.status().as_u16(), 206 | 416);
        Self::Restart(reason, (!is_range).then(|| response.into()))
    }
}

/// Resuming.
impl<R: Resource, F: Fn(Event)> Download<R, F> {
    /// Completes what earlier runs have left in `output`, if it is intact and the server has the
    /// same version.
    pub async fn resume(&self, output: &mut Output) -> Result<Resumed, Error<R::Error>> {
        let held = match self.resource.is_resumable() {
            true => output.held(self.resource.uri()).await?,
            false => Held::Nothing,
        };
        let attempt = match held {
            Held::Nothing => return Ok(Resumed::Fresh(self.fetch(HeaderMap::new()).await?.into())),
            Held::Unproven(reason) => Attempt::Restart(reason, None),
            Held::Start(source, kept) => self.append(source, kept, output).await?,
            Held::Whole(mark) => self.confirm(mark, output).await?,
        };
        let attempt = match attempt {
            Attempt::Restart(reason, None) => self.check_blocks(reason, output).await?,
            attempt => attempt,
        };
        let (reason, response) = match attempt {
            Attempt::Done => return Ok(Resumed::Complete),
            Attempt::Restart(reason, Some(response)) => (reason, response),
            Attempt::Restart(reason, None) => (reason, self.fetch(HeaderMap::new()).await?.into()),
        };
        if is_whole(&response) {
            (self.observer)(Event::Restarted(reason));
        }
        Ok(Resumed::Fresh(response))
    }

    async fn append(
        &self,
        source: Source,
        kept: Checkpoint,
        output: &mut Output,
    ) -> Result<Attempt, Error<R::Error>> {
        if !self.agrees(&source, kept.length, output).await? {
            return Ok(Attempt::Restart(DIFFERS, None));
        }
        // If nothing is missing, asking for the last byte still proves the version.
        let offset = kept.length.min(source.length - 1);
        let response = self.fetch(source.request_from(offset)).await?;
        if !source.is_continued_by(&self.resource.uri(), &response, offset) {
            return Ok(Attempt::restart(
                "the file has changed or the server cannot resume",
                response,
            ));
        }
        if let lost @ 1.. = output.unfinished().saturating_sub(kept.length) {
            (self.observer)(Event::Refetching(lost));
        }
        output.begin(Some(source.clone()), kept)?;
        if kept.length < source.length {
            self.copy_from(Some(source), offset, response, output).await?;
        }
        Ok(Attempt::Done)
    }

    /// Keeps as much as an Eddy server's hashes prove, whoever wrote it. Without those, the download
    /// starts again for the `reason`.
    async fn check_blocks(
        &self,
        reason: &'static str,
        output: &mut Output,
    ) -> Result<Attempt, Error<R::Error>> {
        let length = output.existing().and_then(|it| it.metadata().ok()).map_or(0, |it| it.len());
        let mut response = self.fetch(block_list::request(length)).await?;
        if !block_list::is_list(&response) {
            return Ok(Attempt::restart(reason, response));
        }
        let Some(source) = block_list::source(&self.resource.uri(), &mut response) else {
            return Ok(Attempt::Restart(reason, None));
        };
        let length = length.min(source.length);
        let list = response.into_body().bytes(block_list::size(length)).await;
        let list = list.map_err(|cause| Error::CutOff { position: 0, total: None, cause })?;
        match output.adopt(length, list).await? {
            Checkpoint { length: 0, .. } => Ok(Attempt::Restart(DIFFERS, None)),
            kept => self.append(source, kept, output).await,
        }
    }

    /// Leaves a finished download alone if it is the server's current version.
    async fn confirm(&self, mark: Mark, output: &mut Output) -> Result<Attempt, Error<R::Error>> {
        let first_byte = [(header::RANGE, HeaderValue::from_static("bytes=0-0"))];
        let response = self.fetch(first_byte.into_iter().collect()).await?;
        if let Some(source) =
            Source::of(&self.resource.uri(), &response).filter(|it| mark.vouches_for(it))
            && self.agrees(&source, source.length, output).await?
        {
            output.keep_target();
            return Ok(Attempt::Done);
        }
        Ok(Attempt::restart("it is not known to be what the server has now", response))
    }

    /// Whether nothing speaks against keeping the first `length` bytes of the output.
    async fn agrees(
        &self,
        source: &Source,
        length: u64,
        output: &Output,
    ) -> Result<bool, Error<R::Error>> {
        match output.existing() {
            Some(file) if source.rests_on_date() => {
                spot_check::agrees(&self.resource, &file, length).await
            }
            held => Ok(held.is_some()),
        }
    }
}
