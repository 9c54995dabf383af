//! Clients that wait for the application's decision, before their handshake.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use eddy_core::{ConnectionError, ConnectionId, ServerConfig};

use crate::connecting::Connecting;
use crate::connection::Connection;
use crate::shard_state::ShardShared;

/// A client that asks for a connection. Nothing has been sent to it, and no TLS work has been done.
///
/// Awaiting it accepts it and gives the [`Connection`]. Dropping it refuses it.
#[must_use = "dropping this refuses the client"]
pub struct Incoming {
    shard: Arc<ShardShared>,
    /// `None` once it has been decided.
    client: Option<Box<eddy_core::Incoming>>,
}

/// The client has had its one Retry already.
#[derive(Debug, thiserror::Error)]
#[error("the client has had a Retry already")]
pub struct RetryError(Incoming);

impl RetryError {
    /// The client, which still waits for a decision.
    pub fn into_incoming(self) -> Incoming {
        self.0
    }
}

const UNDECIDED: &str = "every decision consumes the `Incoming`";

impl Incoming {
    pub(crate) fn new(shard: Arc<ShardShared>, client: Box<eddy_core::Incoming>) -> Self {
        Self { shard, client: Some(client) }
    }

    fn client(&self) -> &eddy_core::Incoming {
        self.client.as_ref().expect(UNDECIDED)
    }

    /// The client's address. It may be forged, unless it is
    /// [validated](Self::remote_address_validated).
    pub fn remote_address(&self) -> SocketAddr {
        self.client().route().remote
    }

    /// The address that the client sent to, if the system tells.
    pub fn local_ip(&self) -> Option<IpAddr> {
        Some(self.client().route().local.ip()).filter(|ip| !ip.is_unspecified())
    }

    /// Whether the client has shown that it receives at its address, with the token of a Retry or
    /// of an earlier connection (RFC 9000 §8.1).
    pub fn remote_address_validated(&self) -> bool {
        self.client().is_address_validated()
    }

    /// Whether [`retry`](Self::retry) would work. It does for every address that is not validated.
    pub fn may_retry(&self) -> bool {
        self.client().may_retry()
    }

    /// The Destination Connection ID of the client's first packet, before any Retry.
    pub fn orig_dst_cid(&self) -> ConnectionId {
        self.client().original_destination()
    }

    /// Begins the handshake.
    pub fn accept(self) -> Connecting {
        self.begin(None)
    }

    /// Begins the handshake with other settings than the endpoint's. The endpoint's limits on
    /// connections and memory still hold. If `config` lacks the client's version, it is refused.
    pub fn accept_with(self, config: impl Into<Arc<ServerConfig>>) -> Connecting {
        self.begin(Some(config.into()))
    }

    fn begin(mut self, config: Option<Arc<ServerConfig>>) -> Connecting {
        let client = self.client.take().expect(UNDECIDED);
        Connecting::new(self.shard.insert(client.accept(self.shard.now(), config)))
    }

    /// Tells the client that the connection is refused.
    pub fn refuse(self) {}

    /// Has the client prove its address with a Retry (RFC 9000 §8.1.2). It then comes in again.
    ///
    /// # Errors
    ///
    /// Unless it [may](Self::may_retry) get one.
    pub fn retry(mut self) -> Result<(), RetryError> {
        let Some(retry) = self.client().retry() else { return Err(RetryError(self)) };
        self.reject(Some(retry));
        Ok(())
    }

    /// Forgets the client without an answer. It comes in again when it repeats its packets.
    pub fn ignore(mut self) {
        self.reject(None);
    }

    fn reject(&mut self, answer: Option<Vec<u8>>) {
        if let Some(client) = self.client.take() {
            self.shard.wake_driver(|shard| shard.core.reject(self.shard.now(), &client, answer));
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let refusal = self.client.as_ref().map(|client| client.refusal());
        self.reject(refusal);
    }
}

impl IntoFuture for Incoming {
    type Output = Result<Connection, ConnectionError>;
    type IntoFuture = Connecting;

    fn into_future(self) -> Connecting {
        self.accept()
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Incoming").field(&self.remote_address()).finish()
    }
}
