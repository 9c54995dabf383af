//! How a connection comes to be: from its first packet until the handshake is confirmed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;

use super::state::{HANDSHAKE_PATH, State};
use super::{careful_resume, extension, path_manager};
use crate::cid::{LocalCids, RemoteCids, RemoteId};
use crate::config::{ClientConfig, ServerConfig};
use crate::crypto::keys::{ReadKeys, TAG_LEN};
use crate::crypto::retry;
use crate::error::{ConnectionError, ErrorCode, TransportError};
use crate::event::{Event, push_event};
use crate::handshake::parameters::{self, HandshakeIds};
use crate::handshake::{Client, Handshake, Role, Stage};
use crate::observe::{Observation, Parameters};
use crate::path::Path;
use crate::path::validation::AmplificationLimit;
use crate::registry::{Registration, Registry};
use crate::stats::ZeroRtt;
use crate::token::{MAX_TOKEN_LEN, TokenContext};
use crate::types::{ConnectionId, Epoch, PathId, Route, Side};
use crate::version::{Version, reserved_version};
use crate::wire::header::{Invariant, LongHeader, decode_versions};
use crate::wire::params::{Limits, PreferredAddress, TransportParameters};

/// What an endpoint has learnt from a client's first packet.
pub(crate) struct InitialPacketInfo {
    pub(crate) route: Route,
    pub(crate) version: Version,
    pub(crate) source: ConnectionId,
    pub(crate) original_destination: ConnectionId,
    pub(crate) retry_source: Option<ConnectionId>,
    pub(crate) address_validated: bool,
}

impl InitialPacketInfo {
    /// The Destination Connection ID of the packet.
    pub(crate) fn destination(&self) -> ConnectionId {
        self.retry_source.unwrap_or(self.original_destination)
    }
}

pub(super) fn client(
    registry: Arc<Registry>,
    config: ClientConfig,
    name: ServerName<'static>,
    route: Route,
    now: Instant,
) -> Result<State, rustls::Error> {
    let mut registration = Registration::new(registry);
    let ids = HandshakeIds {
        local: registration.new_id(),
        remote: None,
        original_destination: registration.registry.random().into(),
        retry_source: None,
    };
    let transport = config.transport.clone();
    let (client, version) = Client::new(config, name, route.remote.port());
    let params = parameters::local(
        Side::Client,
        &transport,
        &ids,
        u16::from_le_bytes(registration.registry.random()),
    );
    let handshake = handshake(Role::Client(client), version, ids, params, &registration);
    let path = Path::new(PathId::FIRST, route, AmplificationLimit::Unlimited, &transport, now);
    let mut state =
        State::new(transport, registration, handshake, LocalCids::new([ids.local]), path, now);
    extension::start(&mut state, now);
    start(&mut state, now)?;
    Ok(state)
}

pub(super) fn server(
    mut registration: Registration,
    config: Arc<ServerConfig>,
    contact: InitialPacketInfo,
    client_keys: ReadKeys,
    now: Instant,
) -> State {
    let registry = registration.registry.clone();
    let config = config.assign(|| u64::from_le_bytes(registry.random()));
    let ids = HandshakeIds {
        local: registration.new_id(),
        remote: Some(contact.source),
        original_destination: contact.original_destination,
        retry_source: contact.retry_source,
    };
    let (v4, v6, transport) =
        (config.preferred_address_v4, config.preferred_address_v6, config.transport.clone());
    let preferred_id = (v4.is_some() || v6.is_some()).then(|| registration.new_id());
    let params = TransportParameters {
        reset_token: Some(registration.reset_token(&ids.local)),
        disable_active_migration: !config.migration,
        preferred_address: preferred_id.map(|id| PreferredAddress {
            v4,
            v6,
            id,
            reset_token: registration.reset_token(&id),
        }),
        ..parameters::local(Side::Server, &transport, &ids, u16::from_le_bytes(registry.random()))
    };
    let handshake = handshake(Role::Server(config), contact.version, ids, params, &registration);
    let budget = if contact.address_validated {
        AmplificationLimit::Unlimited
    } else {
        AmplificationLimit::Bytes(0)
    };
    let path = Path::new(PathId::FIRST, contact.route, budget, &transport, now);
    let local_ids = LocalCids::new([ids.local].into_iter().chain(preferred_id));
    let mut state = State::new(transport, registration, handshake, local_ids, path, now);
    state.keyring.accept_initial(contact.version, &ids.initial_key_id(), client_keys);
    state
}

