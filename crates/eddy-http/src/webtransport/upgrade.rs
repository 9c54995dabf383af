//! A server's decision on a request for a session.

use eddy_h3::ConnectProtocol;
use eddy_h3::webtransport::{Draft, choose_protocol, offered_protocols};
use http::header::ORIGIN;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri, request};
use url::Url;

use super::session::{Handshake, Session};
use crate::server::OnUpgrade;

/// A request for a session, on a server with [`Server::webtransport`](crate::Server::webtransport).
/// With the feature `axum` it is an extractor.
///
/// Nothing exists yet: answer with [`on_upgrade`](Self::on_upgrade) to accept, or with an error
/// status to refuse.
#[derive(Debug)]
#[must_use]
pub struct Upgrade {
    on_upgrade: OnUpgrade,
    draft: Draft,
    headers: HeaderMap,
    is_allowed: bool,
    protocol: Option<String>,
}

/// Whether two URLs have the same scheme, host and port (RFC 6454 §5). `null` equals nothing.
fn is_same_origin(a: &str, b: &str) -> bool {
    Url::parse(a).ok().zip(Url::parse(b).ok()).is_some_and(|(a, b)| a.origin() == b.origin())
}

impl Upgrade {
    /// `None` unless the request asks for a session.
    pub fn from_parts(head: &request::Parts) -> Option<Self> {
        let draft = Draft::of(ConnectProtocol::of(head)?)?;
        let on_upgrade = head.extensions.get::<OnUpgrade>()?.clone();
        let own = format!("https://{}", Uri::authority(&head.uri)?);
        let is_allowed = !head.headers.contains_key(ORIGIN);
        let upgrade =
            Self { on_upgrade, draft, headers: head.headers.clone(), is_allowed, protocol: None };
        Some(upgrade.allow_origin(&own))
    }

    /// The origin of the page that asks, such as `https://example.org`. Every browser sends one.
    /// Other clients send any, or none.
    pub fn origin(&self) -> Option<&str> {
        let mut values = self.headers.get_all(ORIGIN).iter();
        values.next().filter(|_| values.next().is_none())?.to_str().ok()
    }

    /// Also accepts pages from `origin`. By default only those from the request's own host and port
    /// are accepted, and clients that name no origin.
    pub fn allow_origin(mut self, origin: &str) -> Self {
        self.is_allowed |= self.origin().is_some_and(|own| is_same_origin(own, origin));
        self
    }

    /// Accepts pages from every origin. Any site can then have its visitors' browsers reach this
    /// route, also inside a private network.
    pub fn allow_any_origin(self) -> Self {
        Self { is_allowed: true, ..self }
    }

    /// The application protocols that the client offers, the most wanted first.
    pub fn offered_protocols(&self) -> Vec<String> {
        offered_protocols(&self.headers)
    }

    /// Agrees on the first of the offered protocols that is among the `supported` ones, if any is.
    pub fn protocols(self, supported: &[&str]) -> Self {
        let protocol = self.offered_protocols().into_iter().find(|it| supported.contains(&&**it));
        Self { protocol, ..self }
    }

    /// The response that accepts the session. Once the service has returned it, `handler` runs in a
    /// task of its own, and its output is dropped. If it panics, the client sees the session fail.
    ///
    /// If the origin is not allowed, the response has status 403 and the handler never runs.
    #[must_use = "the service must return the response"]
    pub fn on_upgrade<F>(
        self,
        handler: impl FnOnce(Session) -> F + Send + 'static,
    ) -> Response<String>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut response = Response::new(String::new());
        if !self.is_allowed {
            tracing::warn!(origin = ?self.origin(), "refusing WebTransport from another origin");
            *response.status_mut() = StatusCode::FORBIDDEN;
            return response;
        }
        let Self { on_upgrade, draft, headers: peer_headers, protocol, .. } = self;
        let headers = response.headers_mut();
        if draft == Draft::Draft02 {
            headers.insert("sec-webtransport-http3-draft", HeaderValue::from_static("draft02"));
        }
        let protocol = protocol.filter(|protocol| choose_protocol(headers, protocol).is_ok());
        let handshake =
            Handshake { draft, protocol, peer_headers, connection: None, owns_connection: false };
        on_upgrade.spawn(|tunnel| handler(Session::new(tunnel, handshake)));
        response
    }
}

#[cfg(feature = "axum")]
impl<S: Sync> axum::extract::FromRequestParts<S> for Upgrade {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(head: &mut request::Parts, _: &S) -> Result<Self, Self::Rejection> {
        Self::from_parts(head)
            .ok_or((StatusCode::BAD_REQUEST, "This URL takes only WebTransport.\n"))
    }
}
