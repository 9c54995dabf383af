//! The tasks that run a connection's control and QPACK streams. No content passes through them.
//!
//! They last as long as the connection, and so count towards the memory of every idle one.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use eddy_h3::{Code, Config, CriticalStream, Role, UniReader};
use eddy_quic::{Connection, ReadError, RecvStream, WriteError};

use crate::error::wire;
use crate::session::{Handle, Session};

/// How many bytes of one of the peer's streams are read before its others, and other tasks, get
/// their turn.
const READ_BUDGET: usize = 16 << 10;

/// Starts HTTP/3 on an established connection.
pub(crate) fn start(quic: Connection, role: Role, config: &Config) -> Handle {
    let handle = Handle::new(quic, role, config);
    tokio::spawn(write_all(handle.session.clone()));
    tokio::spawn(read_all(handle.session.clone()));
    if role == Role::Client {
        tokio::spawn(refuse_requests(handle.session.clone()));
    }
    handle
}

/// Each branch returns only when the connection has ended.
async fn write_all(session: Arc<Session>) {
    tokio::select! {
        // The writers come first, so that a last GOAWAY precedes the close.
        biased;
        () = write(&session, CriticalStream::Control) => {}
        () = write(&session, CriticalStream::Encoder) => {}
        () = write(&session, CriticalStream::Decoder) => {}
        () = close_when_released(&session) => {}
    }
}

async fn write(session: &Session, kind: CriticalStream) {
    // Futures that are needed only briefly are boxed, or the task would keep room for them.
    let Ok(mut stream) = Box::pin(session.quic.open_uni()).await else { return };
    // An acknowledgement or a GOAWAY must not queue behind content.
    stream.set_priority(i32::MAX);
    let mut unwritten = [Bytes::new()];
    let stopped = poll_fn(|cx| {
        loop {
            if unwritten[0].is_empty() {
                let Poll::Ready(bytes) = session.poll_transmit(kind, cx) else {
                    return stream.poll_stopped(cx).map(|stopped| stopped.is_ok());
                };
                unwritten = [bytes];
            }
            if let Err(error) = ready!(stream.poll_write_chunks(cx, &mut unwritten)) {
                return Poll::Ready(matches!(error, WriteError::Stopped(_)));
            }
        }
    });
    if stopped.await {
        session.fail(CriticalStream::CLOSED);
    }
}

async fn close_when_released(session: &Session) {
    poll_fn(|cx| session.poll_released(cx)).await;
    _ = Box::pin(session.quic.close_gracefully(wire(Code::H3_NO_ERROR), b"")).await;
}

async fn read_all(session: Arc<Session>) {
    // QUIC's limit on unidirectional streams bounds this list.
    let mut readers = Vec::with_capacity(CriticalStream::ALL.len());
    let reason = loop {
        let mut accept = pin!(session.quic.accept_uni());
        let accepted = poll_fn(|cx| {
            _ = poll_each(&mut readers, &session, cx);
            accept.as_mut().poll(cx)
        });
        match accepted.await {
            Ok(stream) => readers.push(Reader { stream, h3: UniReader::default() }),
            Err(reason) => break reason,
        }
    };
    // Table entries that came before the close still serve the messages that did.
    poll_fn(|cx| poll_each(&mut readers, &session, cx)).await;
    session.end(reason);
}

/// Gives each reader a turn. Ready when none is left.
fn poll_each(readers: &mut Vec<Reader>, session: &Session, cx: &mut Context<'_>) -> Poll<()> {
    readers.retain_mut(|reader| reader.poll(session, cx).is_pending());
    if readers.is_empty() { Poll::Ready(()) } else { Poll::Pending }
}

/// One of the peer's unidirectional streams.
struct Reader {
    stream: RecvStream,
    h3: UniReader,
}

impl Reader {
    /// Ready when the stream is done with.
    fn poll(&mut self, session: &Session, cx: &mut Context<'_>) -> Poll<()> {
        match ready!(self.poll_read(session, cx)) {
            Err(error) if error.closes_connection => session.fail(error),
            Err(error) => self.stream.stop(wire(error.code)),
            Ok(()) => {}
        }
        Poll::Ready(())
    }

    fn poll_read(
        &mut self,
        session: &Session,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), eddy_h3::Error>> {
        let mut budget = READ_BUDGET;
        while budget > 0 {
            let chunk = match ready!(self.stream.poll_read_chunk(cx, budget)) {
                Ok(Some(chunk)) => chunk,
                Err(ReadError::ConnectionLost(_)) => return Poll::Ready(Ok(())),
                Ok(None) | Err(_) => return Poll::Ready(std::mem::take(&mut self.h3).finish()),
            };
            budget -= chunk.len();
            session.update(|state| self.h3.read(chunk, &mut state.h3))?;
            session.dispatch_events();
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

async fn refuse_requests(session: Arc<Session>) {
    if let Ok((stream, _)) = session.quic.accept_bi().await
        && let Err(error) = session.update(|state| state.h3.accept_request(stream.id().into()))
    {
        session.fail(error);
    }
}
