//! From a request's path to its response, on a blocking thread where the file system is asked.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, header, request};
use percent_encoding::percent_decode_str;
use tokio::sync::Semaphore;

use super::listing::Listing;
use super::representation::{Representation, SAMPLE};
use super::root::{Audience, Entry, Found, View, Withheld};
use super::source::{Held, Source};
use super::{FileBody, ServeFiles, conditions, version};
use crate::blocking::Blocking;
use crate::budget::{Account, MIN_PIECE, Resource, is_shortage};
use crate::server::{account_of, unavailable};

/// How many folders are read at a time, so that listings leave most threads to files.
static LISTING_TURNS: Semaphore = Semaphore::const_new(2);

/// What a path leads to.
enum Target {
    File(Box<Described>),
    /// A folder that was named without the slash at the end.
    Redirect,
    /// A folder without `index.html`.
    Folder(PathBuf),
}

struct Described {
    found: Found,
    representation: Representation,
}

/// The response, if the request is for a small file that is still open.
pub(super) fn at_once(files: &ServeFiles, request: &request::Parts) -> Option<Response<FileBody>> {
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return None;
    }
    let account = || account_of(&request.extensions);
    let has_room = |length| length <= MIN_PIECE || length <= account().budget.piece_size();
    let (file, content) = files.open_files.read(request.uri.path(), &files.root, has_room)?;
    let response = conditions::respond(request, &file.representation);
    Some(response.map(|range| FileBody::in_memory(content, range, account)))
}

/// One request for a file or a folder.
pub(super) struct Lookup {
    files: ServeFiles,
    request: request::Parts,
    account: Arc<Account>,
    audience: Audience,
}

impl Lookup {
    pub(super) fn new(files: ServeFiles, request: request::Parts) -> Self {
        let audience = files.audience(&request.extensions);
        Self { account: account_of(&request.extensions), files, request, audience }
    }

    pub(super) async fn respond(self) -> Response<FileBody> {
        if !matches!(self.request.method, Method::GET | Method::HEAD) {
            let allow = [(header::ALLOW, HeaderValue::from_static("GET, HEAD"))];
            return empty(StatusCode::METHOD_NOT_ALLOWED, allow.into_iter().collect());
        }
        let mut response = self.try_respond().await.unwrap_or_else(|error| self.explain(&error));
        if self.request.method == Method::HEAD {
            *response.body_mut() = FileBody::default();
        }
        response
    }

    async fn try_respond(&self) -> io::Result<Response<FileBody>> {
        let path = percent_decode_str(self.request.uri.path()).decode_utf8();
        let path: Arc<str> = path.or(Err(ErrorKind::NotFound))?.into();
        let _first_pieces = self.account.reserve(Resource::Buffers, 2 * MIN_PIECE);
        let descriptor =
            self.account.reserve_file().await.ok_or_else(|| short_of("descriptors"))?;
        let mut target = self.find(path.clone()).await?;
        if matches!(&target, Target::File(file) if file.representation.tag.is_none()) {
            drop(target);
            tokio::time::sleep(version::TICK).await;
            target = self.find(path.clone()).await?;
        }
        match target {
            Target::File(file) => Ok(self.send_file(*file, Held { descriptor, _first_pieces })),
            Target::Redirect => Ok(redirect(&self.request.uri)),
            Target::Folder(folder) if self.files.listing => {
                drop(descriptor);
                self.list(folder, path).await
            }
            Target::Folder(_) => Err(ErrorKind::NotFound.into()),
        }
    }

    fn find(&self, path: Arc<str>) -> Blocking<Target> {
        let (files, audience, account) = (self.files.clone(), self.audience, self.account.clone());
        let (uri, runtime) = (self.request.uri.clone(), tokio::runtime::Handle::try_current());
        Blocking::spawn(move || {
            let mut target = find(&files.root.view(audience), &path)?;
            let Target::File(file) = &mut target else { return Ok(target) };
            // The result may wait for a busy worker, so it keeps only what is going to be sent.
            if file.representation.length > SAMPLE.min(account.budget.piece_size() as u64) {
                file.found.stream();
            } else if let Ok(runtime) = &runtime {
                let file = (&file.found, &file.representation);
                files.open_files.keep(uri.path(), file, &files.root, (&account.budget, runtime));
            }
            Ok(target)
        })
    }

