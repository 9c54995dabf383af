//! A copy is one POST, whose two bodies carry the messages of the two ends.

use bytes::Bytes;
use eddy_http::{BoxError, Client, RequestBody, RequestBodyError, ResponseBody};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

use super::end::{End, Ended, Opening, Role};
use super::error::Error;
use super::message::VERSION;
use super::progress::Progress;

/// In a request it has the version and the [`Direction`], and in a response the version.
pub(super) const FIELD: HeaderName = HeaderName::from_static("eddy-copy");
const MAX_EXPLANATION: usize = 4096;

/// The body of a response to a copy.
pub type CopyBody = UnsyncBoxBody<Bytes, BoxError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Upload,
    Download,
    /// Of what is in a folder, without the folder's name.
    DownloadContent,
}

impl Direction {
    fn field(self) -> String {
        let name = match self {
            Self::Upload => "upload",
            Self::Download => "download",
            Self::DownloadContent => "download-content",
        };
        format!("{VERSION} {name}")
    }

    /// `None` if the request is for no copy in this version.
    pub(super) fn of<B>(request: &Request<B>) -> Option<Self> {
        let field = request.headers().get(FIELD).filter(|_| request.method() == Method::POST)?;
        [Self::Upload, Self::Download, Self::DownloadContent]
            .into_iter()
            .find(|it| *field == it.field())
    }
}

/// Where a client sends its request.
pub(super) struct Target<'a> {
    pub(super) client: &'a Client,
    pub(super) uri: Uri,
    pub(super) direction: Direction,
    pub(super) headers: HeaderMap,
}

impl Target<'_> {
    /// Makes one attempt.
    pub(super) async fn copy(&self, role: Role, opening: Opening, progress: Progress) -> Ended {
        let (end, outgoing, feeder) = End::start(role, opening, progress);
        let mut request = Request::new(outgoing);
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.uri.clone());
        request.headers_mut().clone_from(&self.headers);
        request
            .headers_mut()
            .extend(HeaderValue::try_from(self.direction.field()).map(|it| (FIELD, it)));
        let response = self.client.send(request);
        end.finish(async move {
            let body = accepted(response.await.map_err(Error::Request)?).await?;
            feeder.feed(body, |error| Error::CutOff(error.to_string())).await
        })
        .await
    }
}

async fn accepted(response: Response<ResponseBody>) -> Result<ResponseBody, Error> {
    let (head, body) = response.into_parts();
    let explanation = match (head.headers.contains_key(FIELD), head.status) {
        (true, StatusCode::OK) => return Ok(body),
        (true, _) => {
            String::from_utf8_lossy(&body.bytes(MAX_EXPLANATION).await.unwrap_or_default())
                .trim()
                .into()
        }
        (false, status) if status.is_server_error() || status == StatusCode::PAYLOAD_TOO_LARGE => {
            "the server cannot take this copy".into()
        }
        (false, _) => "the server takes no copies there; eddy get downloads from any server".into(),
    };
    Err(Error::Refused(head.status, explanation))
}

/// Starts a server's end. The future runs it, and must be spawned or awaited beside the response.
pub(super) fn accept(
    role: Role,
    body: RequestBody,
    progress: Progress,
) -> (Response<CopyBody>, impl Future<Output = Ended> + Send) {
    let (end, outgoing, feeder) = End::start(role, Opening::Server, progress);
    let explain = |error| match error {
        RequestBodyError::TooLarge => {
            Error::Invalid("the copy exceeds the server's --max-body".into())
        }
        other => Error::CutOff(other.to_string()),
    };
    let running = end.finish(async move { feeder.feed(body, explain).await });
    (respond(StatusCode::OK, "application/vnd.eddy.copy", outgoing), running)
}

pub(super) fn refuse(status: StatusCode, explanation: &str) -> Response<CopyBody> {
    respond(status, "text/plain; charset=utf-8", Full::from(format!("{explanation}\n")))
}

pub(super) fn refuse_version() -> Response<CopyBody> {
    let explanation = format!(
        "the server speaks version {VERSION} of the protocol; install the same Eddy at both ends"
    );
    refuse(StatusCode::BAD_REQUEST, &explanation)
}

pub(super) fn respond<B>(
    status: StatusCode,
    content_type: &'static str,
    body: B,
) -> Response<CopyBody>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut response = Response::new(body.map_err(Into::into).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().extend([
        (FIELD, HeaderValue::from(VERSION)),
        (CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
