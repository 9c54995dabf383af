//! A TCP connection to an application that may stop reading, or close, in the middle of a request.

use std::error::Error;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tower_service::Service;

use crate::BoxError;
use crate::intercept::{Intercept, Intercepted, Polled};
use crate::server::limits::{Patience, YEAR};
use crate::server::socket::limit_unsent;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("it stopped reading the request")]
struct Stalled;

/// Whether this is the error of a [`Link`] whose application took nothing for too long.
pub(super) fn is_stall(error: &(dyn Error + 'static)) -> bool {
    let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    inner.is_some_and(|inner| inner.is::<Stalled>())
}

#[derive(Clone, Debug)]
pub(super) struct Connector {
    tcp: HttpConnector,
    timeout: Duration,
}

impl Connector {
    /// Its links fail once a write has waited for `timeout` and nothing has been read meanwhile.
    pub(super) fn new(timeout: Duration) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Self { tcp, timeout: timeout.min(YEAR) }
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Intercepted<Link>>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.tcp.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (connecting, patience) = (self.tcp.call(uri), Patience::new(self.timeout));
        Box::pin(async move {
            let stream = connecting.await?.into_inner();
            limit_unsent(&stream);
            Ok(TokioIo::new(Intercepted(Link { stream, patience, broken: None })))
        })
    }
}

#[derive(Debug)]
pub(super) struct Link {
    stream: TcpStream,
    patience: Patience,
    /// Why writes fail. RFC 9112 §9.5: a response may have come before the close, and hyper would
    /// drop it at a write's error. So writes are discarded, and reading ends with the error.
    broken: Option<ErrorKind>,
}

impl Connection for Intercepted<Link> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Intercept for Link {
    type Stream = TcpStream;

    fn stream(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        Ok(Pin::new(&mut self.stream))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Polled<()> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.patience.renew();
        let error = self.broken.filter(|_| buffer.remaining() == room);
        Poll::Ready(error.map_or(Ok(()), |kind| Err(kind.into())))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Polled<usize> {
        use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut};
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, data);
        Poll::Ready(match ready!(self.patience.check(polled, cx)) {
            Some(Err(error)) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                self.broken = self.broken.or(Some(error.kind()));
                Ok(data.iter().map(|slice| slice.len()).sum())
            }
            Some(result) => result,
            None => Err(io::Error::new(TimedOut, Stalled)),
        })
    }
}
