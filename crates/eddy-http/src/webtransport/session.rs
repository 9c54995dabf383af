//! An established session. Sections are those of draft-ietf-webtrans-http3-16.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use eddy_h3::Code;
use eddy_h3::session::TunnelEnd;
use eddy_h3::webtransport::{Draft, from_http3_code, to_http3_code};
use eddy_quic::{
    Connection, Dir, ErrorCodes, ExportKeyingMaterialError, RecvStream, SendStream, StreamContext,
    StreamId, VarInt,
};
use http::HeaderMap;
use tokio::runtime;
use tokio::time::timeout;

use crate::ClientConnection;
use crate::tunnel::{SendDatagramError, Tunnel};

/// How long a session without handles goes on delivering its finished streams.
const LINGER: Duration = Duration::from_secs(30);
/// How long the peer then has to read them. A browser discards what is unread when a session ends.
const READING_TIME: Duration = Duration::from_secs(1);

/// §4.4. A code of more than 32 bits is sent as the largest.
const CODES: ErrorCodes = ErrorCodes {
    to_wire: |code| {
        let code = to_http3_code(code.into_inner().try_into().unwrap_or(u32::MAX));
        VarInt::from_u64(code.0).unwrap_or_default()
    },
    from_wire: |code| from_http3_code(Code(code.into_inner())).map(VarInt::from_u32),
};

/// A WebTransport session, on a client or a server. Clones are the same session.
///
/// Its calls are those of a QUIC [`Connection`], and its streams are `eddy-quic`'s own, with error
/// codes of 32 bits. All its futures are cancel-safe, and fail with the [`TunnelEnd`] that ended it.
/// Streams then fail with `Aborted`, but those that had arrived whole can still be accepted and read.
///
/// When the last clone and the last stream are dropped, it delivers the finished streams, for up to
/// 30 seconds, gives the peer a second to read them, and closes with code 0.
#[derive(Clone, Debug)]
pub struct Session(Arc<Shared>);

/// What the request and the response have settled.
#[derive(Debug)]
pub(super) struct Handshake {
    pub(super) draft: Draft,
    pub(super) protocol: Option<String>,
    pub(super) peer_headers: HeaderMap,
    pub(super) connection: Option<ClientConnection>,
    /// Whether that connection was made for this session.
    pub(super) owns_connection: bool,
}

#[derive(Debug)]
struct Shared {
    tunnel: Arc<Tunnel>,
    handshake: Handshake,
    runtime: runtime::Handle,
    /// Whether the application has had a stream to send on.
    has_sent: AtomicBool,
}

impl Drop for Shared {
    fn drop(&mut self) {
        let (tunnel, connection) = (self.tunnel.clone(), self.handshake.connection.take());
        let may_linger = *self.has_sent.get_mut() && !std::thread::panicking();
        if may_linger && tunnel.with(|it, _| it.tunnel_end(tunnel.id()).is_none()) {
            self.runtime.spawn(async move {
                _ = timeout(LINGER, delivered(&tunnel)).await;
                _ = timeout(READING_TIME, tunnel.closed()).await;
                drop((tunnel, connection));
            });
        }
    }
}

async fn delivered(tunnel: &Tunnel) -> Result<(), TunnelEnd> {
    let id = tunnel.id();
    let is_done = |it: &mut eddy_h3::session::Session, quic: &mut _| {
        let has_failed = matches!(it.tunnel_end(id), Some(TunnelEnd::Failed(_)));
        (!has_failed && !it.is_delivering(quic, id)).then_some(())
    };
    tunnel.next(&tunnel.signals.delivered, is_done).await
}

/// Streams.
impl Session {
    pub(super) fn new(tunnel: Tunnel, handshake: Handshake) -> Self {
        let (tunnel, runtime) = (Arc::new(tunnel), runtime::Handle::current());
        Self(Arc::new(Shared { tunnel, handshake, runtime, has_sent: AtomicBool::new(false) }))
    }

