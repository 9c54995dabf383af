//! An established connection.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use eddy_core::{
    ConnectionError, Dir, ExportKeyingMaterialError, MigrateError, ReceivedDatagram, Route, Side,
    Stats, StreamId, VarInt, Version, Window,
};
use rustls::pki_types::CertificateDer;

use crate::recv_stream::RecvStream;
use crate::send_stream::SendStream;
use crate::shared::{ConnectionInner, ConnectionRef, Signal, State};
use crate::socket::canonical;
use crate::stream_context::StreamContext;

/// A QUIC connection. Clones are the same connection.
///
/// When the last clone and the last stream are dropped, it delivers what was written and finished,
/// for up to 30 seconds, and closes with code 0. All its futures are cancel-safe, and fail with
/// the [`ConnectionError`] that ended it.
///
#[doc = crate::doctest::connected!()]
/// let (mut send, mut answer) = client.open_bi().await?;
/// send.write_all(b"ping").await?;
/// send.finish()?;
///
/// let (mut send, mut request) = server.accept_bi().await?;
/// assert_eq!(request.read_to_end(64).await?, b"ping");
/// send.write_all(b"pong").await?;
/// send.finish()?;
///
/// assert_eq!(answer.read_to_end(64).await?, b"pong");
/// client.close(VarInt::from_u32(0), b"done");
/// assert!(matches!(server.closed().await, ConnectionError::PeerApplication { .. }));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Connection(Arc<ConnectionRef>);

/// Why a datagram was not queued.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SendDatagramError {
    /// One of the ends does not take datagrams.
    #[error("datagrams are not enabled on both ends")]
    Unsupported,
    /// It does not fit in a packet.
    #[error("the datagram exceeds the present limit of {0} bytes")]
    TooLarge(usize),
    /// The connection has ended.
    #[error(transparent)]
    ConnectionLost(#[from] ConnectionError),
}

impl SendDatagramError {
    fn of_core(error: eddy_core::SendDatagramError) -> Self {
        match error {
            eddy_core::SendDatagramError::TooLarge(limit) => Self::TooLarge(limit),
            _ => Self::Unsupported,
        }
    }
}

impl Connection {
    pub(crate) fn new(shared: Arc<ConnectionInner>) -> Self {
        Self(Arc::new(ConnectionRef(shared)))
    }

    pub(crate) fn shared(&self) -> &ConnectionInner {
        &self.0
    }

    /// Waits for an `attempt` to give something. What arrived before the end is still given.
    ///
    /// Neither this nor `open` and `accept` is an `async fn`, whose arguments would add to the size
    /// of every waiting task.
    fn next<T>(
        &self,
        signal: Signal,
        mut attempt: impl FnMut(&mut eddy_core::Connection) -> Option<T>,
    ) -> impl Future<Output = Result<T, ConnectionError>> {
        self.0.wait(signal, move |State { core, .. }| {
            attempt(core).map(Ok).or_else(|| core.error().cloned().map(Err))
        })
    }

    fn open(&self, dir: Dir) -> impl Future<Output = Result<StreamId, ConnectionError>> {
        self.0.wait(Signal::Openable, move |state| {
            state.notice_suspend(|| self.0.now());
            state.core.error().cloned().map(Err).or_else(|| state.core.open(dir).map(Ok))
        })
    }

    fn accept(&self, dir: Dir) -> impl Future<Output = Result<StreamId, ConnectionError>> {
        self.next(Signal::incoming(dir), move |core| core.accept(dir))
    }

    fn both_halves(&self, id: StreamId) -> (SendStream, RecvStream) {
        (self.send_half(id, StreamContext::PLAIN), self.recv_half(id, StreamContext::PLAIN))
    }

    pub(crate) fn send_half(&self, id: StreamId, context: StreamContext) -> SendStream {
        SendStream::new(self.0.clone(), id, context)
    }

    pub(crate) fn recv_half(&self, id: StreamId, context: StreamContext) -> RecvStream {
        RecvStream::new(self.0.clone(), id, context)
    }

    /// Opens a stream both ways, once the peer allows one. The peer learns of it with the first write.
    pub async fn open_bi(&self) -> Result<(SendStream, RecvStream), ConnectionError> {
        Ok(self.both_halves(self.open(Dir::Bi).await?))
    }

    /// Opens a stream to the peer, once it allows one.
    pub async fn open_uni(&self) -> Result<SendStream, ConnectionError> {
        Ok(self.send_half(self.open(Dir::Uni).await?, StreamContext::PLAIN))
    }

    /// The next stream that the peer opens both ways.
    pub async fn accept_bi(&self) -> Result<(SendStream, RecvStream), ConnectionError> {
        Ok(self.both_halves(self.accept(Dir::Bi).await?))
    }

