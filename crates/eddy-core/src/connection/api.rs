//! What the application and the I/O loop see of a connection.

use std::any::Any;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use rustls::pki_types::{CertificateDer, ServerName};

use super::inbound::Inbound;
use super::lifecycle::CloseFrame;
use super::path_manager::MigrateError;
use super::setup::{self, InitialPacketInfo};
use super::state::State;
use super::{extension, outbound, timers};
use crate::config::{Arm, ClientConfig, ServerConfig, Window};
use crate::crypto::exporter::ExportKeyingMaterialError;
use crate::crypto::keys::ReadKeys;
use crate::error::{ConnectionError, ErrorCode};
use crate::event::Event;
use crate::extension::{Extension, ExtensionError, View};
use crate::handshake::{Role, Stage};
use crate::io::{Batch, Transmit};
use crate::observe::Observation;
use crate::registry::{Registration, Registry};
use crate::stats::{Stats, ZeroRtt};
use crate::types::{ConnectionHandle, PacketKind, Route, Side, VarInt};
use crate::version::Version;

/// One QUIC connection, without I/O. An [`Endpoint`](crate::Endpoint) makes it.
///
/// Its driver gives it datagrams with [`handle_batch`] and the passing of time with
/// [`handle_timeout`]. After either, and after the application has used it, the driver calls
/// [`poll_transmit`] and [`poll_event`] until they give `None`, and sets its timer to
/// [`poll_timeout`]. The `now` of successive calls must not go back.
///
/// [`handle_batch`]: Self::handle_batch
/// [`handle_timeout`]: Self::handle_timeout
/// [`poll_transmit`]: Self::poll_transmit
/// [`poll_event`]: Self::poll_event
/// [`poll_timeout`]: Self::poll_timeout
pub struct Connection {
    pub(super) state: Box<State>,
    /// Whether its shard is going to give it a turn, or has yet to be given the connection.
    pub(crate) is_scheduled: bool,
}

/// Driving it.
impl Connection {
    pub(crate) fn client(
        registry: Arc<Registry>,
        config: ClientConfig,
        name: ServerName<'static>,
        route: Route,
        now: Instant,
    ) -> Result<Self, rustls::Error> {
        Ok(Self {
            state: Box::new(setup::client(registry, config, name, route, now)?),
            is_scheduled: true,
        })
    }

    pub(crate) fn server(
        registration: Registration,
        config: Arc<ServerConfig>,
        contact: InitialPacketInfo,
        client_keys: ReadKeys,
        now: Instant,
    ) -> Self {
        Self {
            state: Box::new(setup::server(registration, config, contact, client_keys, now)),
            is_scheduled: true,
        }
    }

    /// Returns whether `batch` held an authentic packet.
    pub(crate) fn receive(&mut self, now: Instant, batch: Batch<'_>) -> bool {
        Inbound::receive(&mut self.state, batch, now)
    }

    /// The name under which the endpoint dispatches this connection's datagrams.
    pub fn handle(&self) -> ConnectionHandle {
        self.state.registration.handle
    }

    /// Processes datagrams that are addressed to one connection ID, as
    /// [`Endpoint::dispatch`](crate::Endpoint::dispatch) gives them. Larger batches cost less for each.
    pub fn handle_batch(&mut self, now: Instant, batch: Batch<'_>) {
        Inbound::receive(&mut self.state, batch, now);
    }

    /// Acts on the timers that have expired. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Instant) {
        timers::expire(&mut self.state, now);
    }

    /// Writes a burst of up to `max_datagrams` to `buf`, which should hold 64 KiB. In less than
    /// 1200 bytes nothing is written.
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        max_datagrams: usize,
        buf: &mut [u8],
    ) -> Option<Transmit> {
        self.state.account_buffers(now);
        if self.state.lifecycle.has_deferred_close()
            && self.is_flushed()
            && !self.has_unsent_datagrams()
        {
            self.state.close_deferred(now);
        }
        let mut transmit = |state: &mut State| outbound::transmit(state, buf, max_datagrams, now);
        match self.state.extension {
            None => transmit(&mut self.state),
            Some(_) => extension::around_transmit(&mut self.state, now, transmit),
        }
    }

    /// Whether there may be something to send or to report. If not, a driver need not be woken
    /// after the application has used the connection.
    pub fn needs_polling(&self) -> bool {
        let state = &self.state;
        !state.events.is_empty()
            || state.has_frames(PacketKind::OneRtt)
            || state.lifecycle.has_deferred_close()
            || state.streams.has_events()
            || state.paths.iter().any(|path| path.addresses.deadline().is_some())
            || state.extension.as_ref().is_some_and(|extension| extension.needs_poll)
            || state.is_overcounted()
    }

    /// Asks its [`Shard`](crate::Shard) for a turn, if it [needs](Self::needs_polling) one. To be
    /// called after the application has used the connection. Returns the shard's driver, if that
    /// must be woken.
    #[must_use = "the driver must be woken"]
    pub fn schedule(&mut self) -> Option<Waker> {
        (!self.is_scheduled && self.needs_polling()).then(|| self.schedule_now())?
    }

    /// Like [`schedule`](Self::schedule), for work that only the connection's owner knows of.
    #[must_use = "the driver must be woken"]
    pub fn schedule_now(&mut self) -> Option<Waker> {
        if std::mem::replace(&mut self.is_scheduled, true) {
            return None;
        }
        self.state.registration.registry.work.push(self.handle())
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    pub fn poll_timeout(&self) -> Option<Instant> {
        timers::next(&self.state)
    }

    /// The next thing that the application should know.
    pub fn poll_event(&mut self) -> Option<Event> {
        let state = &mut *self.state;
        (state.events.pop_front())
            .or_else(|| state.streams.poll_event())
            .or_else(|| state.datagrams.take_space_signal().then_some(Event::DatagramSpace))
    }

    /// Whether no packet has come for a while, so that the connection has freed its spare memory.
    /// A driver may do the same.
    pub fn is_resting(&self) -> bool {
        self.state.lifecycle.is_resting()
    }

    /// Whether the connection has ended and owes the peer nothing more. Its socket may be closed.
    pub fn is_silent(&self) -> bool {
        self.state.lifecycle.is_silent()
    }

    /// Whether the connection has ended and no late packet is expected. The driver is then done.
    pub fn is_drained(&self) -> bool {
        self.state.lifecycle.is_drained()
    }
}