    fn tunnel(&self) -> &Tunnel {
        &self.0.tunnel
    }

    fn send_half(&self, id: StreamId) -> SendStream {
        self.0.has_sent.store(true, Relaxed);
        let context = StreamContext::new(&CODES, self.0.clone());
        self.tunnel().stream.handle.attached().send_stream(id, context)
    }

    fn recv_half(&self, id: StreamId) -> RecvStream {
        let context = StreamContext::new(&CODES, self.0.clone());
        self.tunnel().stream.handle.attached().recv_stream(id, context)
    }

    /// The `handles` are made at once, so that they end the stream if this is cancelled.
    async fn open_stream<T>(
        &self,
        dir: Dir,
        handles: impl FnOnce(StreamId) -> T,
    ) -> Result<T, TunnelEnd> {
        let (tunnel, signal) = (self.tunnel(), &self.tunnel().signals.openable);
        let opened = tunnel.next(signal, |it, quic| {
            it.open_stream(quic, self.id(), dir).ok().map(|id| (id, it.is_opening(id)))
        });
        let (id, is_opening) = opened.await?;
        let handles = handles(id);
        if is_opening {
            tunnel.next(signal, |it, _| (!it.is_opening(id)).then_some(())).await?;
        }
        Ok(handles)
    }

    async fn accept_stream(&self, dir: Dir) -> Result<StreamId, TunnelEnd> {
        let tunnel = self.tunnel();
        tunnel.next(&tunnel.signals.incoming_stream, |it, _| it.accept_stream(self.id(), dir)).await
    }

    /// Opens a stream both ways, once the peer allows one. The peer learns of it at once.
    pub async fn open_bi(&self) -> Result<(SendStream, RecvStream), TunnelEnd> {
        self.open_stream(Dir::Bi, |id| (self.send_half(id), self.recv_half(id))).await
    }

    /// Opens a stream to the peer, once it allows one.
    pub async fn open_uni(&self) -> Result<SendStream, TunnelEnd> {
        self.open_stream(Dir::Uni, |id| self.send_half(id)).await
    }

    /// The next stream that the peer opens both ways.
    pub async fn accept_bi(&self) -> Result<(SendStream, RecvStream), TunnelEnd> {
        self.accept_stream(Dir::Bi).await.map(|id| (self.send_half(id), self.recv_half(id)))
    }

    /// The next stream that the peer opens towards us.
    pub async fn accept_uni(&self) -> Result<RecvStream, TunnelEnd> {
        self.accept_stream(Dir::Uni).await.map(|id| self.recv_half(id))
    }
}

/// Datagrams.
impl Session {
    /// Sends an unreliable datagram, once there is room in the queue.
    ///
    /// # Errors
    ///
    /// If it exceeds [`max_datagram_size`](Self::max_datagram_size), or if the session has ended.
    pub async fn send_datagram(&self, data: Bytes) -> Result<(), SendDatagramError> {
        let (tunnel, id) = (self.tunnel(), self.id());
        let sent = tunnel.next(&tunnel.signals.datagram_space, |it, quic| {
            SendDatagramError::unless_blocked(it.send_datagram(quic, id, &data), it, id)
        });
        sent.await?
    }

    /// Like [`send_datagram`](Self::send_datagram), but it does not wait: a full queue drops its
    /// oldest datagrams.
    pub fn send_datagram_now(&self, data: Bytes) -> Result<(), SendDatagramError> {
        let id = self.id();
        let sent = self.tunnel().with(|it, quic| {
            SendDatagramError::unless_blocked(it.send_datagram_now(quic, id, &data), it, id)
        });
        sent.unwrap_or(Ok(()))
    }