fn handshake(
    role: Role,
    first: Version,
    ids: HandshakeIds,
    params: TransportParameters,
    registration: &Registration,
) -> Handshake {
    let registry = &registration.registry;
    let grease = params.grease.map(|_| reserved_version(u32::from_le_bytes(registry.random())));
    Handshake::new(role, first, ids, params, grease, registry.pool.clone())
}

/// Queues a client's first flight, and opens the way for early data if there can be any.
fn start(state: &mut State, now: Instant) -> Result<(), rustls::Error> {
    observe_parameters(state, Side::Client, now);
    if let Some(remembered) = state.handshake.start(&mut state.keyring)? {
        // RFC 9000 §7.4.1: only these may be used from memory.
        let TransportParameters { limits, reverso_conforming, .. } = remembered;
        let Limits { ack_delay_exponent, max_ack_delay, .. } = Limits::default();
        let limits = Limits { ack_delay_exponent, max_ack_delay, ..limits };
        adopt_limits(
            state,
            TransportParameters { limits, reverso_conforming, ..Default::default() },
            now,
        );
    }
    Ok(())
}

fn adopt_limits(state: &mut State, params: TransportParameters, now: Instant) {
    if !state.streams.configure(state.handshake.version(), &params) {
        state.close_no_error(ConnectionError::EarlyDataRejected, now);
    }
    state.peer = params.into();
    extension::on_peer_parameters(state, now);
}

/// RFC 9000 §6.2.
pub(super) fn on_version_negotiation(state: &mut State, packet: &Invariant<'_>, now: Instant) {
    let handshake = &mut state.handshake;
    let echoes_ours = *packet.destination == *handshake.ids.local
        && *packet.source == *handshake.ids.original_destination;
    let Ok(listed) = decode_versions(packet.rest) else { return };
    let expected = state.lifecycle.is_open() && handshake.is_unanswered();
    if !(expected && echoes_ours && handshake.versions.heeds(&listed)) {
        return;
    }
    let Some(version) = handshake.renegotiate(&listed) else {
        return state.close(ConnectionError::VersionMismatch, None, now);
    };
    tracing::debug!(connection = %handshake.ids.local, %version, "starting again in another version");
    state.resend(HANDSHAKE_PATH, Epoch::Initial, now);
    state.resend(HANDSHAKE_PATH, Epoch::Data, now);
    if let Err(error) = start(state, now) {
        state.close(TransportError::from_tls(error, None).into(), None, now);
    }
}

/// RFC 9000 §17.2.5.2.
pub(super) fn on_retry(state: &mut State, header: &LongHeader<'_>, packet: &[u8], now: Instant) {
    let handshake = &mut state.handshake;
    let Some((token, tag)) = header.token.split_last_chunk::<TAG_LEN>() else { return };
    let original = handshake.ids.original_destination;
    if handshake.is_unanswered()
        && header.version == handshake.version()
        && header.source != original
        && (1..=MAX_TOKEN_LEN).contains(&token.len())
        && *tag == retry::tag(header.version, &original, &packet[..packet.len() - TAG_LEN])
    {
        handshake.on_retry(header.source, token, &mut state.keyring);
        set_remote_id(state, header.source);
        state.resend(HANDSHAKE_PATH, Epoch::Initial, now);
        state.resend(HANDSHAKE_PATH, Epoch::Data, now);
    }
}

/// The peer has chosen the ID that the handshake goes on with (RFC 9000 §7.2).
pub(super) fn set_remote_id(state: &mut State, id: ConnectionId) {
    state.path_ids.with_remote(PathId::FIRST, |ids| *ids = RemoteCids::new(id));
}

/// Returns whether there are new keys.
pub(super) fn on_crypto(
    state: &mut State,
    epoch: Epoch,
    offset: u64,
    data: &[u8],
    now: Instant,
) -> Result<bool, TransportError> {
    let progress = state.handshake.on_crypto(epoch, offset, data, &mut state.keyring)?;
    // RFC 9001 §4.6.2
    let rejected = state.handshake.zero_rtt == ZeroRtt::Rejected;
    if rejected && progress.protocol_changed && state.streams.has_opened() {
        state.close_no_error(ConnectionError::EarlyDataRejected, now);
    }
    if let Some(params) = progress.peer_params {
        if state.side() == Side::Server {
            observe_parameters(state, Side::Client, now);
        }
        observe_parameters(state, Side::Server, now);
        on_peer_params(state, params, now)?;
    }
    if progress.completed && state.lifecycle.is_open() {
        on_complete(state, now);
    }
    Ok(progress.new_keys)
}

