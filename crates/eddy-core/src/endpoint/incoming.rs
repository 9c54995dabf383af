//! A client that waits for the application's decision.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::stateless;
use crate::config::ServerConfig;
use crate::connection::Connection;
use crate::connection::setup::{self, InitialPacketInfo};
use crate::crypto::keys::ReadKeys;
use crate::error::ErrorCode;
use crate::registry::{Address, Registration, Registry};
use crate::types::{ConnectionHandle, ConnectionId, Route};

/// A client whose first Initial packet is valid. No TLS work has been done for it, and nothing has
/// been sent to it. It counts as a connection in its handshake until this is dropped.
///
/// [`Endpoint::screen`](crate::Endpoint::screen) gives it. Further datagrams from the client are
/// [delivered](crate::Dispatch::Deliver) to its [`handle`](Self::handle). The driver keeps those,
/// with the first, for the connection.
pub struct Incoming {
    registration: Registration,
    config: Arc<ServerConfig>,
    contact: InitialPacketInfo,
    client_keys: ReadKeys,
    arrived: Instant,
}

impl Incoming {
    pub(super) fn new(
        registry: Arc<Registry>,
        config: Arc<ServerConfig>,
        contact: InitialPacketInfo,
        client_keys: ReadKeys,
        arrived: Instant,
    ) -> Self {
        let mut registration = Registration::new(registry);
        registration.count_client(contact.route.remote.ip());
        registration.claim(Address::FirstFlight(contact.destination()));
        Self { registration, config, contact, client_keys, arrived }
    }

    /// The handle that its connection is going to have.
    pub fn handle(&self) -> ConnectionHandle {
        self.registration.handle
    }

    /// What its Initial packets have in common.
    pub(crate) fn first_flight_key(&self) -> (ConnectionId, Route) {
        (self.contact.destination(), self.contact.route)
    }

    /// The addresses of its first datagram.
    pub fn route(&self) -> Route {
        self.contact.route
    }

    /// Whether it has waited for longer than a handshake may take, so that it has probably given up.
    pub fn is_expired(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.arrived) >= self.config.transport.handshake_timeout
    }

    /// Whether a token has shown that the client receives at its address (RFC 9000 §8.1).
    pub fn is_address_validated(&self) -> bool {
        self.contact.address_validated
    }

    /// Whether the client has not had a Retry yet. It follows only one (RFC 9000 §17.2.5.2).
    pub fn may_retry(&self) -> bool {
        self.contact.retry_source.is_none()
    }

    /// The Destination Connection ID of the client's first Initial packet, before any Retry.
    pub fn original_destination(&self) -> ConnectionId {
        self.contact.original_destination
    }

    /// Makes the connection, with the endpoint's settings or with `config`. It has yet to be given
    /// the client's datagrams. If `config` lacks the client's version, it is refused.
    pub fn accept(self, now: Instant, config: Option<Arc<ServerConfig>>) -> Connection {
        let Self { registration, config: default, contact, client_keys, .. } = self;
        let config = config.unwrap_or(default);
        let is_supported = config.versions.contains(&contact.version);
        let mut connection = Connection::server(registration, config, contact, client_keys, now);
        if !is_supported {
            connection.refuse(now);
        }
        connection
    }

    /// The datagram that refuses the client with CONNECTION_REFUSED (RFC 9000 §5.2.2).
    pub fn refusal(&self) -> Vec<u8> {
        self.registration.registry.counters().refusals.fetch_add(1, Relaxed);
        stateless::refusal(&self.contact, ErrorCode::CONNECTION_REFUSED)
    }

    /// The Retry packet that has the client prove its address, if it [may](Self::may_retry) get one.
    pub fn retry(&self) -> Option<Vec<u8>> {
        let (registry, contact) = (&self.registration.registry, &self.contact);
        let token_context = setup::token_context(&self.config, contact.route, contact.version);
        let token_context = token_context.filter(|_| self.may_retry())?;
        registry.counters().retries.fetch_add(1, Relaxed);
        Some(stateless::retry(registry, contact, token_context))
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("route", &self.route()).finish_non_exhaustive()
    }
}
