//! Offers files to whoever has a link.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};

use eddy_http::tls::Identity;
use eddy_http::{Peer, RequestBody};
use http::header::{CONTENT_DISPOSITION, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio::sync::{mpsc, oneshot};
use tower_service::Service;

use super::admission::{Admission, Permit};
use super::end::{Ended, Role};
use super::error::Error;
use super::http::{CopyBody, Direction, FIELD, accept, refuse, refuse_version, respond};
use super::manifest::{FileVersion, Kind};
use super::options::Options;
use super::path::TreePath;
use super::progress::Progress;
use super::sender::{Source, Walk, check_names, root_name};
use super::service::busy;
use super::thread_body::ThreadBody;
use super::token::Token;

const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// How many receivers may wait to be [taken](Receivers::next). Further ones still get their files.
const MAX_UNTAKEN: usize = 64;

/// A service with some files and folders, and a certificate and a token that are made for it alone.
///
/// A [`Copier`](super::Copier) gets everything from its [link](Self::link). For any other client, a
/// GET of the link lists the files, and one of `LINK/NAME` gives a file.
#[derive(Clone, Debug)]
pub struct Offer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    source: Source,
    identity: Identity,
    token: Token,
    progress: Progress,
    receivers: mpsc::Sender<Receiver>,
    admission: Admission,
}

/// The copies that clients make of an [`Offer`].
#[derive(Debug)]
pub struct Receivers(mpsc::Receiver<Receiver>);

/// One attempt of a client to copy an [`Offer`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Receiver {
    /// The client's address.
    pub address: Option<SocketAddr>,
    /// How far it has come.
    pub progress: Progress,
    ended: oneshot::Receiver<Ended>,
}

impl Receivers {
    /// Waits for a client to begin. `None` once the offer is gone.
    pub async fn next(&mut self) -> Option<Receiver> {
        self.0.recv().await
    }
}

impl Receiver {
    /// Waits for the end. Returns whether the client has confirmed that all that could be read is
    /// on its disk, which it has not after a dry run, an exclude or a failure of its own.
    pub async fn confirmed(self) -> Result<bool, Error> {
        let ended = self.ended.await.map_err(|_| Error::closed())?;
        let counts = self.progress.counts();
        ended.result.map(|()| !ended.is_partial && counts.failed == counts.unreadable)
    }
}

impl Offer {
    /// Offers the `paths`, with all that is in the folders among them. The excludes and the rate of
    /// the `options` hold for every receiver, and `progress` gets the events of all.
    pub fn new(
        paths: Vec<PathBuf>,
        options: &Options,
        progress: Progress,
    ) -> Result<(Self, Receivers), Error> {
        check_names(paths.iter().map(|path| root_name(path).into()))?;
        let identity =
            Identity::self_signed(&["eddy"]).map_err(|it| Error::Start(io::Error::other(it)))?;
        let ((receivers, taken), source) =
            (mpsc::channel(MAX_UNTAKEN), Source::local(paths).limited(options));
        let shared = Shared {
            source,
            identity,
            token: Token::random().map_err(Error::Start)?,
            progress,
            receivers,
            admission: Admission::default(),
        };
        Ok((Self(Arc::new(shared)), Receivers(taken)))
    }

    /// The certificate with which it must be served.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// The link, for a server that others reach at this `HOST:PORT`.
    pub fn link(&self, authority: impl std::fmt::Display) -> String {
        format!("https://{authority}/{}#{}", self.0.token.as_str(), self.0.identity.fingerprint())
    }

    fn answer(&self, request: Request<RequestBody>) -> Response<CopyBody> {
        let path = request.uri().path().trim_start_matches('/');
        let (token, rest) = path.split_once('/').unwrap_or((path, ""));
        let Some(wanted) =
            TreePath::from_url(rest).ok().filter(|_| self.0.token.is(token.as_bytes()))
        else {
            return not_found();
        };
        let Some(permit) = self.0.admission.admit(request.extensions()) else { return busy() };
        match Direction::of(&request) {
            Some(Direction::Upload) => refuse(StatusCode::FORBIDDEN, "a link takes no uploads"),
            Some(_) if wanted.is_root() => self.copy(request, permit),
            Some(_) => not_found(),
            None if request.headers().contains_key(FIELD) => refuse_version(),
            None if request.method() != Method::GET => {
                refuse(StatusCode::METHOD_NOT_ALLOWED, "use GET, or eddy cp")
            }
            None if wanted.is_root() => self.list(permit),
            None => self.send_file(&wanted, permit).unwrap_or_else(not_found),
        }
    }

    fn copy(&self, request: Request<RequestBody>, permit: Permit) -> Response<CopyBody> {
        let (address, progress) =
            (request.extensions().get().map(Peer::address), self.0.progress.separate());
        let (response, running) =
            accept(Role::Send(self.0.source.clone()), request.into_body(), progress.clone());
        let (report, ended) = oneshot::channel();
        _ = self.0.receivers.try_send(Receiver { address, progress, ended });
        tokio::spawn(async move { (report.send(running.await).is_ok(), permit) });
        response
    }

    /// One line for each file, as it is written in a URL.
    fn list(&self, permit: Permit) -> Response<CopyBody> {
        let source = self.0.source.clone();
        let lines = ThreadBody::new(permit, move |out| {
            let options = Options { recursive: true, ..Options::default() };
            let mut files = Walk::new(&source, &options)
                .filter(|(entry, _)| matches!(entry.kind, Kind::File { .. }));
            files.try_for_each(|(entry, _)| {
                writeln!(out, "{}", percent_encode(entry.path.as_bytes(), IN_URL))
            })
        });
        respond(StatusCode::OK, "text/plain; charset=utf-8", lines)
    }

    fn send_file(&self, wanted: &TreePath, permit: Permit) -> Option<Response<CopyBody>> {
        let file = self.0.source.open(&self.0.source.find(wanted)?).ok()?;
        let metadata = file.metadata().ok().filter(|it| it.is_file())?;
        let content = ThreadBody::new(permit, move |out| {
            io::copy(&mut (&file).take(metadata.len()), out)?;
            let is_same = FileVersion::of(&file.metadata()?) == FileVersion::of(&metadata);
            if is_same { Ok(()) } else { Err(io::Error::other("the file has changed")) }
        });
        let mut response = respond(StatusCode::OK, "application/octet-stream", content);
        response.headers_mut().extend([
            (CONTENT_DISPOSITION, HeaderValue::from_static("attachment")),
            (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        ]);
        Some(response)
    }
}

fn not_found() -> Response<CopyBody> {
    refuse(StatusCode::NOT_FOUND, "nothing is offered under this link")
}

impl Service<Request<RequestBody>> for Offer {
    type Response = Response<CopyBody>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        ready(Ok(self.answer(request)))
    }
}
