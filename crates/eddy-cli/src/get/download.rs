//! Decides what of each response is written, and tells the user how its download goes.

use std::time::Duration;

use eddy_http::ResponseBody;
use eddy_transfer::{Error, Event, Resource, Resumed};
use http::{HeaderMap, Response, StatusCode, Uri};

use super::client::Client;
use super::heads;
use super::output::Output;
use super::progress::Progress;
use super::request::Transfer;
use crate::client::explain;
use crate::failure::{Exit, Failure};
use crate::terminal::warn;

type Answer = Response<ResponseBody>;

#[derive(Clone, Copy)]
pub(super) struct Download<'a> {
    pub(super) client: &'a Client,
    pub(super) progress: &'a Progress,
    pub(super) retry_for: Duration,
    /// The hash that the output must have.
    pub(super) sha256: Option<&'a [u8; 32]>,
    pub(super) resume: bool,
    /// Whether each head goes to the output before its body.
    pub(super) show_heads: bool,
    pub(super) show_bodies: bool,
    /// Whether the body of an HTTP error goes to the output.
    pub(super) show_errors: bool,
}

/// The request that the flags describe, for one URL.
struct Requested<'a>(&'a Client, &'a Transfer);

impl Resource for Requested<'_> {
    type Error = Failure;

    fn uri(&self) -> Uri {
        self.1.resource()
    }

    async fn fetch(&self, headers: HeaderMap) -> Result<Answer, Failure> {
        self.0.fetch(self.1, headers).await
    }

    fn is_resumable(&self) -> bool {
        self.1.template.is_plain_get()
    }
}

impl<'a> Download<'a> {
    /// Writes the bodies one after the other.
    pub(super) async fn all(self, all: &[Transfer], output: &mut Output) -> Result<(), Failure> {
        self.prepare(output);
        let fetched = match all {
            [transfer] if self.resume => self.resumed(transfer, output).await,
            [transfer] => self.save(transfer, self.fetch(transfer).await?, output).await,
            _ => self.sparing(output).joined(all, output).await,
        };
        self.finish(fetched, output).await
    }

    pub(super) fn prepare(self, output: &mut Output) {
        if self.sha256.is_some() {
            output.file.hash_writes();
        }
    }

    /// Writes the rest, also after a failure, since a stream keeps what has arrived. Then checks the hash.
    pub(super) async fn finish(
        self,
        fetched: Result<(), Failure>,
        output: &mut Output,
    ) -> Result<(), Failure> {
        fetched.and(output.flush().await)?;
        let Some(expected) = self.sha256 else { return Ok(()) };
        match output.file.sha256().await? {
            found if found == *expected => Ok(()),
            found => {
                output.file.discard();
                let (name, found) = (output.file.name().display(), hex::encode(found));
                Err(Exit::Transfer.with(format_args!(
                    "{name}: the download's SHA-256 is {found}, and not the one given"
                )))
            }
        }
    }

    pub(super) async fn fetch(self, transfer: &Transfer) -> Result<Answer, Failure> {
        self.client.fetch(transfer, HeaderMap::new()).await
    }

    async fn joined(self, all: &[Transfer], output: &mut Output) -> Result<(), Failure> {
        for (index, transfer) in all.iter().enumerate() {
            let response = self.fetch(transfer).await?;
            if index == 0 && self.is_written(transfer, &response) {
                self.warn_of_restart(output);
                output.file.start()?;
            }
            self.write(transfer, response, output).await?;
        }
        Ok(())
    }

    async fn resumed(self, transfer: &Transfer, output: &mut Output) -> Result<(), Failure> {
        let resumed = self.of(transfer, output).resume(&mut output.file).await;
        match resumed.map_err(|error| explain(transfer, error))? {
            Resumed::Complete => Ok(()),
            Resumed::Fresh(response) => self.save(transfer, *response, output).await,
        }
    }

    /// The library's download, with its events shown.
    fn of(
        self,
        transfer: &'a Transfer,
        output: &Output,
    ) -> eddy_transfer::Download<Requested<'a>, impl Fn(Event) + use<'a>> {
        let name = output.file.name().display().to_string();
        eddy_transfer::Download::new(Requested(self.client, transfer)).retry_for(self.retry_for).on_event(move |event| match event {
            Event::Restarted(reason) => warn(format_args!("{name}: {reason}, so the download starts again")),
            Event::Refetching(lost) => warn(format_args!(
                "{name}: the last {lost} bytes are not known to be right, so they are fetched again"
            )),
            Event::Retrying(offset) => warn(format_args!("{name}: cut off after {offset} bytes; trying again")),
            Event::Began { offset, total } => self.progress.begin(offset, total),
            Event::Received(bytes) => self.progress.advance(bytes),
            _ => {}
        })
    }

    /// The body of an error must not take the place of a file, or of an unfinished download.
    fn sparing(self, output: &Output) -> Self {
        Self { show_errors: self.show_errors && !output.file.has_content(), ..self }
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
            self.warn_of_restart(output);
            match self.show_heads {
                true => output.file.start()?,
                false => self.of(transfer, output).start(&response, &mut output.file)?,
            }
        }
        this.write(transfer, response, output).await
    }

    fn warn_of_restart(self, output: &Output) {
        if let (false, bytes @ 1..) = (self.resume, output.file.unfinished()) {
            let name = output.file.name().display();
            warn(format_args!(
                "{name}: without --continue, an unfinished download of {bytes} bytes starts again"
            ));
        }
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
            return self.copy(transfer, response, output).await;
        }
        let failure = transfer.with_stall(explain::bad_status(&transfer.url, &response));
        if self.is_written(transfer, &response) {
            self.copy(transfer, response, output).await?;
            output.keep_error_body().await?;
        } else if self.show_heads && !output.file.is_regular_file() {
            output.file.write(heads::format(&response).into()).await?;
        }
        Err(failure)
    }

    async fn copy(
        self,
        transfer: &Transfer,
        response: Answer,
        output: &mut Output,
    ) -> Result<(), Failure> {
        if self.show_heads {
            output.file.write(heads::format(&response).into()).await?;
        }
        if !self.show_bodies {
            return Ok(());
        }
        let copied = self.of(transfer, output).copy(response, &mut output.file).await;
        copied.map_err(|error| explain(transfer, error))
    }
}

fn explain(transfer: &Transfer, error: Error<Failure>) -> Failure {
    let url = &transfer.url;
    match error {
        Error::Request(failure) => failure,
        Error::File(error) => error.into(),
        Error::Status(head) => explain::bad_status(url, &head),
        Error::CutOff { position, total, cause } => {
            transfer.with_stall(explain::cut_off(url, position, total, &cause))
        }
        Error::Upload(cause) => transfer.with_stall(explain::unfinished_upload(url, &cause)),
        other => Exit::Transfer.with(format_args!("{url}: {other}")),
    }
}
