//! The flags that describe the request, in curl's spellings.

use std::path::PathBuf;
use std::rc::Rc;

use eddy_http::{ClientError, ClientOptions, ResponseBody};
use http::{HeaderMap, HeaderName, Method, Request, Response, StatusCode, header};

use super::data::DataArgs;
use super::ordered::Ordered;
use super::upload::Content;
use crate::client::headers::{HeaderOverrides, USER_AGENT, basic_credentials, value};
use crate::client::url::Url;
use crate::failure::{Exit, Failure};

/// What `--max-redirs -1` comes to. The head of each redirect is kept until the last.
const MANY_REDIRECTS: usize = 1000;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Request", group = clap::ArgGroup::new("content").multiple(true))]
pub(super) struct RequestArgs {
    /// The method, also after a redirect [default: GET, or POST with data, or PUT with -T]
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<Method>,
    /// Add 'NAME: VALUE', remove 'NAME:', add an empty 'NAME;', or add the lines of @FILE
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    #[command(flatten)]
    data: Ordered<DataArgs>,
    /// Stream FILE, or with - standard input; its name completes a URL that ends in /; if
    /// repeated, each is for one URL
    #[arg(short = 'T', long, value_name = "FILE", conflicts_with = "content")]
    upload_file: Vec<PathBuf>,
    /// Send a HEAD request, and show the response's headers
    #[arg(short = 'I', long, conflicts_with_all = ["content", "upload_file"])]
    pub(super) head: bool,
    /// Ask for these bytes, such as 0-499 or 500-, or say that the upload is these
    #[arg(short, long, allow_hyphen_values = true)]
    range: Option<String>,
    /// Authenticate with the Basic scheme
    #[arg(short, long, value_name = "USER:PASSWORD", allow_hyphen_values = true)]
    user: Option<String>,
    /// The user-agent header
    #[arg(short = 'A', long, value_name = "NAME", allow_hyphen_values = true)]
    user_agent: Option<String>,
    /// Follow redirects; credentials are not sent to another origin
    #[arg(short = 'L', long)]
    location: bool,
    /// The most redirects to follow; -1 allows 1000
    #[arg(long, value_name = "N", default_value = "50", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-1..=65_535))]
    max_redirs: i32,
}

/// A request without its URL.
#[derive(Debug)]
pub(super) struct Template {
    method: Method,
    headers: HeaderMap,
    content: Content,
}

/// The request for one URL.
#[derive(Debug)]
pub(super) struct Transfer {
    pub(super) url: Url,
    pub(super) template: Rc<Template>,
}

impl RequestArgs {
    pub(super) fn configure(&self, options: &mut ClientOptions) {
        let limit = self.max_redirs.try_into().unwrap_or(MANY_REDIRECTS);
        options.max_redirects = self.location.then_some(limit);
        options.redirect_keeps_method = self.method.is_some();
    }

    pub(super) fn transfers(&self, urls: &[Url]) -> Result<Vec<Transfer>, Failure> {
        let contents = match &self.upload_file[..] {
            [] => vec![self.data.joined()?.map_or(Content::None, Content::Data)],
            files => files.iter().map(|it| Content::of_file(it)).collect::<Result<_, _>>()?,
        };
        if contents.len() > 1 && contents.len() != urls.len() {
            return Err(Exit::Usage.with("give one -T for all URLs, or one for each"));
        }
        let streams = contents.iter().cycle().take(urls.len()).filter_map(Content::stream);
        let streams: Vec<_> = streams.collect();
        if (1..streams.len()).any(|index| streams[..index].contains(&streams[index])) {
            return Err(Exit::Usage.with("a stream can be uploaded to one URL only"));
        }
        let overrides = HeaderOverrides::parse(&self.headers)?;
        let templates = contents.into_iter().map(|it| self.template(it, &overrides).map(Rc::new));
        let templates = templates.collect::<Result<Vec<_>, _>>()?.into_iter().cycle();
        Ok(urls
            .iter()
            .cloned()
            .zip(templates)
            .map(|(url, template)| Transfer { url, template })
            .collect())
    }

