//! A service for the files in a folder.
//!
//! tower-http decides the status and the headers. Opening and reading are done here: the first to
//! keep requests inside the folder, the second to avoid a copy and a thread hand-off per chunk.

mod blocking;
mod body;
mod cache;
mod familiar;
mod listing;
mod lookup;
mod open;
mod pool;
mod root;

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, request, response,
};
use tower_http::services::ServeDir;
use tower_service::Service;

use blocking::Blocking;
pub use body::FileBody;
use familiar::Familiar;
use lookup::Lookup;
use pool::Pool;
use root::{Entry, Root};

use crate::send::announced_length;

/// Serves the files in a folder, with content types, `index.html`, HEAD, single ranges and
/// conditional requests.
///
/// Nothing outside the folder can be reached: a symbolic link is followed only if its target could
/// be requested by its own name. Dot files and anything but regular files are not found.
///
/// Give it to [`Server::serve`](crate::Server::serve), or to a router for a part of a site:
///
/// ```
/// use eddy_http::ServeFiles;
/// # use {http::Request, tower::ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), eddy_http::BoxError> {
/// # let folder = tempfile::tempdir()?;
/// std::fs::write(folder.path().join("site.css"), "p { margin: 0 }")?;
/// let app = axum::Router::new().nest_service("/static", ServeFiles::new(&folder)?);
///
/// let response = app.oneshot(Request::get("/static/site.css").body(String::new())?).await?;
/// assert_eq!(response.headers()["content-type"], "text/css");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ServeFiles {
    root: Arc<Root>,
    pool: Arc<Pool>,
    familiar: Arc<Familiar>,
    listing: bool,
}

impl ServeFiles {
    /// Serves what is in `folder`.
    ///
    /// # Errors
    ///
    /// Unless it is a folder.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self {
            root: Arc::new(Root::new(folder.as_ref())?),
            pool: Arc::default(),
            familiar: Arc::default(),
            listing: false,
        })
    }

    /// Whether to serve files and folders whose names start with a dot. The default is false.
    #[must_use]
    pub fn dot_files(mut self, serve: bool) -> Self {
        Arc::make_mut(&mut self.root).dot_files = serve;
        self.familiar = Arc::default();
        self
    }

    /// Whether a folder without `index.html` gets a page that lists it, up to 20,000 names.
    /// The default is false.
    #[must_use]
    pub fn listing(self, listing: bool) -> Self {
        Self { listing, ..self }
    }

    /// Never serves or lists this file, or anything in this folder, and nor does any clone.
    /// If the path passes through the served folder, that also holds for wherever its links lead
    /// later. It need not exist yet, but this fails if the folder for it does not.
    pub fn hide(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.root.hide(path.as_ref())
    }

    /// Whether a request can reach this path, which is relative to the folder. This blocks.
    pub fn serves(&self, path: impl AsRef<Path>) -> bool {
        self.root.open(path.as_ref()).is_ok()
    }

    async fn respond(self, request: request::Parts) -> Response<FileBody> {
        let (path, is_get) = (request.uri.path(), request.method == Method::GET);
        let folder =
            (self.listing && path.ends_with('/')).then(|| (self.root.clone(), path.to_owned()));
        let mut response = self.file(request).await;
        if let Some((root, path)) = folder.filter(|_| response.status() == StatusCode::NOT_FOUND)
            && let Ok(page) = Blocking::spawn(move || listing::page(&root, &path)).await
        {
            (*response.status_mut(), *response.headers_mut()) =
                (StatusCode::OK, listing::headers(&page));
            *response.body_mut() = if is_get { FileBody::text(page) } else { FileBody::default() };
        }
        response
    }

    async fn file(self, mut request: request::Parts) -> Response<FileBody> {
        let lookup = Lookup::new(self.root);
        let is_get = request.method == Method::GET;
        let plain = familiar::is_plain(&request).then(|| request.uri.clone());
        if is_get {
            request.method = Method::HEAD;
        }
        let range = request.headers.remove(header::RANGE).filter(|_| is_get);
        let mut head = describe(&lookup, request.clone()).await;
        if let Some(range) = range.filter(|range| range_applies(range, &request.headers, &head)) {
            let is_suffix = range.as_bytes().starts_with(b"bytes=-");
            request.headers.insert(header::RANGE, range);
            let partial = describe(&lookup, request).await;
            // RFC 9110 §14.1.2: a suffix that is longer than the file means all of it.
            if !(is_suffix && partial.status == StatusCode::RANGE_NOT_SATISFIABLE) {
                head = partial;
            }
        }
        let body = match (lookup.into_entry(), extent(&head.headers)) {
            _ if !head.status.is_success() => FileBody::default(),
            (Some(Entry { file: Some(file), metadata, direct }), Some((start, length))) => {
                if let (Some(uri), Some(target), Some(reader)) = (plain, direct, file.cache) {
                    self.familiar.remember(uri.path(), target, reader, &metadata, &head.headers);
                }
                let length = if is_get { length } else { 0 };
                FileBody::new(file, metadata, start..start + length, self.pool)
            }
            // `index.html` is a folder.
            _ => {
                (head.status, head.headers) = (StatusCode::NOT_FOUND, HeaderMap::new());
                FileBody::default()
            }
        };
        Response::from_parts(head, body)
    }
}

