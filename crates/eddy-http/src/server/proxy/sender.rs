//! hyper's two clients behind one interface, with the tasks that they need.

use std::sync::{Arc, Mutex, Weak};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use super::upload::Upload;
use crate::sync::lock;

/// How much of a response an application on HTTP/2 may send ahead.
pub(super) const HTTP2_WINDOW: u32 = 128 << 10;
const MAX_HTTP2_HEAD: u32 = 256 << 10;

/// It carries one request at a time on HTTP/2 too, so that a slow client holds up no other.
#[derive(Debug)]
pub(super) struct Sender {
    version: Version,
    /// Dropping it ends them. They would go on writing an upload that nobody waits for.
    _tasks: Arc<Mutex<JoinSet<()>>>,
}

#[derive(Debug)]
enum Version {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

#[derive(Clone)]
struct Spawner(Weak<Mutex<JoinSet<()>>>);

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        if let Some(tasks) = self.0.upgrade() {
            let mut tasks = lock(&tasks);
            while tasks.try_join_next().is_some() {}
            tasks.spawn(async { _ = task.await });
        }
    }
}

impl Sender {
    pub(super) async fn handshake(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        is_http2: bool,
    ) -> hyper::Result<Self> {
        use hyper::rt::Executor;
        let (tasks, stream) = (Arc::default(), TokioIo::new(stream));
        let spawner = Spawner(Arc::downgrade(&tasks));
        let version = if is_http2 {
            let mut builder = http2::Builder::new(spawner.clone());
            builder.initial_stream_window_size(HTTP2_WINDOW).max_header_list_size(MAX_HTTP2_HEAD);
            builder.initial_connection_window_size(HTTP2_WINDOW);
            let (sender, task) = builder.handshake(stream).await?;
            spawner.execute(task);
            Version::Http2(sender)
        } else {
            let mut builder = http1::Builder::new();
            crate::http1::accept_common_responses(&mut builder);
            let (sender, task) = builder.handshake(stream).await?;
            spawner.execute(task.with_upgrades());
            Version::Http1(sender)
        };
        Ok(Self { version, _tasks: tasks })
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.version, Version::Http2(_))
    }

    pub(super) fn is_ready(&self) -> bool {
        match &self.version {
            Version::Http1(sender) => sender.is_ready(),
            Version::Http2(sender) => sender.is_ready(),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        match &self.version {
            Version::Http1(sender) => sender.is_closed(),
            Version::Http2(sender) => sender.is_closed(),
        }
    }

    pub(super) async fn ready(&mut self) -> hyper::Result<()> {
        match &mut self.version {
            Version::Http1(sender) => sender.ready().await,
            Version::Http2(sender) => sender.ready().await,
        }
    }

    pub(super) async fn send_request(
        &mut self,
        request: Request<Upload>,
    ) -> hyper::Result<Response<Incoming>> {
        match &mut self.version {
            Version::Http1(sender) => sender.send_request(request).await,
            Version::Http2(sender) => sender.send_request(request).await,
        }
    }
}