    fn template(&self, content: Content, overrides: &HeaderOverrides) -> Result<Template, Failure> {
        let usual = match content {
            Content::None if self.head => Method::HEAD,
            Content::None => Method::GET,
            Content::Data(_) => Method::POST,
            Content::File { .. } | Content::Stream { .. } => Method::PUT,
        };
        let mut headers = self.default_headers(&content)?;
        overrides.apply(&mut headers)?;
        Ok(Template { method: self.method.clone().unwrap_or(usual), headers, content })
    }

    fn default_headers(&self, content: &Content) -> Result<HeaderMap, Failure> {
        if self.user.as_ref().is_some_and(|user| !user.contains(':')) {
            return Err(Exit::Usage.with("--user takes USER:PASSWORD"));
        }
        let (accept, content_type) = match self.data.is_json() {
            false => ("*/*", "application/x-www-form-urlencoded"),
            true => ("application/json", "application/json"),
        };
        let agent = self.user_agent.as_deref().unwrap_or(USER_AGENT);
        let fields = [
            (!agent.is_empty()).then(|| (header::USER_AGENT, agent.into())),
            Some((header::ACCEPT, accept.into())),
            self.range.as_deref().map(|range| range_field(range, content)).transpose()?,
            matches!(content, Content::Data(_))
                .then(|| (header::CONTENT_TYPE, content_type.into())),
            content.file_length().map(|length| (header::CONTENT_LENGTH, length.to_string())),
        ];
        let given = fields.into_iter().flatten();
        let given = given.map(|(name, text)| Ok((name.clone(), value(&name, &text)?)));
        let mut headers = given.collect::<Result<HeaderMap, Failure>>()?;
        let credentials = self.user.as_ref().and_then(|user| basic_credentials(user.as_bytes()));
        headers.extend(credentials.map(|value| (header::AUTHORIZATION, value)));
        Ok(headers)
    }
}

/// As in curl, a number alone is a start, and the range of an upload is that of its content.
fn range_field(range: &str, content: &Content) -> Result<(HeaderName, String), Failure> {
    let range = if range.contains('-') { range.to_owned() } else { format!("{range}-") };
    let length = match content {
        Content::None => return Ok((header::RANGE, format!("bytes={range}"))),
        Content::Data(data) => data.len() as u64,
        Content::File { length, .. } => *length,
        Content::Stream { .. } => {
            return Err(Exit::Usage.with("--range needs an upload of known length"));
        }
    };
    Ok((header::CONTENT_RANGE, format!("bytes {range}/{length}")))
}

impl Template {
    /// Whether the response is the whole resource, which ranges can get again in parts.
    pub(super) fn is_plain_get(&self) -> bool {
        self.method == Method::GET && !self.has_content() && !self.has_range()
    }

    pub(super) fn has_content(&self) -> bool {
        !matches!(self.content, Content::None)
    }

    pub(super) fn has_range(&self) -> bool {
        self.headers.contains_key(header::RANGE)
    }
}

impl Transfer {
    pub(super) async fn send(
        &self,
        client: &eddy_http::Client,
        more_headers: HeaderMap,
    ) -> Result<Response<ResponseBody>, ClientError> {
        let Template { method, headers, content } = &*self.template;
        let mut request = Request::new(());
        *request.method_mut() = method.clone();
        *request.uri_mut() = content.destination(&self.url.uri);
        *request.headers_mut() = headers.clone();
        request.headers_mut().extend(more_headers);
        self.url.authorize(request.headers_mut());
        content.send(client, request).await
    }

    /// Whether `response` holds all that was asked for.
    pub(super) fn is_answered_by<B>(&self, response: &Response<B>) -> bool {
        let status = response.status();
        status.is_success() && (status != StatusCode::PARTIAL_CONTENT || self.template.has_range())
    }

    /// The URL as the server understands it, to which a `host` field gives another host.
    pub(super) fn resource(&self) -> http::Uri {
        let mut parts = self.url.uri.clone().into_parts();
        let host = self.template.headers.get(header::HOST);
        parts.authority = host.and_then(|it| it.as_bytes().try_into().ok()).or(parts.authority);
        http::Uri::from_parts(parts).unwrap_or_else(|_| self.url.uri.clone())
    }

    /// A server gives up on an upload whose input stalls, so that is the likely cause of a failure.
    pub(super) fn with_stall(&self, failure: Failure) -> Failure {
        match self.template.content.stall() {
            Some(stall) => failure.advise(stall),
            None => failure,
        }
    }
}
