//! From a request's path to its response, on a blocking thread where the file system is asked.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, header, request};
use percent_encoding::percent_decode_str;
use tokio::sync::Semaphore;

use super::find::{Described, Target, find};
use super::listing::Listing;
use super::precompressed::Accepted;
use super::representation::SAMPLE;
use super::root::{Audience, Withheld};
use super::source::{Held, Source};
use super::{FileBody, ServeFiles, conditions, version};
use crate::blocking::Blocking;
use crate::budget::{Account, MIN_PIECE, Resource, is_shortage};
use crate::hop;
use crate::server::{account_of, unavailable};

/// How many folders are read at a time, so that listings leave most threads to files.
static LISTING_TURNS: Semaphore = Semaphore::const_new(2);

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

    pub(super) async fn respond(mut self) -> Response<FileBody> {
        if !matches!(self.request.method, Method::GET | Method::HEAD) {
            let allow = [(header::ALLOW, HeaderValue::from_static("GET, HEAD"))];
            return empty(StatusCode::METHOD_NOT_ALLOWED, allow.into_iter().collect());
        }
        let mut response = self.try_respond().await.unwrap_or_else(|error| self.explain(&error));
        if response.status() == StatusCode::NOT_FOUND {
            response = self.substitute().await;
        }
        if self.request.method == Method::HEAD {
            *response.body_mut() = FileBody::default();
        }
        response
    }

    async fn try_respond(&self) -> io::Result<Response<FileBody>> {
        let path = percent_decode_str(self.request.uri.path()).decode_utf8();
        let path: Arc<str> = path.or(Err(ErrorKind::NotFound))?.into();
        match self.open(path.clone(), Some(&self.request.uri)).await? {
            (Target::File(file), held) => Ok(self.send_file(*file, held)),
            (Target::Redirect, _) => Ok(redirect(&self.request.uri)),
            (Target::Folder(folder), held) if self.files.listing => {
                drop(held.descriptor);
                self.list(folder, path).await
            }
            (Target::Folder(_), _) => Err(ErrorKind::NotFound.into()),
        }
    }

    /// The answer for a path that is not found. A missing script or picture must not get the
    /// fallback, so a path with a dot gets that only if the request asks for HTML.
    async fn substitute(&mut self) -> Response<FileBody> {
        let (fallback, has_dot) =
            (self.files.fallback.clone(), self.request.uri.path().contains('.'));
        let wants_html = hop::members(&self.request.headers, header::ACCEPT)
            .any(|member| member.starts_with(b"text/html"));
        let mut response =
            match self.page(fallback.clone().filter(|_| wants_html || !has_dot)).await {
                Some(response) => response,
                None => self.not_found().await,
            };
        if fallback.is_some() && has_dot {
            response.headers_mut().append(header::VARY, HeaderValue::from_static("accept"));
        }
        response
    }

    /// Preconditions and ranges do not apply to an error (RFC 9110 §13.2.1).
    async fn not_found(&mut self) -> Response<FileBody> {
        let fields = std::mem::take(&mut self.request.headers);
        let codings = fields.get_all(header::ACCEPT_ENCODING).into_iter();
        self.request.headers.extend(codings.map(|it| (header::ACCEPT_ENCODING, it.clone())));
        let mut response = self.page(self.files.not_found_page.clone()).await.unwrap_or_default();
        if response.status() == StatusCode::OK {
            *response.status_mut() = StatusCode::NOT_FOUND;
        }
        for name in [header::ETAG, header::LAST_MODIFIED, header::ACCEPT_RANGES] {
            response.headers_mut().remove(name);
        }
        response
    }

    /// The response with another file than the request names, if that exists.
    async fn page(&self, path: Option<Arc<str>>) -> Option<Response<FileBody>> {
        match self.open(path?, None).await {
            Ok((Target::File(file), held)) => Some(self.send_file(*file, held)),
            Err(error) if is_shortage(&error) => Some(self.explain(&error)),
            _ => None,
        }
    }

    /// A small file may stay open for further requests for `uri`.
    async fn open(&self, path: Arc<str>, uri: Option<&Uri>) -> io::Result<(Target, Held)> {
        let _first_pieces = self.account.reserve(Resource::Buffers, 2 * MIN_PIECE);
        let descriptor =
            self.account.reserve_file().await.ok_or_else(|| short_of("descriptors"))?;
        let mut target = self.find(path.clone(), uri.cloned()).await?;
        if matches!(&target, Target::File(file) if file.representation.tag.is_none()) {
            drop(target);
            tokio::time::sleep(version::TICK).await;
            target = self.find(path, uri.cloned()).await?;
        }
        Ok((target, Held { descriptor, _first_pieces }))
    }

    fn find(&self, path: Arc<str>, uri: Option<Uri>) -> Blocking<Target> {
        let (files, audience, account) = (self.files.clone(), self.audience, self.account.clone());
        let (accepted, runtime) =
            (Accepted::by(&self.request.headers), tokio::runtime::Handle::try_current());
        Blocking::spawn(move || {
            let mut target = find(&files.root.view(audience), &path, &accepted)?;
            let Target::File(file) = &mut target else { return Ok(target) };
            // The result may wait for a busy worker, so it keeps only what is going to be sent.
            if file.representation.length > SAMPLE.min(account.budget.piece_size() as u64) {
                file.found.stream();
            } else if let (Some(uri), Ok(runtime)) = (uri, &runtime) {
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
