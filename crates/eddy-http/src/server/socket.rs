//! A TCP connection that gives up on a client that does not read, and closes without losing data.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::limits::{GRACE, Patience};
use crate::intercept::{Intercept, Intercepted, Polled};

/// How long a client may go on sending after the server has finished.
const LINGER: Duration = Duration::from_secs(10);

pub(super) type TlsStream = tokio_rustls::server::TlsStream<Intercepted<Socket>>;

/// Lends a stream to TLS, and gives it back when it is dropped, for [`close`].
#[derive(Debug)]
pub(super) struct Socket {
    /// `None` once the client has stalled.
    lent: Option<(TcpStream, oneshot::Sender<TcpStream>)>,
    patience: Patience,
    /// Whether a write waits for the client.
    pub(super) is_blocked: Arc<AtomicBool>,
}

impl Socket {
    pub(super) fn new(
        stream: TcpStream,
        send_timeout: Duration,
    ) -> (Intercepted<Self>, oneshot::Receiver<TcpStream>) {
        let (owner, released) = oneshot::channel();
        let (lent, patience) = (Some((stream, owner)), Patience::new(send_timeout));
        (Intercepted(Self { lent, patience, is_blocked: Arc::default() }), released)
    }
}

impl Intercept for Socket {
    type Stream = TcpStream;

    fn stream(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        Ok(Pin::new(&mut self.lent.as_mut().ok_or(ErrorKind::TimedOut)?.0))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Polled<usize> {
        let polled = self.stream()?.poll_write_vectored(cx, data);
        self.is_blocked.store(polled.is_pending(), Relaxed);
        Poll::Ready(ready!(self.patience.check(polled, cx)).unwrap_or_else(|| {
            self.lent = None;
            Err(ErrorKind::TimedOut.into())
        }))
    }

    /// TLS has told the client. The rest is left to [`close`].
    fn poll_shutdown(&mut self, _: &mut Context<'_>) -> Polled<()> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some((stream, owner)) = self.lent.take() {
            _ = owner.send(stream);
        }
    }
}

/// Makes a blocked write go on as soon as the peer has taken a little. Otherwise Linux waits for a
/// third of a buffer of megabytes, and a slow reader looks like one that has stopped.
pub(super) fn limit_unsent(stream: &TcpStream) {
    set_writable_below(stream, 128 * 1024);
}

/// Has the socket count as writable only with fewer unsent `bytes` than this, if the system can.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn set_writable_below(stream: &TcpStream, bytes: u32) {
    _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(bytes);
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn set_writable_below(_: &TcpStream, _bytes: u32) {}

/// RFC 9112 §9.6: whatever reaches a closed socket, be it an upload or HTTP/2's WINDOW_UPDATE,
/// causes a reset, which destroys the part of a response that is still in the system's buffer.
pub(super) async fn close(stream: TcpStream, send_timeout: Duration) -> io::Result<()> {
    set_writable_below(&stream, 1);
    linger(stream, send_timeout).await
}

/// Discards input until the socket is writable, and then until the client has gone quiet.
async fn linger(stream: TcpStream, send_timeout: Duration) -> io::Result<()> {
    // A new registration makes tokio ask the system again.
    let mut stream = TcpStream::from_std(stream.into_std()?)?;
    let (mut input, mut output) = stream.split();
    let mut discarded = vec![0; 16 * 1024];
    let sent = async {
        // A client may read only after it has written its whole request.
        let mut is_open = true;
        loop {
            tokio::select! {
                biased;
                result = output.writable() => return result,
                length = input.read(&mut discarded), if is_open => is_open = length? > 0,
            }
        }
    };
    timeout(send_timeout, sent).await??;
    output.shutdown().await?;
    let silence = async {
        while timeout(GRACE, input.read(&mut discarded)).await?? > 0 {}
        Ok(())
    };
    timeout(LINGER, silence).await?
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// As on other systems than Linux, the socket has no limit on what is unsent.
    #[tokio::test]
    async fn a_response_survives_an_unread_upload_without_tcp_options() {
        const PATIENCE: Duration = Duration::from_secs(60);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut socket, released) = Socket::new(listener.accept().await.unwrap().0, PATIENCE);
        client.write_all(b"never read").await.unwrap();
        let response: Vec<u8> = (0..8_000_000u32).map(|index| (index % 251) as u8).collect();
        let serve = async {
            socket.write_all(&response).await?;
            drop(socket);
            linger(released.await.unwrap(), PATIENCE).await
        };
        let visit = async move {
            let mut received = Vec::new();
            client.read_to_end(&mut received).await.map(|_| received)
        };
        assert!(tokio::try_join!(serve, visit).unwrap().1 == response);
    }
}
