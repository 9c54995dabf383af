//! A TCP connection that gives up on a client that does not read, and closes without losing data.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::limits::{GRACE, ProgressTimeout};
use crate::budget::{Account, Reservation, Resource};
use crate::intercept::{Intercept, Intercepted, Polled};

/// How long a client may go on sending after the server has finished.
const LINGER: Duration = Duration::from_secs(10);
/// How often a socket that nobody reads is asked whether the client has left.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);
/// What TLS keeps of a response while a write waits.
const TLS_SEND_BUFFER: usize = 64 << 10;
/// What the read buffers of TLS and HTTP can grow to.
const MAX_READ_BUFFERS: usize = 160 << 10;

pub(super) type TlsStream = tokio_rustls::server::TlsStream<Intercepted<Socket>>;

/// Lends a stream to TLS, and gives it back when it is dropped, for [`close`].
#[derive(Debug)]
pub(super) struct Socket {
    /// `None` once the client has stalled or left.
    lent: Option<(TcpStream, oneshot::Sender<TcpStream>)>,
    progress_timeout: ProgressTimeout,
    /// Whether a write waits for the client.
    pub(super) is_blocked: Arc<AtomicBool>,
    /// Whether a read waits for the client, and so would notice that it leaves.
    is_reading: bool,
    liveness: ProgressTimeout,
    /// What has been read since the last write. The buffers above grow to about twice that.
    unanswered: usize,
    read_buffers: Reservation,
    send_buffer: Reservation,
}

impl Socket {
    pub(super) fn new(
        stream: TcpStream,
        send_timeout: Duration,
        account: &Arc<Account>,
    ) -> (Intercepted<Self>, oneshot::Receiver<TcpStream>) {
        let (owner, released) = oneshot::channel();
        let socket = Self {
            lent: Some((stream, owner)),
            progress_timeout: ProgressTimeout::new(send_timeout),
            is_blocked: Arc::default(),
            is_reading: false,
            liveness: ProgressTimeout::new(LIVENESS_INTERVAL),
            unanswered: 0,
            read_buffers: account.reserve(Resource::Buffers, 0),
            send_buffer: account.reserve(Resource::Buffers, 0),
        };
        (Intercepted(socket), released)
    }

    fn account(&self) -> &Account {
        self.send_buffer.account()
    }

    fn give_up<T>(&mut self, cause: ErrorKind) -> Polled<T> {
        self.lent = None;
        Poll::Ready(Err(cause.into()))
    }
}

/// Whether the client has closed or reset the connection, however much of its data is unread.
fn has_left(stream: &TcpStream) -> bool {
    let readiness = pin!(stream.ready(Interest::READABLE));
    let polled = readiness.poll(&mut Context::from_waker(std::task::Waker::noop()));
    matches!(polled, Poll::Ready(Ok(ready)) if ready.is_read_closed())
}

impl Intercept for Socket {
    type Stream = TcpStream;

    fn stream(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        // After an upgrade nothing else ends an evicted connection.
        let is_open = !self.account().has_ended();
        Ok(Pin::new(&mut self.lent.as_mut().filter(|_| is_open).ok_or(ErrorKind::TimedOut)?.0))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Polled<()> {
        let room = buffer.remaining();
        let polled = self.stream()?.poll_read(cx, buffer);
        let length = room - buffer.remaining();
        // A read that found the end has told its caller so.
        self.is_reading = length == 0;
        self.liveness.renew();
        self.account().traffic.fetch_add(length as u64, Relaxed);
        self.unanswered = self.unanswered.saturating_add(length).min(MAX_READ_BUFFERS / 2);
        self.read_buffers.raise_to(2 * self.unanswered);
        polled
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Polled<usize> {
        let polled = self.stream()?.poll_write_vectored(cx, data);
        self.is_blocked.store(polled.is_pending(), Relaxed);
        self.send_buffer.set(if polled.is_pending() { TLS_SEND_BUFFER } else { 0 });
        match polled {
            Poll::Ready(Ok(length)) => {
                self.account().traffic.fetch_add(length as u64, Relaxed);
                self.unanswered = 0;
            }
            Poll::Pending if self.account().budget.is_overrun(0) => {
                return self.give_up(ErrorKind::OutOfMemory);
            }
            _ => {}
        }
        match ready!(self.progress_timeout.check(polled, cx)) {
            Some(result) => Poll::Ready(result),
            None => self.give_up(ErrorKind::TimedOut),
        }
    }

    /// hyper reads nothing while the service takes none of an upload, but flushes whenever it runs.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Polled<()> {
        while !self.is_reading && self.liveness.check::<()>(Poll::Pending, cx).is_ready() {
            self.liveness.renew();
            if has_left(&*self.stream()?) {
                return self.give_up(ErrorKind::ConnectionReset);
            }
        }
        Poll::Ready(Ok(()))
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
        let (stream, account) =
            (listener.accept().await.unwrap().0, Account::without_memory_limit());
        let (mut socket, released) = Socket::new(stream, PATIENCE, &account);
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
