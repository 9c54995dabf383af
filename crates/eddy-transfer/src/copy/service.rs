//! Lets clients copy from a served folder, and to it.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use eddy_http::{FileBody, Peer, RequestBody, ServeFiles};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either};
use tower_service::Service;

use super::admission::{Admission, Permit};
use super::end::Role;
use super::error::Error;
use super::http::{CopyBody, Direction, FIELD, accept, refuse, refuse_version};
use super::path::TreePath;
use super::progress::Progress;
use super::receiver::Destination;
use super::sender::{Served, Source};
use super::token::Token;
use crate::block_list;

/// What a copy counts against the server's limits, beside QUIC's buffers.
const MEMORY: usize = 12 << 20;
const DESCRIPTORS: usize = 16;
/// The limit is on the process's threads, so it is for all services together.
static ADMISSION: LazyLock<Admission> = LazyLock::new(Admission::default);

/// [`ServeFiles`], and copies of whatever that would serve.
///
/// A client can copy a folder if a browser would get its listing. Nobody can upload, unless
/// [`uploads`](Self::uploads) says who.
#[derive(Clone, Debug)]
pub struct ServeCopies {
    files: ServeFiles,
    lists_all: bool,
    uploaders: Option<Uploaders>,
}

/// Who may upload. They may replace any file in the folder that is not [hidden](ServeFiles::hide),
/// and copy all folders, with dot files and those that only their owner may read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Uploaders {
    /// Clients that have this token.
    Token(Token),
    /// Clients with a verified certificate.
    Certificate,
}

impl ServeCopies {
    /// Adds copies to `files`.
    pub fn new(files: ServeFiles) -> Self {
        Self { files, lists_all: false, uploaders: None }
    }

    /// The files that it serves.
    pub fn files(&self) -> &ServeFiles {
        &self.files
    }

    /// Whether anybody may copy any folder, and so learn its names. The default is false.
    #[must_use]
    pub fn copy_folders(self, lists_all: bool) -> Self {
        Self { lists_all, ..self }
    }

    /// Takes uploads from the `uploaders`.
    #[must_use]
    pub fn uploads(self, uploaders: Uploaders) -> Self {
        Self { uploaders: Some(uploaders), ..self }
    }

    fn is_uploader<B>(&self, request: &Request<B>) -> bool {
        match &self.uploaders {
            Some(Uploaders::Token(token)) => {
                request.headers().get(AUTHORIZATION).is_some_and(|it| token.is_in(it))
            }
            Some(Uploaders::Certificate) => request
                .extensions()
                .get::<Peer>()
                .is_some_and(|peer| !peer.certificates().is_empty()),
            None => false,
        }
    }

    fn refuse_upload(&self, has_token: bool) -> Response<CopyBody> {
        match self.uploaders {
            None => refuse(StatusCode::FORBIDDEN, "the server takes no uploads; it needs --upload"),
            Some(Uploaders::Certificate) => {
                refuse(StatusCode::FORBIDDEN, "an upload needs a client certificate")
            }
            Some(Uploaders::Token(_)) => {
                let explanation = match has_token {
                    true => "the token in --token-file is not the server's",
                    false => "an upload needs the server's token; give it with --token-file",
                };
                let mut response = refuse(StatusCode::UNAUTHORIZED, explanation);
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
                response
            }
        }
    }

    async fn copy(self, request: Request<RequestBody>) -> Response<CopyBody> {
        let Some(direction) = Direction::of(&request) else { return refuse_version() };
        let is_uploader = self.is_uploader(&request);
        if direction == Direction::Upload && !is_uploader {
            return self.refuse_upload(request.headers().contains_key(AUTHORIZATION));
        }
        let (head, body) = request.into_parts();
        let Ok(path) = TreePath::from_url(head.uri.path()) else {
            return refuse(StatusCode::BAD_REQUEST, "the path has a name that no file can have");
        };
        let Some(permit) = ADMISSION.admit(&head.extensions) else { return busy() };
        let Some(view) = self.files.view(&head.extensions, MEMORY, DESCRIPTORS).await else {
            return busy();
        };
        let view = Arc::new(if is_uploader { view.for_writer() } else { view });
        let role = if direction == Direction::Upload {
            Role::Receive(Destination::served(view, path))
        } else {
            let served = Served {
                view,
                lists_all: self.lists_all || is_uploader,
                sees_all_links: is_uploader,
            };
            match Source::served(served, &path, direction == Direction::DownloadContent) {
                Ok(source) => Role::Send(source),
                Err(error) => return refuse(StatusCode::BAD_REQUEST, &error.to_string()),
            }
        };
        let (response, running) = accept(role, body, Progress::default());
        tokio::spawn(async move {
            let _permit: Permit = permit;
            if let Err(error @ (Error::File(_) | Error::Start(_))) = running.await.result {
                tracing::warn!("a copy has failed: {error}");
            }
        });
        response
    }

    /// A server that is busy answers as one that does not know the field.
    async fn list_blocks(
        mut self,
        mut request: Request<RequestBody>,
        length: u64,
    ) -> Response<Either<FileBody, CopyBody>> {
        let Some(permit) = ADMISSION.admit(request.extensions()) else {
            let Ok(response) = self.files.call(request).await;
            return response.map(Either::Left);
        };
        block_list::ask_for_start(request.headers_mut(), length);
        let Ok(response) = self.files.call(request).await;
        match block_list::answer(response, permit) {
            Ok(list) => list.map(|body| Either::Right(body.boxed_unsync())),
            Err(other) => other.map(Either::Left),
        }
    }
}

pub(super) fn busy() -> Response<CopyBody> {
    refuse(StatusCode::SERVICE_UNAVAILABLE, "the server is running all the copies that it can")
}

impl Service<Request<RequestBody>> for ServeCopies {
    type Response = Response<Either<FileBody, CopyBody>>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        if request.headers().contains_key(FIELD) {
            let response = self.clone().copy(request);
            return Box::pin(async { Ok(response.await.map(Either::Right)) });
        }
        if let Some(length) = block_list::wanted(&request) {
            let response = self.clone().list_blocks(request, length);
            return Box::pin(async { Ok(response.await) });
        }
        let response = self.files.call(request);
        Box::pin(async { response.await.map(|it| it.map(Either::Left)) })
    }
}
