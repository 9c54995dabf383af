//! The task that runs a connection's control and QPACK streams. No content passes through it.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use eddy_h3::{Code, Config, CriticalStream, Role, UniReader};
use eddy_quic::{Connection, ReadError, RecvStream, WriteError};
use tokio::task::JoinSet;

use crate::error::wire;
use crate::session::{Handle, Session};

/// Starts HTTP/3 on an established connection.
pub(crate) fn start(quic: Connection, role: Role, config: &Config) -> Handle {
    let handle = Handle::new(quic, role, config);
    tokio::spawn(drive(handle.session.clone()));
    handle
}

async fn drive(session: Arc<Session>) {
    // QUIC's limit on unidirectional streams bounds this set.
    let mut readers = JoinSet::new();
    tokio::select! {
        // The writers come first, so that a last GOAWAY precedes the close.
        biased;
        _ = write(&session, CriticalStream::Control) => {}
        _ = write(&session, CriticalStream::Encoder) => {}
        _ = write(&session, CriticalStream::Decoder) => {}
        () = accept_readers(&session, &mut readers) => {}
        _ = refuse_requests(&session), if session.role == Role::Client => {}
        _ = close_when_released(&session) => {}
    }
    // Table entries that came before the close still serve the messages that did.
    while readers.join_next().await.is_some() {}
    session.end(session.quic.closed().await);
}

async fn write(session: &Session, kind: CriticalStream) -> Infallible {
    let Ok(mut stream) = session.quic.open_uni().await else { return pending().await };
    // An acknowledgement or a GOAWAY must not queue behind content.
    stream.set_priority(i32::MAX);
    let stopped = loop {
        let bytes = tokio::select! {
            biased;
            bytes = session.next_transmit(kind) => bytes,
            stopped = stream.stopped() => break stopped.is_ok(),
        };
        if let Err(error) = stream.write_chunk(bytes).await {
            break matches!(error, WriteError::Stopped(_));
        }
    };
    if stopped {
        session.fail(CriticalStream::CLOSED);
    }
    pending().await
}

/// Returns when the connection has ended.
async fn accept_readers(session: &Arc<Session>, readers: &mut JoinSet<()>) {
    while let Ok(stream) = session.quic.accept_uni().await {
        while readers.try_join_next().is_some() {}
        let session = session.clone();
        readers.spawn(async move {
            let mut stream = stream;
            match read(&session, &mut stream).await {
                Err(error) if error.closes_connection => session.fail(error),
                Err(error) => stream.stop(wire(error.code)),
                Ok(()) => {}
            }
        });
    }
}

async fn read(session: &Session, stream: &mut RecvStream) -> Result<(), eddy_h3::Error> {
    let mut reader = UniReader::default();
    loop {
        match stream.read_chunk(usize::MAX).await {
            Ok(Some(chunk)) => session.update(|state| reader.read(chunk, &mut state.h3))?,
            Err(ReadError::ConnectionLost(_)) => return Ok(()),
            Ok(None) | Err(_) => return reader.finish(),
        }
        session.dispatch_events();
    }
}

async fn refuse_requests(session: &Session) -> Infallible {
    if let Ok((stream, _)) = session.quic.accept_bi().await
        && let Err(error) = session.update(|state| state.h3.accept_request(stream.id().into()))
    {
        session.fail(error);
    }
    pending().await
}

async fn close_when_released(session: &Session) -> Infallible {
    session.released().await;
    _ = session.quic.close_gracefully(wire(Code::H3_NO_ERROR), b"").await;
    pending().await
}
