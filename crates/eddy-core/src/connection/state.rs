//! The parts of a connection, and the few changes that concern several of them at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::careful_resume;
use super::lifecycle::{CloseFrame, Lifecycle};
use super::scheduling::PathScheduler;
use super::sent_frames::{ExtensionFrames, SentFrameRouter, path_and_router};
use super::undecryptable::UndecryptablePackets;
use crate::cid::LocalCids;
use crate::config::TransportConfig;
use crate::crypto::keyring::{Keyring, OneRttKeys};
use crate::datagram::Datagrams;
use crate::error::{ConnectionError, ErrorCode, TransportError};
use crate::event::{Event, push_event};
use crate::extension::ExtensionState;
use crate::handshake::{Handshake, Stage};
use crate::load::Promise;
use crate::observe::{Hook, Observation};
use crate::packet::record::SentFrame;
use crate::path::{Path, PathIds, Paths};
use crate::recovery::ProbeRules;
use crate::registry::Registration;
use crate::space::Spaces;
use crate::space::frequency::AckRequests;
use crate::space::received::Received;
use crate::stats::PathStats;
use crate::stream::Streams;
use crate::types::{Epoch, MIN_DATAGRAM, PacketKind, Side};
use crate::wire::params::{Limits, PreferredAddress, TransportParameters};

/// The most that a 1-RTT packet adds to one DATAGRAM frame's data, beside the connection ID:
/// the header's first byte and fields, the frame's type and length, and the tag.
const DATAGRAM_OVERHEAD: usize = 1 + 6 + 5 + 16;

/// The index of the only path that there is until the handshake is confirmed.
pub(super) const HANDSHAKE_PATH: usize = 0;

/// The peer's transport parameters that are needed after they have been checked.
pub(super) struct Peer {
    pub(super) limits: Limits,
    pub(super) disable_active_migration: bool,
    pub(super) preferred_address: Option<Box<PreferredAddress>>,
}

impl Peer {
    /// The largest UDP payload that it takes.
    pub(super) fn max_datagram(&self) -> usize {
        self.limits.max_udp_payload_size.try_into().unwrap_or(usize::MAX)
    }
}

impl From<TransportParameters> for Peer {
    fn from(params: TransportParameters) -> Self {
        let TransportParameters { limits, disable_active_migration, preferred_address, .. } =
            params;
        Self {
            limits,
            disable_active_migration,
            preferred_address: preferred_address.map(Box::new),
        }
    }
}

pub(super) struct State {
    pub(super) config: Arc<TransportConfig>,
    pub(super) registration: Registration,
    pub(super) promise: Promise,
    pub(super) lifecycle: Lifecycle,
    pub(super) keyring: Keyring,
    pub(super) paths: Paths,
    /// `None` until there is a second path.
    pub(super) scheduler: Option<Box<PathScheduler>>,
    pub(super) path_ids: PathIds,
    pub(super) spaces: Spaces,
    pub(super) handshake: Handshake,
    pub(super) ack_requests: AckRequests,
    pub(super) datagrams: Datagrams,
    pub(super) streams: Streams,
    /// Whether a PING is to be sent, on any path.
    pub(super) ping: bool,
    /// Remembered ones during early data, and the defaults until any are known.
    pub(super) peer: Peer,
    /// Whether a client knows that the server has validated its address (RFC 9002 §6.2.2.1).
    pub(super) peer_validated_us: bool,
    pub(super) undecryptable: UndecryptablePackets,
    /// The frames of the packet being built. Kept for its allocation.
    pub(super) records: Vec<SentFrame>,
    /// The next values of the fixed bit, once the peer lets it vary (RFC 9287).
    pub(super) fixed_bits: u64,
    pub(super) events: VecDeque<Event>,
    pub(super) hook: Hook,
    pub(super) extension: Option<Box<ExtensionState>>,
    pub(super) extension_frames: ExtensionFrames,
}

