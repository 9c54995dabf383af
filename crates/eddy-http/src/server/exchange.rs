//! From a request to its response, in any version of HTTP.

use std::future::poll_fn;

use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header, request};
use http_body::Body;
use tower_service::Service;

use super::access_log::Entry;
use super::cached_headers;
use super::interim::Interim;
use super::meter::RequestMetrics;
use super::peer::{EarlyData, Peer};
use super::request_body::{RequestBody, Source};
use super::response_body::ResponseBody;
use super::settings::Settings;
use super::upgrade::OnUpgrade;
use crate::budget::InFlight;
use crate::send::announce_length;
use crate::{BoxError, ConnectProtocol, http1};

/// About what a request takes in memory beside its head: its task, timers and extensions.
pub(super) const REQUEST_STATE: usize = 6 << 10;
/// The same for a field beside its bytes.
const FIELD_STATE: usize = 128;
/// The largest body with which a request may wait for memory.
const SMALL_BODY: u64 = 64 << 10;

/// A tower service that a [`Server`](crate::Server) can run: one from requests to responses that
/// can be cloned and sent between threads. Every such service implements this trait.
pub trait HttpService:
    Service<
        Request<RequestBody>,
        Response = Response<Self::Body>,
        Error: Into<BoxError>,
        Future: Send,
    > + Clone
    + Send
    + 'static
{
    /// The body of its responses.
    type Body: Body<Data: Send, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> HttpService for S
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

/// A request, as a connection hands it over.
pub(super) struct Exchange {
    pub(super) head: request::Parts,
    pub(super) source: Source,
    pub(super) peer: Peer,
    pub(super) interim: Interim,
}

impl Exchange {
    /// The response of the service, or the server's own if the request breaks a rule or a limit.
    pub(super) async fn answer<S: HttpService>(
        self,
        mut service: S,
        settings: &Settings,
    ) -> Result<Response<ResponseBody<S::Body>>, BoxError> {
        let Self { mut head, source, peer, interim } = self;
        let mut notes = RequestInfo::new(&head, &peer, settings);
        let go_ahead = expects_continue(&head).then(|| interim.clone());
        let (body, failure) = RequestBody::new(source, &settings.limits, go_ahead);
        if let Some(status) =
            reject_status(&head, notes.port.is_some(), settings).or(failure.status())
        {
            return Ok(notes.finish(refusal(status), settings));
        }
        // A large body would fill its flow-control window meanwhile.
        let is_small = body.size_hint().upper().is_some_and(|length| length <= SMALL_BODY);
        let can_wait = is_small || head.method.is_safe() || head.version < Version::HTTP_2;
        if !peer.account().admit(can_wait).await {
            tracing::warn!("short of memory: answering with 503");
            return Ok(notes.finish(unavailable(None), settings));
        }
        let upgrade =
            ConnectProtocol::of(&head).and_then(|_| head.extensions.get::<OnUpgrade>().cloned());
        #[cfg(feature = "axum")]
        head.extensions.insert(axum::extract::ConnectInfo(peer.address()));
        head.extensions.insert(peer);
        head.extensions.insert(interim);
        let ready = poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await;
        let answer: Result<_, BoxError> = match ready {
            Ok(()) => {
                let answer = service.call(Request::from_parts(head, body)).await;
                answer.map(|response| response.map(Some)).map_err(Into::into)
            }
            Err(error) => Err(error),
        };
        let answer = failure.status().map_or(answer, |status| Ok(refusal(status)));
        let mut response = answer.inspect_err(|_| notes.metrics_guard.on_failure())?;
        if response.status().is_success() && upgrade.is_some_and(|it| !it.is_accepted()) {
            // A route that takes any method knows nothing of tunnels.
            response = refusal(StatusCode::METHOD_NOT_ALLOWED);
        }
        Ok(notes.finish(response, settings))
    }
}

/// What is kept of a request while the service has it.
struct RequestInfo {
    method: Method,
    version: Version,
    /// `None` unless the request names exactly one host.
    port: Option<u16>,
    /// Only if it is going to be traced.
    path: Option<String>,
    entry: Option<Entry>,
    metrics_guard: RequestMetrics,
    in_flight: InFlight,
}

impl RequestInfo {
    fn new(head: &request::Parts, peer: &Peer, settings: &Settings) -> Self {
        Self {
            entry: settings.access_log.as_ref().map(|log| log.begin(head, peer)),
            metrics_guard: peer.meter().begin(peer.arm(), head.version),
            in_flight: peer.account().begin_request(memory_of(head)),
            method: head.method.clone(),
            version: head.version,
            port: authority(head).map(|authority| authority.port_u16().unwrap_or(443)),
            path: tracing::enabled!(tracing::Level::DEBUG).then(|| head.uri.path().to_owned()),
        }
    }

    /// Adds the server's fields, and leaves the logging and counting to the response's body.
    fn finish<B: Body<Error: Into<BoxError>>>(
        self,
        response: Response<Option<B>>,
        settings: &Settings,
    ) -> Response<ResponseBody<B>> {
        let Self { method, version, port, path, mut entry, mut metrics_guard, in_flight } = self;
        let mut response = complete(response, &method, version);
        if let Some(port) = settings.quic_port.or(port).filter(|_| settings.alt_svc) {
            response
                .headers_mut()
                .entry(header::ALT_SVC)
                .or_insert_with(|| cached_headers::alt_svc(port));
        }
        if let Some(path) = path {
            tracing::debug!(%method, ?path, status = response.status().as_u16(), "answering");
        }
        if let Some(entry) = &mut entry {
            entry.record.status = Some(response.status());
        }
        metrics_guard.on_response(&response, &method);
        if response.body().is_end_stream() {
            metrics_guard.on_end();
        }
        response.map(|body| ResponseBody {
            entry,
            metrics_guard: Some(metrics_guard),
            in_flight: Some(in_flight),
            ..body
        })
    }
}

fn memory_of(head: &request::Parts) -> usize {
    let fields = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    REQUEST_STATE + target + fields.sum::<usize>() + FIELD_STATE * head.headers.len()
}

fn reject_status(head: &request::Parts, has_host: bool, settings: &Settings) -> Option<StatusCode> {
    let is_early = head.extensions.get::<EarlyData>().is_some();
    if is_early && !(settings.early_data && head.method.is_safe()) {
        // RFC 8470 §5.2
        return Some(StatusCode::TOO_EARLY);
    }
    if settings.needs_quic && head.version != Version::HTTP_3 {
        tracing::warn!("refusing a request on TCP, where no plugin can protect the response");
        return Some(StatusCode::HTTP_VERSION_NOT_SUPPORTED);
    }
    if http1::unknown_transfer_coding(&head.headers).is_some() {
        // RFC 9112 §6.1: the service would take coded bytes for the content.
        return Some(StatusCode::NOT_IMPLEMENTED);
    }
    let is_served = |it| settings.config.extended_connect || settings.runs_tunnels_of(it);
    if !ConnectProtocol::of(head).is_none_or(is_served) {
        // RFC 9220 §3
        return Some(StatusCode::NOT_IMPLEMENTED);
    }
    // RFC 9112 §3.2, RFC 9113 §8.3.1
    (!has_host && head.version != Version::HTTP_10).then_some(StatusCode::BAD_REQUEST)
}

/// A response without content.
pub(super) fn refusal<B>(status: StatusCode) -> Response<Option<B>> {
    let mut response = Response::new(None);
    *response.status_mut() = status;
    response
}

/// The answer of a server that is short of something (RFC 9110 §15.6.4).
pub(crate) fn unavailable<B>(body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    response
}

/// Adds `date` and `content-length`, and drops forbidden content (RFC 9110 §6.6.1, §8.6, §6.4.1).
pub(crate) fn complete<B: Body<Error: Into<BoxError>>>(
    response: Response<Option<B>>,
    method: &Method,
    version: Version,
) -> Response<ResponseBody<B>> {
    let (mut head, inner) = response.into_parts();
    let mut body = ResponseBody { inner, entry: None, metrics_guard: None, in_flight: None };
    if head.status == StatusCode::NO_CONTENT {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    // On HTTP/1.1 hyper does all this.
    if version >= Version::HTTP_2 {
        if method == Method::HEAD || matches!(head.status.as_u16(), 204 | 304) {
            body.inner = None;
        } else if method != Method::CONNECT {
            announce_length(&mut head.headers, &body);
        }
        head.headers.entry(header::DATE).or_insert_with(cached_headers::date);
    }
    Response::from_parts(head, body)
}

/// The host and port that a request is for, if it names exactly one.
pub(super) fn authority(head: &request::Parts) -> Option<Authority> {
    let mut hosts = head.headers.get_all(header::HOST).iter();
    let authority = match (head.uri.authority(), hosts.next(), hosts.next()) {
        (Some(authority), _, None) => authority.clone(),
        (None, Some(host), None) => host.as_bytes().try_into().ok()?,
        _ => return None,
    };
    (!authority.as_str().contains('@')).then_some(authority)
}

pub(super) fn expects_continue(head: &request::Parts) -> bool {
    let expectation = head.headers.get(header::EXPECT);
    expectation.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
}
