//! Finds the connection for each datagram, and begins new ones (RFC 9000 §5.2).

mod admission;
mod incoming;
mod stateless;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustls::pki_types::ServerName;

use crate::config::{ClientConfig, EndpointConfig, ServerConfig};
use crate::connection::Connection;
use crate::error::ConnectError;
use crate::io::Batch;
use crate::load::{EndpointStats, MemoryBudget};
use crate::packet::open::authenticate_initial;
use crate::registry::{Address, Registry};
use crate::types::{ConnectionHandle, ConnectionId, MIN_DATAGRAM, PacketKind, Route, Side};
use crate::wire::header::{self, Invariant, LongHeader};
use admission::{Admission, Verdict};
pub use incoming::Incoming;
use stateless::RateLimit;

/// RFC 9000 §7.2.
const MIN_FIRST_DESTINATION: usize = 8;

/// What to do with some of a batch's datagrams.
#[derive(Debug)]
#[non_exhaustive]
pub enum Dispatch<'a> {
    /// Give them to this connection's [`handle_batch`](Connection::handle_batch).
    Deliver(ConnectionHandle, Batch<'a>),
    /// One has begun this connection, which has already processed it.
    Accept(Connection),
    /// One is the first of a new client, about which the caller decides. Only
    /// [`screen`](Endpoint::screen) says this.
    Incoming(Box<Incoming>, Batch<'a>),
    /// Send this datagram back over the batch's route.
    Respond(Vec<u8>),
    /// Give them to the [shard](Endpoint::shards) with this index.
    Forward(usize, Batch<'a>),
    /// One is part of a client's first flight, and may cost a key exchange and a signature. Give
    /// it to [`dispatch`](Endpoint::dispatch) or [`screen`](Endpoint::screen) when there is time.
    /// Only [`triage`](Endpoint::triage) says this.
    Postpone(Batch<'a>),
}

/// The state that connections on one socket share, without I/O.
///
/// It does not own its connections, and dropping one removes it. A [`Shard`](crate::Shard) adds
/// the connections, their timers and the order in which they send.
pub struct Endpoint {
    pub(crate) registry: Arc<Registry>,
    /// The registries of every shard, this one included.
    pub(crate) registries: Arc<[Arc<Registry>]>,
    server: Option<Arc<ServerConfig>>,
    admission: Admission,
    answers: RateLimit,
}

impl Endpoint {
    /// The most shards that one server may have.
    pub const MAX_SHARDS: usize = 1024;

    /// With a `server` configuration it accepts connections too.
    pub fn new(config: &EndpointConfig, server: Option<ServerConfig>) -> Self {
        Self::shards(config, server, 1).remove(0)
    }

    /// `count` endpoints for the same addresses, from 1 to [`MAX_SHARDS`](Self::MAX_SHARDS). They
    /// share their limits and secrets, and nothing that an established connection's packets touch.
    ///
    /// A datagram belongs to the shard whose index is the last two bytes of its destination
    /// connection ID, as a big-endian number, modulo `count`. Any other shard
    /// [forwards](Dispatch::Forward) it.
    pub fn shards(
        config: &EndpointConfig,
        server: Option<ServerConfig>,
        count: usize,
    ) -> Vec<Self> {
        let registries = Registry::for_shards(config, count.clamp(1, Self::MAX_SHARDS));
        let admission = Admission::default();
        let shard = |registry: &Arc<Registry>| {
            let mut shard = Self {
                registry: registry.clone(),
                registries: registries.clone(),
                server: None,
                admission: admission.clone(),
                answers: RateLimit::default(),
            };
            shard.set_server_config(server.clone());
            shard
        };
        registries.iter().map(shard).collect()
    }

    /// Changes how new connections are accepted. With `None` they are ignored.
    pub fn set_server_config(&mut self, server: Option<ServerConfig>) {
        if let Some(server) = &server {
            self.registry.load.limit_buffers(server.max_buffer_memory);
        }
        self.server = server.map(Arc::new);
    }

    /// Refuses every new client from now on, before its handshake, so that it goes elsewhere.
    pub fn drain(&mut self) {
        self.admission.is_draining = true;
    }

    /// The length of the connection IDs that it issues, which short headers do not state.
    pub fn id_len(&self) -> usize {
        self.registry.id_len
    }

    /// The load on all shards together.
    pub fn stats(&self) -> EndpointStats {
        self.registry.load.stats()
    }

    /// The memory limit of all shards, against which an application can count what it holds.
    pub fn memory(&self) -> MemoryBudget {
        MemoryBudget(self.registry.load.clone())
    }

    /// Begins a connection to a server whose certificate must be for `server_name`.
    ///
    /// # Errors
    ///
    /// If the remote address lacks an IP or a port, `server_name` is neither a DNS name nor an IP
    /// address, or the TLS configuration does not allow QUIC.
    pub fn connect(
        &mut self,
        now: Instant,
        config: ClientConfig,
        route: Route,
        server_name: &str,
    ) -> Result<Connection, ConnectError> {
        if !route.has_remote() {
            return Err(ConnectError::InvalidRemoteAddress(route.remote));
        }
        let name = ServerName::try_from(server_name.to_owned());
        let name = name.map_err(|_| ConnectError::InvalidServerName(server_name.into()))?;
        Ok(Connection::client(self.registry.clone(), config, name, route, now)?)
    }

    /// Takes datagrams off the front of `batch`. Call it until it gives `None`.
    pub fn dispatch<'a>(&mut self, now: Instant, batch: &mut Batch<'a>) -> Option<Dispatch<'a>> {
        loop {
            let (incoming, first) = match self.screen(now, batch)? {
                Dispatch::Incoming(incoming, first) => (incoming, first),
                other => return Some(other),
            };
            let mut connection = incoming.accept(now, None);
            if connection.receive(now, first) {
                return Some(Dispatch::Accept(connection));
            }
        }
    }

    /// Like [`dispatch`](Self::dispatch), but it leaves the decision about each
    /// [new client](Dispatch::Incoming) to the caller.
    pub fn screen<'a>(&mut self, now: Instant, batch: &mut Batch<'a>) -> Option<Dispatch<'a>> {
        self.next(now, batch, false)
    }

    /// Like [`dispatch`](Self::dispatch), but it [postpones](Dispatch::Postpone) new clients, so
    /// that a burst of them need not hold up established connections.
    pub fn triage<'a>(&mut self, now: Instant, batch: &mut Batch<'a>) -> Option<Dispatch<'a>> {
        self.next(now, batch, self.server.is_some())
    }

    /// Frees the spare receive buffers that have not been needed since the last call. Returns
    /// whether any are left, for another call in a few seconds.
    pub fn release_memory(&mut self) -> bool {
        self.registry.pool.trim()
    }

    fn next<'a>(
        &mut self,
        now: Instant,
        batch: &mut Batch<'a>,
        postpones: bool,
    ) -> Option<Dispatch<'a>> {
        loop {
            let first = batch.datagrams().next()?;
            let (id, count) = self.destination(first, batch);
            if let Some(handle) = id.and_then(|id| self.registry.find(Address::Id(id))) {
                return Some(Dispatch::Deliver(handle, batch.split_to(count)));
            }
            if let Some(handle) = reset_in(first).and_then(|reset| self.registry.find(reset)) {
                return Some(Dispatch::Deliver(handle, batch.split_to(1)));
            }
            let shard = self.registry.shard;
            let owner = id.and_then(|id| shard.owner_of(&id));
            if let Some(owner) = owner.filter(|&owner| owner != shard.index) {
                return Some(self.forward(owner, batch.split_to(count)));
            }
            let datagram = batch.split_to(1);
            let dispatch = match header::is_long(datagram.data) {
                true if postpones => Some(Dispatch::Postpone(datagram)),
                true => self.on_first_flight(id, datagram, now),
                false => id.and_then(|id| self.on_stray(id, datagram, now)),
            };
            if dispatch.is_some() {
                return dispatch;
            }
        }
    }

    /// The ID that a batch's `first` datagram is sent to, and how many in a row are.
    fn destination(&self, first: &[u8], batch: &Batch<'_>) -> (Option<ConnectionId>, usize) {
        let id_len = self.registry.id_len;
        let Some(id) = header::short_destination(first, id_len) else {
            let long = Invariant::decode(first).ok().filter(|_| header::is_long(first));
            return (long.and_then(|long| ConnectionId::new(long.destination)), 1);
        };
        let same = |datagram: &&[u8]| header::short_destination(datagram, id_len) == Some(id);
        (ConnectionId::new(id), batch.datagrams().take_while(same).count())
    }

    fn forward<'a>(&self, shard: usize, batch: Batch<'a>) -> Dispatch<'a> {
        self.registry.counters().forwarded.fetch_add(batch.datagrams().len() as u64, Relaxed);
        Dispatch::Forward(shard, batch)
    }

    /// Deals with a short-header datagram that belongs to no connection of this shard.
    fn on_stray<'a>(
        &mut self,
        id: ConnectionId,
        datagram: Batch<'a>,
        now: Instant,
    ) -> Option<Dispatch<'a>> {
        let reset = reset_in(datagram.data).filter(|_| self.answers.allows(now))?;
        // A peer's stateless reset has no ID of ours, and so may come to any shard.
        match self.registries.iter().position(|registry| registry.find(reset).is_some()) {
            Some(shard) => Some(self.forward(shard, datagram)),
            None => {
                stateless::reset(&self.registry, &id, datagram.data.len()).map(Dispatch::Respond)
            }
        }
    }

    /// Deals with a long-header datagram that has none of our IDs.
    fn on_first_flight<'a>(
        &mut self,
        id: Option<ConnectionId>,
        datagram: Batch<'a>,
        now: Instant,
    ) -> Option<Dispatch<'a>> {
        if let Some(handle) = id.and_then(|id| self.registry.find(Address::FirstFlight(id))) {
            return Some(Dispatch::Deliver(handle, datagram));
        }
        let (registry, data) = (&self.registry, &*datagram.data);
        let config = self.server.clone().filter(|_| data.len() >= MIN_DATAGRAM)?;
        let offer = Invariant::decode(data).ok().filter(|offer| !offer.is_version_negotiation())?;
        if !config.versions.iter().any(|version| version.number() == offer.version) {
            let answer = || {
                Dispatch::Respond(stateless::version_negotiation(
                    registry,
                    &offer,
                    &config.versions,
                ))
            };
            return self.answers.allows(now).then(answer);
        }
        let initial = LongHeader::decode(data).ok()?;
        if initial.kind != Some(PacketKind::Initial)
            // After a Retry the ID is ours, and a load balancer may have asked for a shorter one.
            || initial.destination.len() < MIN_FIRST_DESTINATION.min(registry.id_len)
        {
            return None;
        }
        let opened = authenticate_initial(&initial, data, &initial.destination, Side::Client);
        // A client may answer a refusal with a close of its own (RFC 9000 §10.2.2).
        let keys = opened.filter(|opened| !opened.closes)?.keys;
        match self.admission.judge(registry, &config, &initial, datagram.route) {
            Verdict::Answer(packet) => Some(Dispatch::Respond(packet)),
            Verdict::Ignore => None,
            Verdict::Admit(contact) => {
                let incoming = Incoming::new(registry.clone(), config, contact, keys, now);
                Some(Dispatch::Incoming(Box::new(incoming), datagram))
            }
        }
    }
}

/// What `datagram` would name if it were a stateless reset (RFC 9000 §10.3.1).
///
/// An Initial is none. Peers choose their tokens, and one of zeros would otherwise draw the first
/// flight of every client that pads its datagrams.
fn reset_in(datagram: &[u8]) -> Option<Address> {
    let is_initial = header::is_long(datagram)
        && LongHeader::decode(datagram).is_ok_and(|it| it.kind == Some(PacketKind::Initial));
    datagram.last_chunk().filter(|_| !is_initial).copied().map(Address::Reset)
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("load", &self.stats()).finish_non_exhaustive()
    }
}
