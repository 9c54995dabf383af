//! Moves response bodies to the output.

use std::io::{self, IsTerminal};

use eddy_http::RecvBody;
use http::{HeaderMap, Response, StatusCode, header};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::client::{self, Client};
use super::output::Output;
use super::resume::{self, Source};
use super::url::Url;
use crate::failure::{Exit, Failure, note};

pub(super) struct Download<'a> {
    client: &'a mut Client,
    output: &'a mut Output,
    /// The content written in this run.
    bytes: u64,
}

impl<'a> Download<'a> {
    pub(super) fn new(client: &'a mut Client, output: &'a mut Output) -> Self {
        Self { client, output, bytes: 0 }
    }

    pub(super) fn into_bytes(self) -> u64 {
        self.bytes
    }

    pub(super) async fn all(&mut self, urls: &[Url], resume: bool) -> Result<(), Failure> {
        let fetched = match urls {
            [url] => self.resumable(url, resume).await,
            _ => self.joined(urls).await,
        };
        // Also after a failure: what has arrived need not be fetched again.
        fetched.and(self.output.flush().await)
    }

    async fn joined(&mut self, urls: &[Url]) -> Result<(), Failure> {
        for (index, url) in urls.iter().enumerate() {
            let response = whole(url, self.client.get(url, HeaderMap::new()).await?)?;
            if index == 0 {
                self.output.restart(None)?;
            }
            self.copy(url, response, 0).await?;
        }
        Ok(())
    }

    async fn resumable(&mut self, url: &Url, resume: bool) -> Result<(), Failure> {
        let mut had_start = false;
        if resume
            && self.output.resumption(url).is_none()
            && let Some(prefix) = self.output.prefix()?
        {
            had_start = true;
            match prefix.source(self.client, url).await? {
                Some(source) if source.length == prefix.length => {
                    self.output.keep_target();
                    return Ok(());
                }
                Some(source) => self.output.adopt(prefix, source).await?,
                None => {}
            }
        }
        let mut response = None;
        if let Some(earlier) = self.output.resumption(url).filter(|_| resume) {
            had_start = true;
            let answer = self.client.get(url, earlier.request_headers()).await?;
            if earlier.is_continued_by(&answer) {
                self.output.resume_at(earlier.offset)?;
                return self.copy(url, answer, earlier.offset).await;
            }
            // A server may ignore `if-range`, and send a range of another version.
            response = Some(answer).filter(|answer| !matches!(answer.status().as_u16(), 206 | 416));
        }
        let response = match response {
            Some(response) => whole(url, response)?,
            None => whole(url, self.client.get(url, HeaderMap::new()).await?)?,
        };
        if had_start {
            note("the file has changed or the server cannot resume, so the download starts again");
        }
        self.output.restart(Source::of(url, response.headers()))?;
        self.copy(url, response, 0).await
    }

    async fn copy(
        &mut self,
        url: &Url,
        response: Response<RecvBody>,
        offset: u64,
    ) -> Result<(), Failure> {
        let total =
            resume::content_length(response.headers()).map(|length| length.saturating_add(offset));
        let progress = (io::stderr().is_terminal() && !self.output.is_terminal())
            .then(|| progress_bar(offset, total));
        let mut body = response.into_body();
        let mut position = offset;
        while let Some(data) = self.client.read(&mut body).await.transpose() {
            let data = data.map_err(|error| {
                let of_total = total.map(|total| format!(" of {total}")).unwrap_or_default();
                let cause = client::cause(&error);
                Exit::Transfer
                    .with(format_args!("{url}: cut off after {position}{of_total} bytes: {cause}"))
            })?;
            position += data.len() as u64;
            self.bytes += data.len() as u64;
            self.output.write(data).await?;
            progress.iter().for_each(|bar| bar.set_position(position));
        }
        progress.iter().for_each(ProgressBar::finish);
        Ok(())
    }
}

/// Accepts only a response that holds the whole resource.
fn whole(url: &Url, response: Response<RecvBody>) -> Result<Response<RecvBody>, Failure> {
    let status = response.status();
    if status.is_success() && status != StatusCode::PARTIAL_CONTENT {
        return Ok(response);
    }
    let reason = status.canonical_reason().map(|reason| format!(" {reason}")).unwrap_or_default();
    let failure = Exit::HttpStatus.with(format_args!("{url}: HTTP {}{reason}", status.as_u16()));
    Err(match response.headers().get(header::LOCATION).filter(|_| status.is_redirection()) {
        Some(to) => {
            failure.advise(format_args!("get {} instead", String::from_utf8_lossy(to.as_bytes())))
        }
        None => failure,
    })
}

fn progress_bar(position: u64, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => {
            "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left"
        }
        None => "{decimal_bytes}, {decimal_bytes_per_sec}",
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr_with_hz(10));
    // A failure's message takes the place of the bar.
    let bar = bar.with_style(style).with_position(position).with_finish(ProgressFinish::AndClear);
    bar.reset_eta();
    bar
}
