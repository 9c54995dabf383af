//! Moves response bodies to an output.

use std::pin::pin;

use eddy_http::ResponseBody;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use super::client::{self, Client};
use super::heads;
use super::output::Output;
use super::partial::Held;
use super::progress::Progress;
use super::record::{Checkpoint, Mark};
use super::request::Transfer;
use super::source::{self, Source};
use super::spot_check;
use super::terminal::warn;
use crate::client::explain;
use crate::failure::Failure;

type Answer = Response<ResponseBody>;

#[derive(Clone, Copy)]
pub(super) struct Download<'a> {
    pub(super) client: &'a Client,
    pub(super) progress: &'a Progress,
    pub(super) resume: bool,
    /// Whether each head goes to the output before its body.
    pub(super) show_heads: bool,
    pub(super) show_bodies: bool,
    /// Whether the body of an HTTP error goes to the output.
    pub(super) show_errors: bool,
}

/// What has come of asking the server about the bytes that an earlier run has left.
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

impl Download<'_> {
    /// Writes the bodies one after the other.
    pub(super) async fn all(self, all: &[Transfer], output: &mut Output) -> Result<(), Failure> {
        let fetched = match all {
            [transfer] if self.resume => self.resumed(transfer, output).await,
            [transfer] => self.save(transfer, self.fetch(transfer).await?, output).await,
            _ => self.sparing(output).joined(all, output).await,
        };
        // Also after a failure: a stream keeps what has arrived.
        fetched.and(output.flush().await)
    }

    pub(super) async fn fetch(self, transfer: &Transfer) -> Result<Answer, Failure> {
        self.client.fetch(transfer, HeaderMap::new()).await
    }

    async fn joined(self, all: &[Transfer], output: &mut Output) -> Result<(), Failure> {
        for (index, transfer) in all.iter().enumerate() {
            let response = self.fetch(transfer).await?;
            if index == 0 && self.is_written(transfer, &response) {
                self.restart(None, output)?;
            }
            self.write(transfer, response, output).await?;
        }
        Ok(())
    }

    async fn resumed(self, transfer: &Transfer, output: &mut Output) -> Result<(), Failure> {
        let attempt = match output.held(&transfer.resource()).await? {
            Held::Nothing => return self.save(transfer, self.fetch(transfer).await?, output).await,
            Held::Unproven(reason) => Attempt::Restart(reason, None),
            Held::Start(source, kept) => self.append(transfer, source, kept, output).await?,
            Held::Whole(mark) => self.confirm(transfer, mark, output).await?,
        };
        let Attempt::Restart(reason, response) = attempt else { return Ok(()) };
        let response = match response {
            Some(response) => *response,
            None => self.fetch(transfer).await?,
        };
        if transfer.is_answered_by(&response) {
            warn(format_args!("{}: {reason}, so the download starts again", output.name()));
        }
        self.save(transfer, response, output).await
    }

    async fn append(
        self,
        transfer: &Transfer,
        source: Source,
        kept: Checkpoint,
        output: &mut Output,
    ) -> Result<Attempt, Failure> {
        if !self.agrees(transfer, &source, kept.length, output).await? {
            return Ok(Attempt::Restart("its bytes differ from the server's", None));
        }
        // If nothing is missing, asking for the last byte still proves the version.
        let offset = kept.length.min(source.length - 1);
        let response = self.client.fetch(transfer, source.request_from(offset)).await?;
        if !source.is_continued_by(&transfer.resource(), &response, offset) {
            let reason = "the file has changed or the server cannot resume";
            return Ok(Attempt::restart(reason, response));
        }
        if let lost @ 1.. = output.unfinished().saturating_sub(kept.length) {
            let name = output.name();
            warn(format_args!(
                "{name}: the last {lost} bytes are not known to be right, so they are fetched again"
            ));
        }
        output.start(Some(source.clone()), kept)?;
        if kept.length < source.length {
            self.copy(transfer, response, Some(source), offset, output).await?;
        }
        Ok(Attempt::Done)
    }

    /// Leaves a finished download alone if it is the server's current version.
    async fn confirm(
        self,
        transfer: &Transfer,
        mark: Mark,
        output: &mut Output,
    ) -> Result<Attempt, Failure> {
        let first_byte = [(header::RANGE, HeaderValue::from_static("bytes=0-0"))];
        let response = self.client.fetch(transfer, first_byte.into_iter().collect()).await?;
        if let Some(source) =
            Source::of(&transfer.resource(), &response).filter(|it| mark.vouches_for(it))
            && self.agrees(transfer, &source, source.length, output).await?
        {
            output.keep_target();
            return Ok(Attempt::Done);
        }
        Ok(Attempt::restart("it is not known to be what the server has now", response))
    }

    /// Whether nothing speaks against keeping the first `length` bytes of the output.
    async fn agrees(
        self,
        transfer: &Transfer,
        source: &Source,
        length: u64,
        output: &Output,
    ) -> Result<bool, Failure> {
        match output.existing() {
            Some(file) if source.rests_on_date() => {
                spot_check::agrees(self.client, transfer, &file, length).await
            }
            held => Ok(held.is_some()),
        }
    }

    /// The body of an error must not take the place of a file, or of an unfinished download.
    fn sparing(self, output: &Output) -> Self {
        Self { show_errors: self.show_errors && output.existing().is_none(), ..self }
    }

    /// Makes `response` all that the output holds.
    pub(super) async fn save(
        self,
        transfer: &Transfer,
        response: Answer,
        output: &mut Output,
    ) -> Result<(), Failure> {
        let this = self.sparing(output);
        if this.is_written(transfer, &response) {
            this.restart(transfer.source(&response).filter(|_| !self.show_heads), output)?;
        }
        this.write(transfer, response, output).await
    }

    fn restart(self, source: Option<Source>, output: &mut Output) -> Result<(), Failure> {
        if let (false, bytes @ 1..) = (self.resume, output.unfinished()) {
            let name = output.name();
            warn(format_args!(
                "{name}: without --continue, an unfinished download of {bytes} bytes starts again"
            ));
        }
        output.start(source, Checkpoint::default())
    }

    fn is_written(self, transfer: &Transfer, response: &Answer) -> bool {
        transfer.is_answered_by(response) || (self.show_errors && !response.status().is_success())
    }

    /// Fails unless `response` holds all that was asked for.
    async fn write(
        self,
        transfer: &Transfer,
        response: Answer,
        output: &mut Output,
    ) -> Result<(), Failure> {
        if transfer.is_answered_by(&response) {
            if transfer.template.has_range() && response.status() == StatusCode::OK {
                warn(format_args!("{}: the server ignores the range, and sends all", transfer.url));
            }
            let source = transfer.source(&response);
            return self.copy(transfer, response, source, 0, output).await;
        }
        let failure = transfer.with_stall(explain::bad_status(&transfer.url, &response));
        if self.is_written(transfer, &response) {
            self.copy(transfer, response, None, 0, output).await?;
            output.keep_error_body().await?;
        } else if self.show_heads && !output.is_regular_file() {
            output.write(heads::format(&response).into()).await?;
        }
        Err(failure)
    }

    /// `response` starts at `offset` of the `source`, if it has one.
    async fn copy(
        self,
        transfer: &Transfer,
        response: Answer,
        mut source: Option<Source>,
        offset: u64,
        output: &mut Output,
    ) -> Result<(), Failure> {
        if self.show_heads {
            output.write(heads::format(&response).into()).await?;
        }
        if !self.show_bodies {
            return Ok(());
        }
        let total = source::content_length(response.headers()).map(|it| it.saturating_add(offset));
        self.progress.begin(offset, total);
        let (url, is_success) = (&transfer.url, response.status().is_success());
        let mut body = response.into_body();
        let mut quic_blocked = pin!(body.quic_blocked());
        let mut position = offset;
        loop {
            let data = tokio::select! {
                biased;
                data = client::read(&mut body) => data,
                () = &mut quic_blocked, if source.is_some() => {
                    body = self.rest(transfer, source.take(), position).await.unwrap_or(body);
                    continue;
                }
            };
            let cut_off =
                |error| transfer.with_stall(explain::cut_off(url, position, total, &error));
            let Some(data) = data.map_err(cut_off)? else { break };
            position += data.len() as u64;
            self.progress.advance(data.len() as u64);
            output.write(data).await?;
        }
        let uploaded = if is_success { body.finish_upload().await } else { Ok(()) };
        uploaded.map_err(|error| transfer.with_stall(explain::unfinished_upload(url, &error)))
    }

    /// The rest of the very same version, in a new response.
    async fn rest(
        self,
        transfer: &Transfer,
        source: Option<Source>,
        offset: u64,
    ) -> Option<ResponseBody> {
        let source = source.filter(|source| offset < source.length)?;
        let response = self.client.fetch(transfer, source.request_from(offset)).await.ok()?;
        source
            .is_continued_by(&transfer.resource(), &response, offset)
            .then(|| response.into_body())
    }
}
