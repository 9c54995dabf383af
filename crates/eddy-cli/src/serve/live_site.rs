//! The site of a running server, which a reload replaces.

use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{Context, Poll};

use eddy_http::{HttpService, Proxy, RequestBody};
use eddy_transfer::copy::ServeCopies;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::{Request, Response};
use http_body_util::Either;
use tower_service::Service;

use super::site::Site;

/// Clones are the same site. A request stays with the one that it began on.
#[derive(Clone, Debug)]
pub(super) struct LiveSite(Arc<RwLock<Site>>);

impl LiveSite {
    pub(super) fn new(site: Site) -> Self {
        Self(Arc::new(RwLock::new(site)))
    }

    pub(super) fn current(&self) -> Site {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn replace(&self, site: Site) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = site;
    }
}

impl Service<Request<RequestBody>> for LiveSite {
    type Response =
        Response<Either<<ServeCopies as HttpService>::Body, <Proxy as HttpService>::Body>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    /// Both kinds of site are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        match &*self.0.read().unwrap_or_else(PoisonError::into_inner) {
            Site::Files(_, files) => {
                files.clone().call(request).map_ok(|it| it.map(Either::Left)).boxed()
            }
            Site::Proxy(proxy) => {
                Proxy::clone(proxy).call(request).map_ok(|it| it.map(Either::Right)).boxed()
            }
        }
    }
}
