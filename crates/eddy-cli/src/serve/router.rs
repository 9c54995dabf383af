//! Passes each request to a folder or an application of its site. A reload replaces the sites.

use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::task::{Context, Poll};

use bytes::Bytes;
use eddy_http::{HttpService, ProxyBody, RequestBody};
use eddy_transfer::copy::ServeCopies;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::Either::{self, Left, Right};
use http_body_util::Empty;
use tower_service::Service;

use super::prefix::is_ambiguous;
use super::site::Site;
use super::sites::Sites;

type Body = Either<<ServeCopies as HttpService>::Body, Either<ProxyBody, Empty<Bytes>>>;
type Answer = BoxFuture<'static, Result<Response<Body>, Infallible>>;

/// Clones have the same sites. A request stays with the one that it began on.
#[derive(Clone, Debug)]
pub(super) struct Router(Arc<RwLock<Sites>>);

impl Router {
    pub(super) fn new(sites: Sites) -> Self {
        Self(Arc::new(RwLock::new(sites)))
    }

    pub(super) fn sites(&self) -> RwLockReadGuard<'_, Sites> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn replace(&self, sites: Sites) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = sites;
    }
}

impl Service<Request<RequestBody>> for Router {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Answer;

    /// Folders and proxies are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Answer {
        let sites = self.sites();
        // RFC 9110 §15.5.20
        let Some(site) = sites.find(&request) else {
            return refuse(StatusCode::MISDIRECTED_REQUEST);
        };
        let answer = answer(site, request);
        match site.headers.clone() {
            Some(fixed) => answer.map_ok(move |response| add_headers(response, &fixed)).boxed(),
            None => answer,
        }
    }
}

fn answer(site: &Site, request: Request<RequestBody>) -> Answer {
    let path = request.uri().path();
    if is_ambiguous(path, site.upstreams.iter().map(|(prefix, _)| prefix)) {
        return refuse(StatusCode::BAD_REQUEST);
    }
    match (site.upstreams.iter().find(|(prefix, _)| prefix.matches(path)), &site.files) {
        (Some((_, proxy)), _) => {
            proxy.clone().call(request).map_ok(|it| it.map(|body| Right(Left(body)))).boxed()
        }
        (None, Some((_, files))) => files.clone().call(request).map_ok(|it| it.map(Left)).boxed(),
        (None, None) => refuse(StatusCode::NOT_FOUND),
    }
}

fn refuse(status: StatusCode) -> Answer {
    let mut response = Response::new(Right(Right(Empty::new())));
    *response.status_mut() = status;
    ready(Ok(response)).boxed()
}

/// An application's own field wins, so that a fixed one cannot make a private response cacheable. Nor
/// does an error get a lifetime in caches.
fn add_headers(mut response: Response<Body>, fixed: &HeaderMap) -> Response<Body> {
    let is_error = response.status().as_u16() >= 400;
    let headers = response.headers_mut();
    for name in fixed.keys() {
        let is_taken = headers.contains_key(name) && name != header::VARY;
        if !(is_taken || is_error && [header::CACHE_CONTROL, header::EXPIRES].contains(name)) {
            fixed
                .get_all(name)
                .iter()
                .for_each(|value| _ = headers.try_append(name, value.clone()));
        }
    }
    response
}
