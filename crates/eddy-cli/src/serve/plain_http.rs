//! A small server of HTTP/1.1 without TLS, on a thread of its own so that it holds up no packet.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const MAX_HEAD: usize = 16 << 10;
/// A connection has one request, which may take this long.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failure to accept. A lack of file descriptors would otherwise spin.
const PAUSE: Duration = Duration::from_millis(100);

type Answer = Arc<dyn Fn(&Request<Incoming>) -> Response<String> + Send + Sync>;

pub(super) struct PlainHttp {
    listeners: Vec<std::net::TcpListener>,
    /// For each address. One more ends the oldest, so that idle clients lock nobody out.
    max_connections: usize,
    answer: Answer,
}

impl PlainHttp {
    pub(super) fn new(
        max_connections: usize,
        answer: impl Fn(&Request<Incoming>) -> Response<String> + Send + Sync + 'static,
    ) -> Self {
        Self { listeners: Vec::new(), max_connections, answer: Arc::new(answer) }
    }

    pub(super) fn listen(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        let listener = std::net::TcpListener::bind(address)?;
        let bound = listener.set_nonblocking(true).and_then(|()| listener.local_addr());
        self.listeners.push(listener);
        bound
    }

    /// Begins to answer, with `work` beside that. The runtime is made on the new thread, since the caller
    /// may be in another one.
    pub(super) fn start(
        self,
        name: &str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let (report, started) = std::sync::mpsc::channel();
        std::thread::Builder::new().name(name.into()).spawn(move || match self.into_runtime() {
            Ok(runtime) => runtime.block_on(async {
                _ = report.send(Ok(()));
                work.await;
                std::future::pending().await
            }),
            Err(error) => _ = report.send(Err(error)),
        })?;
        started.recv().map_err(io::Error::other)?
    }

    fn into_runtime(self) -> io::Result<tokio::runtime::Runtime> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for listener in self.listeners {
            let _inside = runtime.enter();
            tokio::spawn(accept(
                TcpListener::from_std(listener)?,
                self.max_connections,
                self.answer.clone(),
            ));
        }
        Ok(runtime)
    }
}

async fn accept(listener: TcpListener, max_connections: usize, answer: Answer) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == max_connections {
            connections.drain(..1).for_each(|oldest| oldest.abort());
        }
        connections.push_back(tokio::spawn(serve(stream, answer.clone())));
        // The oldest is closed, and this one read, before the next is accepted.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, answer: Answer) {
    let service = service_fn(|request| ready(Ok::<_, Infallible>(answer(&request))));
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD);
    _ = timeout(TIMEOUT, http.serve_connection(TokioIo::new(stream), service)).await;
}

pub(super) fn text(status: StatusCode, text: String) -> Response<String> {
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
