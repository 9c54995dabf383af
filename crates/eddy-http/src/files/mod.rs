//! A service for the files in a folder.

mod body;
mod conditions;
mod decoding;
mod find;
mod folder_view;
mod holes;
mod listing;
mod names;
mod nowait;
mod open;
mod open_files;
mod pool;
mod precompressed;
mod representation;
mod respond;
mod root;
mod secrets;
mod source;
mod verified;
mod version;
mod watch;

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

pub use body::FileBody;
pub use folder_view::FolderView;
use open_files::OpenFiles;
use pool::Pool;
use respond::Lookup;
use root::{Audience, Root};

/// Serves the files in a folder, with content types, `index.html`, HEAD, single ranges and
/// conditional requests.
///
/// Nothing outside the folder can be reached: a symbolic link is followed only if its target could
/// be requested by its own name. These are not found either:
///
/// - dot files, except for `/.well-known`, and anything but regular files;
/// - what [only its owner](Self::owner_only_files) may read;
/// - private keys, Eddy's secret files and its logs, which are known by their first 64 KiB.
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
    open_files: Arc<OpenFiles>,
    recent: Arc<names::Recent>,
    listing: bool,
    owner_only: bool,
    fallback: Option<Arc<str>>,
    not_found_page: Option<Arc<str>>,
}

impl ServeFiles {
    /// Serves what is in `folder`.
    ///
    /// # Errors
    ///
    /// Unless it is a folder, or if the system refuses a thread for reading it.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        crate::blocking::prepare()?;
        watch::prepare();
        Ok(Self {
            root: Arc::new(Root::new(folder.as_ref())?),
            pool: Arc::default(),
            open_files: Arc::default(),
            recent: Arc::default(),
            listing: false,
            owner_only: false,
            fallback: None,
            not_found_page: None,
        })
    }

    /// Whether to serve files and folders whose names start with a dot. The default is false.
    #[must_use]
    pub fn dot_files(mut self, serve: bool) -> Self {
        Arc::make_mut(&mut self.root).dot_files = serve;
        (self.open_files, self.recent) = Default::default();
        self
    }

    /// Whether anybody gets the files that only their owner may read, and those in folders that only
    /// their owner may enter. The default is false: only a client with a verified certificate does.
    #[must_use]
    pub fn owner_only_files(self, serve: bool) -> Self {
        Self { owner_only: serve, ..self }
    }

    /// Whether a folder without `index.html` gets a page that lists it, up to 20,000 names.
    /// The default is false.
    #[must_use]
    pub fn listing(self, listing: bool) -> Self {
        Self { listing, ..self }
    }

    /// Whether a client that accepts the coding gets `NAME.br`, `NAME.zst` or `NAME.gz` for `NAME`.
    /// Each version of such a file is first decompressed and compared with `NAME`, which may have up to
    /// 64 MiB. The default is false.
    #[must_use]
    pub fn precompressed(mut self, serve: bool) -> Self {
        Arc::make_mut(&mut self.root).precompressed = serve;
        self.open_files = Arc::default();
        self
    }

    /// Answers with this file of the folder, and status 200, where a page is not found, as a
    /// single-page application needs. A path with a dot gets it only if `accept` has `text/html`.
    #[must_use]
    pub fn fallback(self, path: &str) -> Self {
        Self { fallback: Some(path.into()), ..self }
    }

    /// Sends this file of the folder with status 404, whenever that file exists.
    #[must_use]
    pub fn not_found_page(self, path: &str) -> Self {
        Self { not_found_page: Some(path.into()), ..self }
    }

    /// Never serves or lists this file, or anything in this folder, and nor does any clone.
    /// If the path passes through the served folder, that also holds for wherever its links lead
    /// later. It need not exist yet, but this fails if the folder for it does not.
    pub fn hide(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.root.hide(path.as_ref())
    }

    /// Whether a request can reach this path, which is relative to the folder. This blocks.
    pub fn serves(&self, path: impl AsRef<Path>) -> bool {
        let audience = if self.owner_only { Audience::Trusted } else { Audience::Anybody };
        self.root.view(audience).open(path.as_ref()).is_ok()
    }

    fn audience(&self, request: &http::Extensions) -> Audience {
        let has_certificate =
            request.get::<crate::Peer>().is_some_and(|it| !it.certificates().is_empty());
        if self.owner_only || has_certificate { Audience::Trusted } else { Audience::Anybody }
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
        if let Some(response) = respond::at_once(self, &request) {
            return Box::pin(std::future::ready(Ok(response)));
        }
        let response = Lookup::new(self.clone(), request).respond();
        Box::pin(async { Ok(response.await) })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use http::header;
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn the_calls_of_every_system_serve_a_file_and_notice_that_it_shrinks() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let data: Vec<u8> = (0..600_000u32).map(|index| (index % 251) as u8).collect();
        for (&opener, length) in open::ALL.iter().flat_map(|it| [(it, 70_000), (it, data.len())]) {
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