impl State {
    pub(super) fn new(
        config: Arc<TransportConfig>,
        registration: Registration,
        handshake: Handshake,
        local_ids: LocalCids,
        path: Path,
        now: Instant,
    ) -> Self {
        let (side, ids, registry) = (handshake.side(), handshake.ids, &registration.registry);
        let observer = config
            .observer
            .as_ref()
            .and_then(|factory| factory.observer(side, ids.original_destination, now));
        let mut hook = Hook::new(observer);
        hook.emit(now, || Observation::RouteChosen(path.id, path.route()));
        Self {
            spaces: Spaces::new(config.acks, registry.random::<1>()[0]),
            handshake,
            path_ids: PathIds::new(local_ids, ids.remote.unwrap_or(ids.original_destination)),
            ack_requests: AckRequests::default(),
            datagrams: Datagrams::new(config.datagram_buffer),
            streams: Streams::new(side, &config, registry.pool.clone()),
            ping: false,
            extension_frames: ExtensionFrames::default(),
            promise: Promise::new(registry.load.clone()),
            lifecycle: Lifecycle::new(&config, now),
            keyring: Keyring::default(),
            paths: Paths::new(path),
            scheduler: None,
            peer: TransportParameters::default().into(),
            peer_validated_us: side == Side::Server,
            undecryptable: UndecryptablePackets::default(),
            records: Vec::new(),
            fixed_bits: u64::MAX,
            events: VecDeque::new(),
            hook,
            extension: config.extension.as_deref().and_then(ExtensionState::new),
            registration,
            config,
        }
    }

    #[inline]
    pub(super) fn side(&self) -> Side {
        self.handshake.side()
    }

    #[inline]
    pub(super) fn stage(&self) -> Stage {
        self.handshake.stage
    }

    /// The kind of packet that can be sent in `epoch`, if there are keys for any.
    #[inline]
    pub(super) fn sendable(&self, epoch: Epoch) -> Option<PacketKind> {
        self.keyring.sendable(epoch, self.side())
    }

    /// A path, and where it reports acknowledged and lost frames.
    #[inline]
    pub(super) fn path_and_router(
        &mut self,
        index: usize,
        now: Instant,
    ) -> (&mut Path, SentFrameRouter<'_>) {
        path_and_router!(self, index, now)
    }

    pub(super) fn max_datagram_len(&self) -> Option<usize> {
        let frame_limit = Some(self.peer.limits.max_datagram_frame_size)
            .filter(|_| self.config.datagram_buffer > 0)?;
        // A long header, for early data, adds a version, two lengths, our ID and a length.
        let our_id = self.handshake.ids.local.len();
        let long_header = if self.keyring.one_rtt.is_none() { 8 + our_id } else { 0 };
        let room = |path: &Path| {
            let id_len = self.path_ids.remote(path.id)?.current().len();
            Some(path.recovery.mtu() - DATAGRAM_OVERHEAD - id_len - long_header)
        };
        let smallest = self.paths.open().filter_map(room).min()?;
        Some(smallest.min(frame_limit.checked_sub(5)?.min(1 << 16) as usize))
    }

    #[inline]
    pub(super) fn probe_rules(&self, path: &Path) -> ProbeRules {
        let unblocking_epoch =
            || self.sendable(Epoch::Handshake).map_or(Epoch::Initial, PacketKind::epoch);
        let awaits_confirmation = self.stage() == Stage::Complete;
        let idle_deadline = || self.lifecycle.idle_deadline(self.paths.largest_pto());
        ProbeRules {
            confirmed: self.stage() == Stage::Confirmed,
            awaits_confirmation,
            unblock_server: (!self.peer_validated_us || awaits_confirmation).then(unblocking_epoch),
            can_send: path.budget() >= MIN_DATAGRAM,
            idle_deadline: path.recovery.is_backing_off().then(idle_deadline).flatten(),
        }
    }

