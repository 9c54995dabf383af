//! Moves response bodies to an output.

use std::pin::pin;

use eddy_http::ResponseBody;
use http::{HeaderMap, Response, StatusCode};

use super::client::{self, Client};
use super::heads;
use super::output::Output;
use super::progress::Progress;
use super::resume::{self, Source};
use super::terminal::warn;
use crate::client::explain;
use crate::client::url::Url;
use crate::failure::{Exit, Failure};

#[derive(Clone, Copy)]
pub(super) struct Download<'a> {
    pub(super) client: &'a Client,
    pub(super) progress: &'a Progress,
    pub(super) resume: bool,
    /// Whether each head goes to the output before its body.
    pub(super) show_heads: bool,
    /// Whether the body of an HTTP error goes to an output that is a stream.
    pub(super) show_errors: bool,
}

impl Download<'_> {
    /// Writes the bodies one after the other.
    pub(super) async fn all(self, urls: &[Url], output: &mut Output) -> Result<(), Failure> {
        let fetched = match urls {
            [url] => self.resumable(url, output).await,
            _ => self.joined(urls, output).await,
        };
        // Also after a failure: what has arrived need not be fetched again.
        fetched.and(output.flush().await)
    }

    async fn joined(self, urls: &[Url], output: &mut Output) -> Result<(), Failure> {
        for (index, url) in urls.iter().enumerate() {
            let response = self.client.fetch(url, HeaderMap::new()).await?;
            let response = self.accept(url, response, output).await?;
            if index == 0 {
                output.restart(None)?;
            }
            self.copy(url, response, 0, output).await?;
        }
        Ok(())
    }

    async fn resumable(self, url: &Url, output: &mut Output) -> Result<(), Failure> {
        let mut had_start = false;
        if self.resume
            && output.resumption(url).is_none()
            && let Some(prefix) = output.prefix()?
        {
            had_start = true;
            match prefix.source(self.client, url).await? {
                Some(source) if source.length == prefix.length => {
                    output.keep_target();
                    return Ok(());
                }
                Some(source) => output.adopt(prefix, source).await?,
                None => {}
            }
        }
        let mut response = None;
        if let Some(earlier) = output.resumption(url).filter(|_| self.resume) {
            had_start = true;
            let answer = self.client.fetch(url, earlier.request_headers()).await?;
            if earlier.is_continued_by(&answer) {
                output.resume_at(earlier.offset)?;
                return self.copy(url, answer, earlier.offset, output).await;
            }
            // A server may ignore `if-range`, and send a range of another version.
            response = Some(answer).filter(|answer| !matches!(answer.status().as_u16(), 206 | 416));
        }
        let response = match response {
            Some(response) => response,
            None => self.client.fetch(url, HeaderMap::new()).await?,
        };
        if had_start && response.status() == StatusCode::OK {
            warn("the file has changed or the server cannot resume, so the download starts again");
        }
        self.save(url, response, output).await
    }

    /// Makes `response` all that the output holds.
    pub(super) async fn save(
        self,
        url: &Url,
        response: Response<ResponseBody>,
        output: &mut Output,
    ) -> Result<(), Failure> {
        let response = self.accept(url, response, output).await?;
        output.restart(self.source(url, &response, 0).filter(|_| !self.show_heads))?;
        self.copy(url, response, 0, output).await
    }

    /// Accepts only a response that holds all that was asked for.
    async fn accept(
        self,
        url: &Url,
        response: Response<ResponseBody>,
        output: &mut Output,
    ) -> Result<Response<ResponseBody>, Failure> {
        let status = response.status();
        let is_part = status == StatusCode::PARTIAL_CONTENT && !self.client.template.has_range();
        if status.is_success() && !is_part {
            return Ok(response);
        }
        let failure = explain::bad_status(url, &response);
        match output.is_regular_file() {
            false if self.show_errors => self.copy(url, response, 0, output).await?,
            false if self.show_heads => output.write(heads::format(&response).into()).await?,
            _ => {}
        }
        Err(failure)
    }

    /// The version of the resource that `response` holds from `offset` on, if ranges can get it.
    fn source(self, url: &Url, response: &Response<ResponseBody>, offset: u64) -> Option<Source> {
        let mut source = Source::of(url, response.headers())?;
        source.length = source.length.checked_add(offset)?;
        (self.client.template.is_plain_get() && response.status().is_success()).then_some(source)
    }

    async fn copy(
        self,
        url: &Url,
        response: Response<ResponseBody>,
        offset: u64,
        output: &mut Output,
    ) -> Result<(), Failure> {
        if self.show_heads {
            output.write(heads::format(&response).into()).await?;
        }
        let total =
            resume::content_length(response.headers()).map(|length| length.saturating_add(offset));
        self.progress.begin(offset, total);
        let mut source = self.source(url, &response, offset);
        let is_success = response.status().is_success();
        let mut body = response.into_body();
        let mut quic_blocked = pin!(body.quic_blocked());
        let mut position = offset;
        loop {
            let data = tokio::select! {
                biased;
                data = client::read(&mut body) => data,
                () = &mut quic_blocked, if source.is_some() => {
                    body = self.rest(url, source.take(), position).await.unwrap_or(body);
                    continue;
                }
            };
            let data = data.map_err(|error| {
                let of_total = total.map(|total| format!(" of {total}")).unwrap_or_default();
                let cause = explain::cause(&error);
                Exit::Transfer
                    .with(format_args!("{url}: cut off after {position}{of_total} bytes: {cause}"))
            })?;
            let Some(data) = data else { break };
            position += data.len() as u64;
            self.progress.advance(data.len() as u64);
            output.write(data).await?;
        }
        if is_success {
            body.finish_upload().await.map_err(|error| explain::unfinished_upload(url, &error))?;
        }
        Ok(())
    }

    /// The rest of the very same version, in a new response.
    async fn rest(self, url: &Url, source: Option<Source>, offset: u64) -> Option<ResponseBody> {
        let resumption = source?.resumption_at(offset)?;
        let response = self.client.fetch(url, resumption.request_headers()).await.ok()?;
        resumption.is_continued_by(&response).then(|| response.into_body())
    }
}