    /// Like [`accept_bi`](Self::accept_bi), if a stream is waiting.
    pub fn try_accept_bi(&self) -> Option<(SendStream, RecvStream)> {
        let id = self.0.lock().core.accept(Dir::Bi)?;
        Some(self.both_halves(id))
    }

    /// The next stream that the peer opens towards us.
    pub async fn accept_uni(&self) -> Result<RecvStream, ConnectionError> {
        Ok(self.recv_half(self.accept(Dir::Uni).await?, StreamContext::PLAIN))
    }

    /// Like [`SendStream::set_priority`], for a stream whose handle is elsewhere. It does nothing
    /// unless the stream is open.
    pub fn set_stream_priority(&self, stream: StreamId, priority: i32) {
        self.0.lock().core.send_stream(stream).set_priority(priority);
    }

    /// Whether the peer takes RESET_STREAM_AT frames, so that a
    /// [reliable boundary](SendStream::set_reliable_boundary) holds.
    pub fn can_reset_reliably(&self) -> bool {
        self.0.lock().core.can_reset_reliably()
    }

    /// Sets how many bidirectional streams the peer may have open. A lower number takes effect as
    /// streams close.
    pub fn set_max_concurrent_bi_streams(&self, count: u32) {
        self.0.update_and_wake(|state| state.core.set_max_concurrent_streams(Dir::Bi, count));
    }

    /// The same for unidirectional streams.
    pub fn set_max_concurrent_uni_streams(&self, count: u32) {
        self.0.update_and_wake(|state| state.core.set_max_concurrent_streams(Dir::Uni, count));
    }

    /// Replaces [`connection_window`](crate::TransportConfig::connection_window). A smaller one
    /// takes effect as the peer uses up its credit.
    pub fn set_receive_window(&self, window: Window) {
        self.0.update_and_wake(|state| state.core.set_receive_window(window));
    }

    /// Replaces [`stream_window`](crate::TransportConfig::stream_window), for open streams too.
    /// A new stream begins with the credit that the handshake has announced.
    pub fn set_stream_receive_window(&self, window: Window) {
        self.0.update_and_wake(|state| state.core.set_stream_receive_window(window));
    }

    /// Replaces [`send_buffer`](crate::TransportConfig::send_buffer).
    pub fn set_send_window(&self, bytes: u64) {
        self.0.update_and_wake(|state| state.core.set_send_window(bytes));
    }

    /// Sends an unreliable datagram (RFC 9221), once there is room in the queue.
    ///
    /// # Errors
    ///
    /// If it exceeds [`max_datagram_size`](Self::max_datagram_size), if an end takes no datagrams,
    /// or if the connection has ended.
    #[doc(alias("send_datagram_wait"))]
    pub async fn send_datagram(&self, data: Bytes) -> Result<(), SendDatagramError> {
        let attempt = |core: &mut eddy_core::Connection| {
            // `next` reports the end of the connection.
            let queued = core.error().is_none().then(|| core.send_datagram(data.clone()))?;
            (queued != Err(eddy_core::SendDatagramError::Blocked)).then_some(queued)
        };
        self.next(Signal::DatagramSpace, attempt).await?.map_err(SendDatagramError::of_core)
    }

    /// Like [`send_datagram`](Self::send_datagram), but it does not wait: a full queue drops its
    /// oldest datagrams. This is quinn's `send_datagram`.
    pub fn send_datagram_now(&self, data: Bytes) -> Result<(), SendDatagramError> {
        self.0.update_and_wake(|State { core, .. }| match core.error() {
            Some(error) => Err(error.clone().into()),
            None => core.send_datagram_now(data).map_err(SendDatagramError::of_core),
        })
    }

    /// How large a datagram can be queued without waiting, and without dropping another.
    pub fn datagram_send_buffer_space(&self) -> usize {
        self.0.lock().core.datagram_send_buffer_space()
    }

    /// The next unreliable datagram. If they are not read in time, the oldest are dropped.
    pub async fn read_datagram(&self) -> Result<Bytes, ConnectionError> {
        self.next(Signal::Datagram, eddy_core::Connection::recv_datagram).await
    }

    /// Like [`read_datagram`](Self::read_datagram), and says whether it came as early data, which
    /// an attacker can replay.
    pub async fn read_datagram_with_info(&self) -> Result<ReceivedDatagram, ConnectionError> {
        self.next(Signal::Datagram, eddy_core::Connection::recv_datagram_with_info).await
    }

    /// The largest datagram that can be sent now, if any can. It follows the path's MTU.
    pub fn max_datagram_size(&self) -> Option<usize> {
        self.0.lock().core.max_datagram_size()
    }

    /// Waits until the handshake is complete. Only a connection
    /// [with early data](crate::Connecting::with_early_data) has to wait.
    pub async fn handshake(&self) -> Result<(), ConnectionError> {
        self.next(Signal::Handshake, |core| core.is_connected().then_some(())).await
    }