    fn send_file(&self, file: Described, held: Held) -> Response<FileBody> {
        let Described { found, representation } = file;
        conditions::respond(&self.request, &representation).map(|range| {
            if found.sample.is_whole {
                FileBody::in_memory(found.sample.bytes, range, || self.account.clone())
            } else if range.is_empty() {
                FileBody::default()
            } else {
                FileBody::file(Source::new(found, range, self.files.pool.clone(), held))
            }
        })
    }

    /// A connection's listings are made one by one, so that each is counted before the next.
    async fn list(&self, folder: PathBuf, title: Arc<str>) -> io::Result<Response<FileBody>> {
        let _own_turn = self.account.turn.lock().await;
        if !self.account.admit(true).await {
            return Err(short_of("memory"));
        }
        let (turn, descriptor) =
            (LISTING_TURNS.acquire().await, self.account.reserve(Resource::Files, 1));
        let (files, audience) = (self.files.clone(), self.audience);
        let names = Blocking::spawn(move || {
            // The job runs to its end even if the request is cancelled.
            let (_turn, account) = (turn, descriptor.account());
            if account.budget.is_overrun(0) {
                return Err(short_of("memory"));
            }
            files.recent.names(&files.root.view(audience), folder, account)
        });
        let listing = Listing::new(names.await?, &title, &self.account);
        Ok(empty(StatusCode::OK, listing.headers()).map(|_| FileBody::listing(listing)))
    }

    /// What may not be served is not found, so that the answer does not reveal it.
    fn explain(&self, error: &io::Error) -> Response<FileBody> {
        use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
        let path = self.request.uri.path();
        let status = match error.kind() {
            _ if is_shortage(error) => {
                tracing::warn!("answering {path:?} with 503: {error}");
                return unavailable(FileBody::default());
            }
            PermissionDenied if error.get_ref().is_some_and(|it| it.is::<Withheld>()) => {
                tracing::warn!("not serving {path:?}: {error}");
                StatusCode::NOT_FOUND
            }
            PermissionDenied => {
                tracing::warn!("not serving {path:?}: the server may not read it");
                StatusCode::NOT_FOUND
            }
            NotFound | NotADirectory | InvalidFilename | InvalidInput => StatusCode::NOT_FOUND,
            _ if is_link_loop(error) => StatusCode::NOT_FOUND,
            _ => {
                tracing::warn!("cannot read {path:?}: {error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        empty(status, HeaderMap::new())
    }
}

/// This blocks.
fn find(view: &View<'_>, path: &str) -> io::Result<Target> {
    let (relative, opened_at) = (Path::new(path.trim_start_matches('/')), SystemTime::now());
    let describe = |name: &Path, found: Found| {
        let representation = Representation::new(name, &found.sample, opened_at);
        Target::File(Box::new(Described { found, representation }))
    };
    match (view.open(relative)?, path.ends_with('/')) {
        (Entry::File(found), false) => Ok(describe(relative, found)),
        (Entry::File(_), true) => Err(ErrorKind::NotFound.into()),
        (Entry::Folder(_), false) => Ok(Target::Redirect),
        (Entry::Folder(folder), true) => {
            let index = relative.join("index.html");
            match view.open(&index) {
                Ok(Entry::File(found)) => Ok(describe(&index, found)),
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => Ok(Target::Folder(folder)),
            }
        }
    }
}

fn redirect(uri: &Uri) -> Response<FileBody> {
    // RFC 3986 §4.2: what follows two slashes would be taken for a host, and browsers take a
    // backslash for a slash.
    let path = uri.path().trim_start_matches('/').replace('\\', "%5C");
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let slash = if path.is_empty() { "" } else { "/" };
    let origin =
        uri.scheme().zip(uri.authority()).map(|(scheme, host)| format!("{scheme}://{host}"));
    let location =
        HeaderValue::try_from(format!("{}/{path}{slash}{query}", origin.unwrap_or_default()));
    let headers = location.into_iter().map(|value| (header::LOCATION, value)).collect();
    empty(StatusCode::TEMPORARY_REDIRECT, headers)
}

fn empty(status: StatusCode, headers: HeaderMap) -> Response<FileBody> {
    let mut response = Response::default();
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

fn short_of(what: &str) -> io::Error {
    io::Error::new(ErrorKind::WouldBlock, format!("the server is short of {what}"))
}

#[cfg(unix)]
fn is_link_loop(error: &io::Error) -> bool {
    rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::LOOP)
}

#[cfg(not(unix))]
fn is_link_loop(_: &io::Error) -> bool {
    false
}