/// Using it.
impl Connection {
    /// Replaces [`connection_window`](crate::TransportConfig::connection_window). A smaller one
    /// takes effect as the peer uses up its credit.
    pub fn set_receive_window(&mut self, window: Window) {
        self.state.streams.set_receive_window(window);
    }

    /// Replaces [`stream_window`](crate::TransportConfig::stream_window), for open streams too.
    /// A new stream begins with the credit that the handshake has announced.
    pub fn set_stream_receive_window(&mut self, window: Window) {
        self.state.streams.set_stream_receive_window(window);
    }

    /// Replaces [`send_buffer`](crate::TransportConfig::send_buffer).
    pub fn set_send_window(&mut self, bytes: u64) {
        self.state.set_send_buffer(bytes);
    }

    /// Has the peer acknowledge something.
    pub fn ping(&mut self) {
        self.state.ping = true;
    }

    /// Updates the keys (RFC 9001 §6). Returns false if it is too soon after the handshake or
    /// the last update.
    pub fn update_keys(&mut self, now: Instant) -> bool {
        let state = &mut *self.state;
        let keys =
            state.keyring.one_rtt.as_mut().filter(|_| state.handshake.stage == Stage::Confirmed);
        let Some(keys) = keys else { return false };
        let updated = keys.try_update(now, state.paths.largest_pto());
        if updated {
            state.hook.emit(now, || Observation::KeysUpdated(keys.updates()));
        }
        state.ping = true;
        updated
    }

    /// Sends to an unused connection ID from now on. Returns false if the peer has issued none.
    pub fn rotate_connection_id(&mut self) -> bool {
        let state = &mut *self.state;
        let (id, route) = (state.paths.primary().id, state.paths.primary().route());
        state.stage() == Stage::Confirmed
            && state.path_ids.with_remote(id, |ids| ids.rotate(route, &mut state.registration))
                == Some(true)
    }

    /// Moves a client to another `local` address. It moves back if the server does not answer there.
    ///
    /// # Errors
    ///
    /// On a server, before the handshake is [confirmed](Self::is_confirmed), if the server forbids
    /// it, or while it has issued no unused connection ID.
    pub fn migrate(&mut self, now: Instant, local: SocketAddr) -> Result<(), MigrateError> {
        self.state.manage_paths(now, |manager| manager.move_client(local))
    }

    /// Ends the connection at once: data that is not [flushed](Self::is_flushed) may be lost.
    /// The peer gets the first 256 bytes of `reason`.
    pub fn close(&mut self, now: Instant, code: VarInt, reason: &[u8]) {
        self.state.close(
            ConnectionError::LocallyClosed,
            Some(CloseFrame::application(code, reason)),
            now,
        );
    }

    pub(crate) fn handle_socket_failure(&mut self, now: Instant) {
        let frame = CloseFrame::application(VarInt::default(), b"the socket has failed");
        self.state.close(ConnectionError::SocketFailed, Some(frame), now);
    }

    /// Ends the connection once it is [flushed](Self::is_flushed) and has sent its datagrams.
    pub fn close_when_flushed(&mut self, code: VarInt, reason: &[u8]) {
        self.state.lifecycle.defer_close().frame = CloseFrame::application(code, reason);
    }

    /// Says that the application is done with the connection. It ends once it is flushed, and at
    /// the `deadline` at the latest. The code is 0, or that of an earlier
    /// [`close_when_flushed`](Self::close_when_flushed).
    pub fn release(&mut self, deadline: Instant) {
        self.state.lifecycle.defer_close().deadline = Some(deadline);
    }