impl<B> Service<Request<B>> for ServeFiles {
    type Response = Response<FileBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (request, _) = request.into_parts();
        if familiar::is_plain(&request)
            && let Some(response) = self.familiar.answer(request.uri.path(), &self.root)
        {
            return Box::pin(std::future::ready(Ok(response)));
        }
        let response = self.clone().respond(request);
        Box::pin(async { Ok(response.await) })
    }
}

async fn describe(lookup: &Lookup, request: request::Parts) -> response::Parts {
    let mut service = ServeDir::with_backend("", lookup.clone()).ignore_multi_range_requests(true);
    let Ok(response) = service.call(Request::from_parts(request, ())).await;
    let mut head = response.into_parts().0;
    if let Some(location) = head.headers.get_mut(header::LOCATION) {
        // RFC 3986 §4.2: what follows two slashes would be taken for a host.
        let slashes = location.as_bytes().iter().take_while(|&&byte| byte == b'/').count();
        if let Ok(path) = HeaderValue::from_bytes(&location.as_bytes()[slashes.saturating_sub(1)..])
        {
            *location = path;
        }
    }
    head
}

/// RFC 9110 §14.2, and §13.1.5 for `if-range`, which tower-http ignores.
fn range_applies(range: &HeaderValue, request: &HeaderMap, whole: &response::Parts) -> bool {
    let is_current = |validator| {
        [header::ETAG, header::LAST_MODIFIED]
            .iter()
            .any(|name| whole.headers.get(name) == Some(validator))
    };
    whole.status == StatusCode::OK
        && range.as_bytes().starts_with(b"bytes=")
        && extent(&whole.headers).is_some_and(|(_, length)| length > 0)
        && request.get(header::IF_RANGE).is_none_or(is_current)
}

/// The start and length of the content that these headers announce.
fn extent(headers: &HeaderMap) -> Option<(u64, u64)> {
    let start = match headers.get(header::CONTENT_RANGE) {
        Some(range) => {
            range.to_str().ok()?.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()?
        }
        None => 0,
    };
    Some((start, announced_length(headers)?))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn the_calls_of_every_system_serve_a_file_and_notice_that_it_shrinks() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let data: Vec<u8> = (0..600_000u32).map(|index| (index % 251) as u8).collect();
        for (&opener, length) in open::ALL.iter().flat_map(|it| [(it, 100), (it, data.len())]) {
            let mut files = ServeFiles::new(folder.path()).unwrap();
            Arc::make_mut(&mut files.root).opener = opener;
            let mut get = async |range: Option<&str>| {
                let mut request = Request::get("/file").body(()).unwrap();
                request.headers_mut().extend(range.map(|it| (header::RANGE, it.parse().unwrap())));
                files.call(request).await.unwrap()
            };
            fs::write(&path, &data[..length]).unwrap();
            for (range, start) in [(None, 0), (None, 0), (Some("bytes=7-"), 7)] {
                assert!(
                    get(range).await.collect().await.unwrap().to_bytes() == data[start..length]
                );
            }
            let response = get(Some("bytes=7-")).await;
            fs::write(&path, &data[..length - 1]).unwrap();
            response.collect().await.unwrap_err();
        }
    }
}