    /// Has all that a path has in flight in `epoch` sent again, since it will not arrive.
    pub(super) fn resend(&mut self, index: usize, epoch: Epoch, now: Instant) {
        let (path, mut router) = self.path_and_router(index, now);
        path.recovery.abandon(epoch, &mut router);
    }

    /// RFC 9001 §4.9.
    pub(super) fn discard(&mut self, epoch: Epoch, now: Instant) {
        if self.keyring.discard(epoch) {
            self.resend(HANDSHAKE_PATH, epoch, now);
            self.handshake.streams.discard(epoch);
            // Its numbers stay: an ACK may follow in the packet that ended the epoch.
            if let Some(space) = self.spaces.of_handshake_mut(epoch) {
                space.received = Received::for_handshake();
            }
        }
    }

    /// Called before and after each batch.
    #[inline]
    pub(super) fn expire_previous_keys(&mut self, now: Instant) {
        if let Some(keys) = &mut self.keyring.one_rtt {
            keys.expire_previous(now, || self.paths.largest_pto());
        }
    }

    pub(super) fn path_stats(&self, path: &Path) -> PathStats {
        path.stats(self.path_ids.statuses(path.id))
    }

    #[inline]
    pub(super) fn observe_path(&mut self, index: usize, now: Instant) {
        if self.hook.is_set() {
            let stats = self.path_stats(&self.paths[index]);
            self.hook.emit(now, || Observation::PathUpdated(&stats));
        }
    }

    /// Ends the connection if it is open. Without a `close_frame` the peer is not told.
    pub(super) fn close(
        &mut self,
        error: ConnectionError,
        close_frame: Option<CloseFrame>,
        now: Instant,
    ) {
        if !self.lifecycle.is_open() {
            return;
        }
        tracing::debug!(connection = %self.handshake.ids.local, %error, "closed");
        self.hook.emit(now, || Observation::Closed(&error));
        self.lifecycle.close(error, close_frame, now + self.paths.drain_period());
        self.undecryptable = UndecryptablePackets::default();
        careful_resume::save(&mut self.paths, &self.config, &self.registration.registry);
        push_event(&mut self.events, Event::Closed);
        self.leave_if_drained();
    }

    pub(super) fn close_deferred(&mut self, now: Instant) {
        let close_frame = self.lifecycle.take_deferred_close();
        self.close(ConnectionError::LocallyClosed, close_frame, now);
    }

    pub(super) fn fail(&mut self, error: TransportError, now: Instant) {
        let close_frame = CloseFrame::Transport(error.code(), error.reason());
        self.close(error.into(), Some(close_frame), now);
    }

    /// Ends the connection for a reason that is no fault of the peer's.
    pub(super) fn close_no_error(&mut self, error: ConnectionError, now: Instant) {
        self.close(error, Some(CloseFrame::Transport(ErrorCode::NO_ERROR, "")), now);
    }

    /// Frees the room that the parts keep so that a busy connection need not allocate. Most of a
    /// server's connections are at rest.
    pub(super) fn shrink_to_fit(&mut self, now: Instant) {
        if self.stage() == Stage::Confirmed {
            self.spaces.forget_handshake();
            self.paths.iter_mut().for_each(|path| path.recovery.forget_handshake());
        }
        self.expire_previous_keys(now);
        self.keyring.one_rtt.iter_mut().for_each(OneRttKeys::shrink_to_fit);
        self.spaces.shrink_to_fit();
        self.handshake.streams.shrink_to_fit();
        self.path_ids.shrink_to_fit();
        self.datagrams.shrink_to_fit();
        self.streams.shrink_to_fit();
        self.paths.iter_mut().for_each(|path| path.recovery.shrink_to_fit(now));
        self.registration.shrink_to_fit();
        self.records = Vec::new();
        self.events.shrink_to_fit();
    }

    pub(super) fn leave_if_drained(&mut self) {
        if self.lifecycle.is_drained() {
            self.registration.leave();
        }
    }
}