fn observe_parameters(state: &mut State, sender: Side, now: Instant) {
    let State { hook, handshake, .. } = state;
    let encoded = match hook.is_set() {
        false => None,
        true if sender == handshake.side() => handshake.own_params_encoded(),
        true => handshake.peer_params_encoded().map(Vec::from),
    };
    if let Some(encoded) = &encoded {
        hook.emit(now, || Observation::Parameters(Parameters { sender, encoded }));
    }
}

fn on_peer_params(
    state: &mut State,
    params: TransportParameters,
    now: Instant,
) -> Result<(), TransportError> {
    path_manager::negotiate(&state.config, &mut state.path_ids, &mut state.spaces, &params)?;
    let (registration, limits) = (&mut state.registration, params.limits);
    state.lifecycle.on_peer_idle_timeout(limits.max_idle_timeout);
    state.paths[HANDSHAKE_PATH].recovery.peer_max_ack_delay =
        Duration::from_millis(limits.max_ack_delay);
    let take_ids = |ids: &mut RemoteCids| {
        ids.set_first_token(params.reset_token, registration);
        let Some(PreferredAddress { id, reset_token, .. }) = params.preferred_address else {
            return Ok(());
        };
        ids.on_new(RemoteId { sequence: 1, id, reset_token: Some(reset_token) }, 0, registration)
    };
    state.path_ids.with_remote(PathId::FIRST, take_ids).transpose()?;
    if let Some(min_delay) = params.min_ack_delay.filter(|_| state.config.ack_frequency) {
        state.ack_requests.enable(min_delay, limits.max_ack_delay * 1000);
    }
    if params.grease_quic_bit && state.config.grease {
        state.fixed_bits = u64::from_le_bytes(registration.registry.random());
    }
    match (state.handshake.side(), state.handshake.zero_rtt) {
        (Side::Server, ZeroRtt::Accepted) => {
            push_event(&mut state.events, Event::EarlyDataAccepted)
        }
        (Side::Client, ZeroRtt::Accepted) if limits.is_below(&state.peer.limits) => {
            return Err(
                ErrorCode::PROTOCOL_VIOLATION.because("early data was accepted under lower limits")
            );
        }
        (Side::Client, ZeroRtt::Rejected) => state.resend(HANDSHAKE_PATH, Epoch::Data, now),
        _ => {}
    }
    adopt_limits(state, params, now);
    Ok(())
}

fn on_complete(state: &mut State, now: Instant) {
    let handshake = &state.handshake;
    let (version, alpn) = (handshake.version(), handshake.agreed().alpn);
    tracing::debug!(connection = %handshake.ids.local, %version, "connected");
    state.hook.emit(now, || Observation::Connected { version, alpn });
    state.registration.end_handshake();
    let id_limit = state.peer.limits.active_connection_id_limit;
    state.path_ids.on_handshake_complete(id_limit, &mut state.registration);
    push_event(&mut state.events, Event::Connected);
    if let Role::Server(config) = &state.handshake.role {
        let registry = &state.registration.registry;
        let token_context = token_context(config, state.paths[HANDSHAKE_PATH].route(), version);
        let keys = registry.secrets.current();
        let token = token_context
            .map(|token_context| keys.token.new_token(registry.random(), token_context));
        state.handshake.announce_done(token);
        confirm(state, now);
    }
}

/// Who a token is for. Its time comes from the clock that TLS checks certificates against.
pub(crate) fn token_context(
    config: &ServerConfig,
    route: Route,
    version: Version,
) -> Option<TokenContext> {
    Some(TokenContext {
        address: route.remote,
        version,
        time: config.tls.time_provider.current_time()?.as_secs(),
    })
}

/// RFC 9001 §4.1.2.
pub(super) fn confirm(state: &mut State, now: Instant) {
    if state.stage() != Stage::Complete {
        return;
    }
    state.handshake.stage = Stage::Confirmed;
    state.peer_validated_us = true;
    state.lifecycle.on_handshake_confirmed();
    state.discard(Epoch::Initial, now);
    state.discard(Epoch::Handshake, now);
    careful_resume::resume(
        &mut state.paths[HANDSHAKE_PATH],
        &state.config,
        &state.registration.registry,
    );
    state.manage_paths(now, |manager| {
        manager.start_mtu_and_ecn_probing(HANDSHAKE_PATH);
        manager.try_preferred_address();
        manager.offer_path();
    });
}
