//! The flags that describe the request, in curl's spellings.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use eddy_http::{ClientError, ResponseBody};
use http::{HeaderMap, Method, Request, Response, header};

use super::upload::Content;
use crate::client::headers::{USER_AGENT, override_headers, value};
use crate::client::input::read_whole;
use crate::client::url::Url;
use crate::failure::{Exit, Failure};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Request")]
pub(super) struct RequestArgs {
    /// The method [default: GET, or POST with data, or PUT with -T]
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<Method>,
    /// Add 'NAME: VALUE', remove 'NAME:', add an empty 'NAME;', or add the lines of @FILE
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// Send DATA as a form, or @FILE without its line breaks; repeats are joined by &
    #[arg(short, long, group = "content", allow_hyphen_values = true)]
    data: Vec<String>,
    /// As --data, but send @FILE as it is
    #[arg(long, value_name = "DATA", group = "content", allow_hyphen_values = true)]
    data_binary: Vec<String>,
    /// As --data, but @ means nothing
    #[arg(long, value_name = "DATA", group = "content", allow_hyphen_values = true)]
    data_raw: Vec<String>,
    /// Send DATA or @FILE as JSON, and ask for JSON
    #[arg(long, value_name = "DATA", group = "content", allow_hyphen_values = true)]
    json: Vec<String>,
    /// Stream FILE, or with - standard input; its name completes a URL that ends in /
    #[arg(short = 'T', long, value_name = "FILE", group = "content")]
    upload_file: Option<PathBuf>,
    /// Send a HEAD request, and show the response's headers
    #[arg(short = 'I', long, conflicts_with = "content")]
    pub(super) head: bool,
    /// Ask for these bytes, such as 0-499 or 500-
    #[arg(short, long, allow_hyphen_values = true)]
    range: Option<String>,
    /// Authenticate with the Basic scheme
    #[arg(short, long, value_name = "USER:PASSWORD")]
    user: Option<String>,
    /// The user-agent header
    #[arg(short = 'A', long, value_name = "NAME")]
    user_agent: Option<String>,
    /// Follow redirects; credentials are not sent to another origin
    #[arg(short = 'L', long)]
    location: bool,
    /// The most redirects to follow
    #[arg(long, value_name = "N", default_value = "50")]
    max_redirs: u16,
}

/// The request that each URL gets.
#[derive(Debug)]
pub(super) struct Template {
    method: Method,
    headers: HeaderMap,
    content: Content,
    pub(super) max_redirects: Option<usize>,
}

impl RequestArgs {
    pub(super) fn template(&self) -> Result<Template, Failure> {
        let content = self.content()?;
        let usual = match content {
            Content::None if self.head => Method::HEAD,
            Content::None => Method::GET,
            Content::Data(_) => Method::POST,
            Content::File { .. } | Content::Stream(_) => Method::PUT,
        };
        let mut headers = self.default_headers(&content)?;
        override_headers(&mut headers, &self.headers)?;
        let max_redirects = self.location.then_some(self.max_redirs.into());
        Ok(Template {
            method: self.method.clone().unwrap_or(usual),
            headers,
            content,
            max_redirects,
        })
    }

    fn content(&self) -> Result<Content, Failure> {
        if let Some(path) = &self.upload_file {
            return Content::of_file(path);
        }
        let mut pieces = Vec::new();
        for text in
            [&self.data, &self.data_binary, &self.data_raw, &self.json].into_iter().flatten()
        {
            pieces.push(match text.strip_prefix('@').filter(|_| self.data_raw.is_empty()) {
                Some(path) => {
                    let mut bytes = read_whole(path.as_ref())?;
                    bytes.retain(|byte| self.data.is_empty() || !b"\r\n\0".contains(byte));
                    bytes
                }
                None => text.clone().into_bytes(),
            });
        }
        let separator: &[u8] = if self.json.is_empty() { b"&" } else { b"" };
        Ok(if pieces.is_empty() {
            Content::None
        } else {
            Content::Data(pieces.join(separator).into())
        })
    }

    fn default_headers(&self, content: &Content) -> Result<HeaderMap, Failure> {
        if self.user.as_ref().is_some_and(|user| !user.contains(':')) {
            return Err(Exit::Usage.with("--user takes USER:PASSWORD"));
        }
        let (accept, content_type) = match self.json.is_empty() {
            true => ("*/*", "application/x-www-form-urlencoded"),
            false => ("application/json", "application/json"),
        };
        let agent = self.user_agent.as_deref().unwrap_or(USER_AGENT);
        let basic = |user| format!("Basic {}", BASE64_STANDARD.encode(user));
        let fields = [
            (header::USER_AGENT, (!agent.is_empty()).then(|| agent.into())),
            (header::ACCEPT, Some(accept.into())),
            (header::AUTHORIZATION, self.user.as_ref().map(basic)),
            (header::RANGE, self.range.as_ref().map(|range| format!("bytes={range}"))),
            (
                header::CONTENT_TYPE,
                matches!(content, Content::Data(_)).then(|| content_type.into()),
            ),
            (header::CONTENT_LENGTH, content.length().map(|length| length.to_string())),
        ];
        let given = fields.into_iter().filter_map(|(name, text)| Some((name, text?)));
        given.map(|(name, text)| Ok((name.clone(), value(&name, &text)?))).collect()
    }
}

impl Template {
    /// Whether the response is the whole resource, which ranges can get again in parts.
    pub(super) fn is_plain_get(&self) -> bool {
        self.method == Method::GET && matches!(self.content, Content::None) && !self.has_range()
    }

    pub(super) fn has_range(&self) -> bool {
        self.headers.contains_key(header::RANGE)
    }

    /// Whether the request can be sent to one URL only.
    pub(super) fn reads_a_stream(&self) -> bool {
        matches!(self.content, Content::Stream(_))
    }

    pub(super) async fn send(
        &self,
        client: &eddy_http::Client,
        url: &Url,
        more_headers: HeaderMap,
    ) -> Result<Response<ResponseBody>, ClientError> {
        let mut request = Request::new(());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.content.destination(&url.uri);
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().extend(more_headers);
        self.content.send(client, request).await
    }
}