    /// Waits until the peer has acknowledged or stopped every stream that has been finished.
    pub async fn delivered(&self) -> Result<(), ConnectionError> {
        self.next(Signal::Delivered, |core| (!core.is_delivering()).then_some(())).await
    }

    /// Ends the connection at once. Data that the peer has not acknowledged may be lost.
    pub fn close(&self, code: VarInt, reason: &[u8]) {
        self.0.update_and_wake(|state| state.core.close(self.0.now(), code, reason));
    }

    /// Ends the connection once the peer has acknowledged all that has been written, finished or
    /// reset. It fails if the connection is lost before that. Cancelling it stops the waiting, but
    /// not the closing.
    pub async fn close_gracefully(
        &self,
        code: VarInt,
        reason: &[u8],
    ) -> Result<(), ConnectionError> {
        self.0.update_and_wake(|state| state.core.close_when_flushed(code, reason));
        let error = self.closed().await;
        if self.0.lock().core.is_flushed() { Ok(()) } else { Err(error) }
    }

    /// Waits until the connection has ended, and says why.
    pub async fn closed(&self) -> ConnectionError {
        self.0.wait(Signal::Closed, |state| state.core.error().cloned()).await
    }

    /// Why the connection has ended, if it has.
    pub fn close_reason(&self) -> Option<ConnectionError> {
        self.0.update_and_wake(|state| {
            state.notice_suspend(|| self.0.now());
            state.core.error().cloned()
        })
    }

    /// Moves a client to another of its endpoint's sockets. See [`Endpoint::bind`]. It moves back
    /// if the server does not answer there.
    ///
    /// [`Endpoint::bind`]: crate::Endpoint::bind
    pub fn migrate(&self, local: SocketAddr) -> Result<(), MigrateError> {
        let route = Route { local: canonical(local), remote: self.remote_address() };
        if !self.0.environment.bindings.serve(route) {
            return Err(MigrateError::InvalidAddress);
        }
        self.0.update_and_wake(|state| state.core.migrate(self.0.now(), route.local))
    }

    /// Updates the keys now, without waiting for the cipher's limit. Returns false if it is too soon
    /// after the handshake or the last update.
    #[doc(alias("force_key_update"))]
    pub fn update_keys(&self) -> bool {
        self.0.update_and_wake(|state| state.core.update_keys(self.0.now()))
    }

    /// Sends to an unused connection ID from now on. Returns false if the peer has issued none.
    pub fn rotate_connection_id(&self) -> bool {
        self.0.update_and_wake(|state| state.core.rotate_connection_id())
    }

    /// Which end this is.
    pub fn side(&self) -> Side {
        self.0.lock().core.side()
    }

    /// The peer's present address, on the oldest path that works.
    pub fn remote_address(&self) -> SocketAddr {
        self.0.lock().core.route().remote
    }

    /// This end's address on that path. A client whose socket is on a wildcard address may not know.
    pub fn local_ip(&self) -> Option<IpAddr> {
        Some(self.0.lock().core.route().local.ip()).filter(|ip| !ip.is_unspecified())
    }

    /// A number that clones share, and that no other connection has while this one has a handle.
    pub fn stable_id(&self) -> usize {
        std::ptr::from_ref(self.shared()).addr()
    }

    /// The negotiated version.
    pub fn version(&self) -> Version {
        self.0.lock().core.version()
    }

    /// Its arm in the server's [`Experiment`](crate::Experiment), or else
    /// [`Arm::DEFAULT`](crate::Arm::DEFAULT).
    pub fn arm(&self) -> String {
        self.0.lock().core.arm().into()
    }

    /// The negotiated application protocol.
    #[doc(alias("handshake_data"))]
    pub fn alpn(&self) -> Option<Vec<u8>> {
        self.0.lock().core.alpn().map(Vec::from)
    }

    /// On a server, the name that the client asked for.
    pub fn server_name(&self) -> Option<String> {
        self.0.lock().core.server_name().map(String::from)
    }

    /// The peer's certificate chain, its own first.
    #[doc(alias("peer_identity"))]
    pub fn peer_certificates(&self) -> Option<Vec<CertificateDer<'static>>> {
        self.0.lock().core.peer_certificates().map(Vec::from)
    }

    /// The negotiated cipher suite.
    pub fn cipher_suite(&self) -> Option<rustls::CipherSuite> {
        self.0.lock().core.cipher_suite()
    }

    /// Fills `output` with secret bytes that the peer gets too, for the same `label`, `context` and
    /// length (RFC 8446 §7.5).
    ///
    /// # Errors
    ///
    /// Before the [handshake](Self::handshake) is complete, or if a length is out of range.
    pub fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.0.lock().core.export_keying_material(output, label, context)
    }

    /// The smoothed round-trip time.
    pub fn rtt(&self) -> Duration {
        self.0.lock().core.rtt()
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        self.0.lock().core.stats()
    }
}