    /// The next unreliable datagram. If they are not read in time, the oldest are dropped.
    pub async fn read_datagram(&self) -> Result<Bytes, TunnelEnd> {
        let tunnel = self.tunnel();
        tunnel.next(&tunnel.signals.datagram, |it, quic| it.recv_datagram(quic, self.id())).await
    }

    /// The largest datagram that can be sent now, if any can. It follows the path's MTU.
    pub fn max_datagram_size(&self) -> Option<usize> {
        self.tunnel().with(|it, quic| it.max_datagram_size(quic, self.id()))
    }
}

/// Its end.
impl Session {
    /// Waits until the peer has acknowledged or stopped every stream that has been finished.
    pub async fn delivered(&self) -> Result<(), TunnelEnd> {
        delivered(self.tunnel()).await
    }

    /// Ends the session at once, and tells the peer `code` and up to 1024 bytes of `reason`. Data that
    /// the peer has not read may be lost.
    pub fn close(&self, code: u32, reason: &str) {
        self.tunnel().with(|it, quic| it.close_tunnel(quic, self.id(), code, reason));
    }

    /// Closes the session once its finished streams are [delivered](Self::delivered), and waits until
    /// the peer has been told, so that the program can exit. A connection that
    /// [`connect`](Self::connect) has made is closed too. It fails if the session ends before the delivery.
    pub async fn close_gracefully(&self, code: u32, reason: &str) -> Result<(), TunnelEnd> {
        self.delivered().await?;
        self.close(code, reason);
        self.tunnel().close_acknowledged().await;
        if let Handshake { connection: Some(connection), owns_connection: true, .. } =
            &self.0.handshake
        {
            // The server may not have read the close yet, and would lose it with the connection.
            _ = timeout(READING_TIME, self.tunnel().peer_finished()).await;
            connection.close().await;
        }
        Ok(())
    }

    /// Waits until the session has ended, and says why.
    pub async fn closed(&self) -> TunnelEnd {
        self.tunnel().closed().await
    }

    /// Why the session has ended, if it has.
    pub fn close_reason(&self) -> Option<TunnelEnd> {
        self.tunnel().with(|it, _| it.tunnel_end(self.id()))
    }

    /// Asks the peer to close the session soon. It works as before until then (§4.7).
    pub fn drain(&self) {
        self.tunnel().with(|it, quic| it.drain_tunnel(quic, self.id()));
    }

    /// Waits until the peer asks for that, or the server begins to shut down.
    pub async fn draining(&self) -> Result<(), TunnelEnd> {
        let tunnel = self.tunnel();
        tunnel.next(&tunnel.signals.state, |it, _| it.is_draining(self.id()).then_some(())).await
    }
}

/// What it runs on.
impl Session {
    /// The session's ID, which is that of its request's stream.
    pub fn id(&self) -> StreamId {
        self.tunnel().id()
    }

    /// The version of WebTransport in use.
    pub fn draft(&self) -> Draft {
        self.0.handshake.draft
    }

    /// The application protocol that both ends have agreed on, if any.
    pub fn protocol(&self) -> Option<&str> {
        self.0.handshake.protocol.as_deref()
    }

    /// The header fields of the client's request on a server, and of the response on a client.
    pub fn peer_headers(&self) -> &HeaderMap {
        &self.0.handshake.peer_headers
    }

    /// The connection underneath, for its addresses, paths and statistics.
    pub fn quic(&self) -> &Connection {
        self.tunnel().quic()
    }

    /// On a client, the HTTP/3 connection, with its endpoint and its reports on paths.
    pub fn connection(&self) -> Option<&ClientConnection> {
        self.0.handshake.connection.as_ref()
    }

    /// Fills `output` with secret bytes that only the peer's end of this session gets too, for the
    /// same `label`, `context` and length (§4.8).
    ///
    /// # Errors
    ///
    /// If the label or the context has more than 255 bytes, or the output is too long.
    pub fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.tunnel()
            .with(|it, quic| it.export_keying_material(quic, self.id(), output, label, context))
    }
}