    /// Ends a server's connection with CONNECTION_REFUSED.
    pub fn refuse(&mut self, now: Instant) {
        let close_frame = CloseFrame::Transport(ErrorCode::CONNECTION_REFUSED, "");
        self.state.close(ConnectionError::LocallyClosed, Some(close_frame), now);
    }

    /// Lets the application act on this connection's [extension](crate::extension), also after the
    /// connection's end. `None` if there is no `E`, or if `action` fails, which closes the
    /// connection.
    pub fn with_extension<E: Extension, T>(
        &mut self,
        now: Instant,
        action: impl FnOnce(&mut E, &mut View<'_>) -> Result<T, ExtensionError>,
    ) -> Option<T> {
        self.state.extension.as_mut()?.needs_poll = true;
        extension::call_on_primary(&mut self.state, now, |extension, view| {
            let extension = (extension as &mut dyn Any).downcast_mut();
            extension.map(|extension| action(extension, view)).transpose()
        })?
    }
}

/// Looking at it.
impl Connection {
    /// Which end this is.
    pub fn side(&self) -> Side {
        self.state.side()
    }

    /// The version in use. It may change until the handshake is complete.
    pub fn version(&self) -> Version {
        self.state.handshake.version()
    }

    /// Its arm in the server's [`Experiment`](crate::Experiment), or else [`Arm::DEFAULT`].
    pub fn arm(&self) -> &str {
        match &self.state.handshake.role {
            Role::Server(config) => config.arm.as_deref().unwrap_or(Arm::DEFAULT),
            Role::Client(_) => Arm::DEFAULT,
        }
    }

    /// The addresses of the primary path: the oldest one that works.
    pub fn route(&self) -> Route {
        self.state.paths.primary().route()
    }

    /// The primary path's smoothed round-trip time.
    pub fn rtt(&self) -> Duration {
        self.state.paths.primary().recovery.rtt.smoothed()
    }

    /// The least RTT that any path has had.
    pub(crate) fn min_rtt(&self) -> Duration {
        self.state.paths.iter().map(|path| path.recovery.rtt.min()).min().unwrap_or_default()
    }

    /// Whether the handshake has been completed.
    pub fn is_connected(&self) -> bool {
        self.state.stage() > Stage::Running
    }

    /// Whether the handshake is known to be complete at both ends (RFC 9001 §4.1.2).
    pub fn is_confirmed(&self) -> bool {
        self.state.stage() == Stage::Confirmed
    }

    /// What has become of early data. While it is pending or accepted, streams work before the
    /// handshake is complete.
    pub fn zero_rtt(&self) -> ZeroRtt {
        self.state.handshake.zero_rtt
    }

    /// Whether the peer has acknowledged all stream data written, and every finish and reset.
    pub fn is_flushed(&self) -> bool {
        self.state.streams.send_streams.is_flushed()
    }

    /// Whether the peer has yet to acknowledge, or stop, a stream that has been finished.
    pub fn is_delivering(&self) -> bool {
        self.state.streams.send_streams.is_delivering()
    }

    /// Why the connection has ended, if it has.
    pub fn error(&self) -> Option<&ConnectionError> {
        self.state.lifecycle.error()
    }

    /// The negotiated application protocol.
    pub fn alpn(&self) -> Option<&[u8]> {
        self.state.handshake.agreed().alpn
    }

    /// On a server, the name that the client asked for.
    pub fn server_name(&self) -> Option<&str> {
        self.state.handshake.agreed().server_name
    }

    /// The peer's certificate chain, its own first.
    pub fn peer_certificates(&self) -> Option<&[CertificateDer<'static>]> {
        self.state.handshake.agreed().certificates
    }

    /// The negotiated cipher suite.
    pub fn cipher_suite(&self) -> Option<rustls::CipherSuite> {
        self.state.handshake.agreed().suite
    }

    /// Fills `output` with secret bytes that the peer gets too, for the same `label`, `context` and
    /// length (RFC 8446 §7.5).
    ///
    /// # Errors
    ///
    /// Before the handshake is complete, or if a length is out of range.
    pub fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.state.handshake.export_keying_material(output, label, context)
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        let (state, handshake) = (&self.state, &self.state.handshake);
        Stats {
            key_updates: state.keyring.one_rtt.as_ref().map_or(0, |keys| keys.updates()),
            resumed: handshake.agreed().resumed,
            retried: handshake.ids.retry_source.is_some(),
            zero_rtt: handshake.zero_rtt,
            paths: self.paths(),
            buffer_memory: state.registration.buffer_memory(),
            datagram_bytes_received: state.datagrams.bytes_received,
            datagram_bytes_sent: state.datagrams.bytes_sent,
            ..state.streams.stats()
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Connection"))
            .field("handle", &self.handle())
            .field("side", &self.side())
            .field("version", &self.version())
            .field("route", &self.route())
            .finish_non_exhaustive()
    }
}
