//! Finds the connection for each datagram, and begins new ones (RFC 9000 §5.2).

mod admission;
mod stateless;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use rustls::pki_types::ServerName;

use crate::config::{ClientConfig, EndpointConfig, ServerConfig};
use crate::connection::Connection;
use crate::error::ConnectError;
use crate::io::Batch;
use crate::packet::open::is_authentic_initial;
use crate::registry::{Address, ConnectionHandle, Registry};
use crate::types::{ConnectionId, MIN_DATAGRAM, PacketKind, Route, Side};
use crate::wire::header::{self, Invariant, LongHeader};
use admission::{Admission, Verdict};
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
    /// Send this datagram back over the batch's route.
    Respond(Vec<u8>),
}

/// The state that connections on one socket share, without I/O.
///
/// It does not own its connections. Dropping one removes it.
pub struct Endpoint {
    registry: Arc<Registry>,
    server: Option<Arc<ServerConfig>>,
    admission: Admission,
    answers: RateLimit,
}

impl Endpoint {
    /// With a `server` configuration it accepts connections too.
    pub fn new(config: &EndpointConfig, server: Option<ServerConfig>) -> Self {
        Self {
            registry: Arc::new(Registry::new(config)),
            server: server.map(Arc::new),
            admission: Admission::default(),
            answers: RateLimit::default(),
        }
    }

    /// Changes how new connections are accepted. With `None` they are ignored.
    pub fn set_server_config(&mut self, server: Option<ServerConfig>) {
        self.server = server.map(Arc::new);
    }

    /// Begins a connection to a server whose certificate must be for `server_name`.
    pub fn connect(
        &mut self,
        now: Instant,
        config: ClientConfig,
        route: Route,
        server_name: &str,
    ) -> Result<Connection, ConnectError> {
        if route.remote.port() == 0 || route.remote.ip().is_unspecified() {
            return Err(ConnectError::InvalidRemoteAddress(route.remote));
        }
        let name = ServerName::try_from(server_name.to_owned());
        let name = name.map_err(|_| ConnectError::InvalidServerName(server_name.into()))?;
        Ok(Connection::client(self.registry.clone(), config, name, route, now)?)
    }

    /// Takes datagrams off the front of `batch`. Call it until it gives `None`.
    pub fn dispatch<'a>(&mut self, now: Instant, batch: &mut Batch<'a>) -> Option<Dispatch<'a>> {
        loop {
            let first = batch.datagrams().next()?;
            if let Some((handle, count)) = self.find(first, batch) {
                return Some(Dispatch::Deliver(handle, batch.split_to(count)));
            }
            if let Some(dispatch) = self.on_stranger(batch.split_to(1), now) {
                return Some(dispatch);
            }
        }
    }

    /// Frees the receive buffers that are kept for reuse. Worth calling when traffic has ceased.
    pub fn release_memory(&mut self) {
        self.registry.pool.clear();
    }

    /// The connection of a batch's `first` datagram, and how many datagrams in a row are its.
    fn find(&self, first: &[u8], batch: &Batch<'_>) -> Option<(ConnectionHandle, usize)> {
        let id_len = self.registry.id_len;
        let (id, count) = match header::short_destination(first, id_len) {
            Some(id) => {
                let same =
                    |datagram: &&[u8]| header::short_destination(datagram, id_len) == Some(id);
                (ConnectionId::new(id), batch.datagrams().take_while(same).count())
            }
            None => (
                Invariant::decode(first).ok().and_then(|long| ConnectionId::new(long.destination)),
                1,
            ),
        };
        let by_id =
            id.and_then(|id| self.registry.find(Address::Id(id))).map(|handle| (handle, count));
        by_id.or_else(|| Some((self.registry.find(Address::Reset(*first.last_chunk()?))?, 1)))
    }

    /// Deals with a datagram that belongs to no connection.
    fn on_stranger<'a>(&mut self, datagram: Batch<'a>, now: Instant) -> Option<Dispatch<'a>> {
        let (registry, data) = (&self.registry, &*datagram.data);
        if let Some(id) = header::short_destination(data, registry.id_len) {
            return self
                .answers
                .allows(now)
                .then(|| stateless::reset(registry, id, data.len()))?
                .map(Dispatch::Respond);
        }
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
            || initial.destination.len() < MIN_FIRST_DESTINATION
            || !is_authentic_initial(&initial, data, &initial.destination, Side::Client)
        {
            return None;
        }
        match self.admission.judge(registry, &config, &initial, datagram.route) {
            Verdict::Answer(packet) => Some(Dispatch::Respond(packet)),
            Verdict::Admit(contact) => {
                Connection::server(registry.clone(), config, contact, datagram, now)
                    .map(Dispatch::Accept)
            }
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("load", &self.registry.load()).finish_non_exhaustive()
    }
}
