//! The `h3` crate's QUIC traits, for Eddy.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use eddy_quic::{ConnectionError, ReadError, RecvStream, SendStream, VarInt, WriteError};
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};

type StreamResult<T> = Result<T, StreamErrorIncoming>;
type BoxFuture<T> = Pin<Box<dyn Future<Output = Result<T, ConnectionError>> + Send + Sync>>;

/// A future of the connection that has begun, kept between polls.
struct Pending<T>(Option<BoxFuture<T>>);

impl<T> Pending<T> {
    fn poll<F>(
        &mut self,
        cx: &mut Context<'_>,
        quic: &eddy_quic::Connection,
        begin: impl FnOnce(eddy_quic::Connection) -> F,
    ) -> Poll<Result<T, ConnectionErrorIncoming>>
    where
        F: Future<Output = Result<T, ConnectionError>> + Send + Sync + 'static,
    {
        let result =
            ready!(self.0.get_or_insert_with(|| Box::pin(begin(quic.clone()))).as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(result.map_err(connection_error))
    }
}

/// A connection for `h3`'s client or server. It is also its own opener of streams.
pub struct Connection {
    quic: eddy_quic::Connection,
    accept_bi: Pending<(SendStream, RecvStream)>,
    accept_uni: Pending<RecvStream>,
    open_bi: Pending<(SendStream, RecvStream)>,
    open_uni: Pending<SendStream>,
}

impl Connection {
    pub fn new(quic: eddy_quic::Connection) -> Self {
        Self {
            quic,
            accept_bi: Pending(None),
            accept_uni: Pending(None),
            open_bi: Pending(None),
            open_uni: Pending(None),
        }
    }
}

impl Clone for Connection {
    fn clone(&self) -> Self {
        Self::new(self.quic.clone())
    }
}

impl<B: Buf> quic::Connection<B> for Connection {
    type RecvStream = Recv;
    type OpenStreams = Self;

    fn poll_accept_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Recv, ConnectionErrorIncoming>> {
        self.accept_uni
            .poll(cx, &self.quic, |quic| async move { quic.accept_uni().await })
            .map_ok(Recv)
    }

    fn poll_accept_bidi(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bidi, ConnectionErrorIncoming>> {
        self.accept_bi
            .poll(cx, &self.quic, |quic| async move { quic.accept_bi().await })
            .map_ok(Bidi::new)
    }

    fn opener(&self) -> Self {
        self.clone()
    }
}

impl<B: Buf> quic::OpenStreams<B> for Connection {
    type BidiStream = Bidi;
    type SendStream = Sender;

    fn poll_open_bidi(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<Bidi>> {
        let opened = self.open_bi.poll(cx, &self.quic, |quic| async move { quic.open_bi().await });
        opened.map_ok(Bidi::new).map_err(lost)
    }

    fn poll_open_send(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<Sender>> {
        let opened =
            self.open_uni.poll(cx, &self.quic, |quic| async move { quic.open_uni().await });
        opened.map_ok(|stream| Sender(stream, Vec::new())).map_err(lost)
    }

    fn close(&mut self, code: h3::error::Code, reason: &[u8]) {
        self.quic.close(wire(code.value()), reason);
    }
}

/// A sending half, and the chunks that it has yet to take.
pub struct Sender(SendStream, Vec<Bytes>);

impl<B: Buf> quic::SendStream<B> for Sender {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<()>> {
        while !self.1.is_empty() {
            ready!(self.0.poll_write_chunks(cx, &mut self.1)).map_err(write_error)?;
            self.1.retain(|chunk| !chunk.is_empty());
        }
        Poll::Ready(Ok(()))
    }

    fn send_data<T: Into<WriteBuf<B>>>(&mut self, data: T) -> StreamResult<()> {
        let mut data = data.into();
        self.1.push(data.copy_to_bytes(data.remaining()));
        Ok(())
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<()>> {
        ready!(quic::SendStream::<B>::poll_ready(self, cx))?;
        Poll::Ready(self.0.finish().map_err(write_error))
    }

    fn reset(&mut self, code: u64) {
        self.0.reset(wire(code));
    }

    fn send_id(&self) -> StreamId {
        stream_id(self.0.id())
    }
}

/// A receiving half.
pub struct Recv(RecvStream);

impl quic::RecvStream for Recv {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<Option<Bytes>>> {
        self.0.poll_read_chunk(cx, usize::MAX).map_err(|error| match error {
            ReadError::Reset(code) => terminated(code),
            ReadError::ConnectionLost(error) => lost(connection_error(error)),
            other => StreamErrorIncoming::Unknown(other.into()),
        })
    }

    fn stop_sending(&mut self, code: u64) {
        self.0.stop(wire(code));
    }

    fn recv_id(&self) -> StreamId {
        stream_id(self.0.id())
    }
}

/// Both halves of a stream.
pub struct Bidi(Sender, Recv);

impl Bidi {
    fn new((send, recv): (SendStream, RecvStream)) -> Self {
        Self(Sender(send, Vec::new()), Recv(recv))
    }
}

impl<B: Buf> quic::BidiStream<B> for Bidi {
    type SendStream = Sender;
    type RecvStream = Recv;

    fn split(self) -> (Sender, Recv) {
        (self.0, self.1)
    }
}

impl<B: Buf> quic::SendStream<B> for Bidi {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<()>> {
        quic::SendStream::<B>::poll_ready(&mut self.0, cx)
    }

    fn send_data<T: Into<WriteBuf<B>>>(&mut self, data: T) -> StreamResult<()> {
        self.0.send_data(data)
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<()>> {
        quic::SendStream::<B>::poll_finish(&mut self.0, cx)
    }

    fn reset(&mut self, code: u64) {
        quic::SendStream::<B>::reset(&mut self.0, code);
    }

    fn send_id(&self) -> StreamId {
        quic::SendStream::<B>::send_id(&self.0)
    }
}

impl quic::RecvStream for Bidi {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<StreamResult<Option<Bytes>>> {
        self.1.poll_data(cx)
    }

    fn stop_sending(&mut self, code: u64) {
        self.1.stop_sending(code);
    }

    fn recv_id(&self) -> StreamId {
        self.1.recv_id()
    }
}

fn wire(code: u64) -> VarInt {
    VarInt::from_u64(code).unwrap_or(VarInt::MAX)
}

fn stream_id(id: eddy_quic::StreamId) -> StreamId {
    u64::from(id).try_into().expect("both have 62 bits")
}

fn connection_error(error: ConnectionError) -> ConnectionErrorIncoming {
    match error {
        ConnectionError::PeerApplication { code, .. } => {
            ConnectionErrorIncoming::ApplicationClose { error_code: code.into_inner() }
        }
        ConnectionError::TimedOut => ConnectionErrorIncoming::Timeout,
        other => ConnectionErrorIncoming::Undefined(Arc::new(other)),
    }
}

fn write_error(error: WriteError) -> StreamErrorIncoming {
    match error {
        WriteError::Stopped(code) => terminated(code),
        WriteError::ConnectionLost(error) => lost(connection_error(error)),
        other => StreamErrorIncoming::Unknown(other.into()),
    }
}

fn terminated(code: VarInt) -> StreamErrorIncoming {
    StreamErrorIncoming::StreamTerminated { error_code: code.into_inner() }
}

fn lost(connection_error: ConnectionErrorIncoming) -> StreamErrorIncoming {
    StreamErrorIncoming::ConnectionErrorIncoming { connection_error }
}
