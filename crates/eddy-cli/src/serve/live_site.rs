//! The site of a running server, which a reload replaces.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::task::{Context, Poll};

use eddy_http::{FileBody, HttpService, Proxy, RequestBody};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::{Request, Response};
use http_body_util::Either;
use tower_service::Service;

use super::site::Site;

/// Clones are the same site. A request stays with the one that it began on.
#[derive(Clone, Debug)]
pub(super) struct LiveSite(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    site: RwLock<Site>,
    /// All that was ever hidden, for the next site to hide too.
    secrets: Mutex<BTreeSet<PathBuf>>,
}

impl LiveSite {
    pub(super) fn new(site: Site) -> Self {
        Self(Arc::new(Shared { site: RwLock::new(site), secrets: Mutex::default() }))
    }

    pub(super) fn current(&self) -> Site {
        self.0.site.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Keeps these paths from being served, by this site and all later ones. This blocks.
    pub(super) fn hide_secrets<'a>(&self, paths: impl Iterator<Item = &'a Path>) {
        let (paths, mut secrets) = (Vec::from_iter(paths), self.secrets());
        self.current().hide_secrets(paths.iter().copied());
        for path in paths {
            // A renewal leaves the old key where the link led before.
            secrets.extend(path.canonicalize().into_iter().chain([path.to_owned()]));
        }
    }

    /// This blocks.
    pub(super) fn replace(&self, site: Site) {
        let secrets = self.secrets();
        site.hide_secrets(secrets.iter().map(PathBuf::as_path));
        *self.0.site.write().unwrap_or_else(PoisonError::into_inner) = site;
    }

    fn secrets(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.0.secrets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Service<Request<RequestBody>> for LiveSite {
    type Response = Response<Either<FileBody, <Proxy as HttpService>::Body>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    /// Both kinds of site are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        match &*self.0.site.read().unwrap_or_else(PoisonError::into_inner) {
            Site::Files(_, files) => {
                files.clone().call(request).map_ok(|it| it.map(Either::Left)).boxed()
            }
            Site::Proxy(proxy) => {
                Proxy::clone(proxy).call(request).map_ok(|it| it.map(Either::Right)).boxed()
            }
        }
    }
}
