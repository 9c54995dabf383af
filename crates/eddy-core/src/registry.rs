//! What an endpoint shares with its connections: routing, keys, randomness and memory.
//!
//! A connection changes its entries directly, which is rare, so no messages pass between the two.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_lc_rs::hmac;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::buffer::pool::Pool;
use crate::config::EndpointConfig;
use crate::token::TokenKey;
use crate::types::{ConnectionId, ResetToken};

/// Names a connection within its endpoint. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionHandle(u64);

impl From<ConnectionHandle> for u64 {
    fn from(handle: ConnectionHandle) -> Self {
        handle.0
    }
}

/// Something by which a datagram finds its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Id(ConnectionId),
    Reset(ResetToken),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) connections: usize,
    pub(crate) handshakes: usize,
}

struct Tables {
    /// Peers choose some of the keys, so the hash is the standard keyed one.
    routes: HashMap<Address, ConnectionHandle>,
    rng: StdRng,
    next_handle: u64,
    load: Load,
}

pub(crate) struct Registry {
    tables: Mutex<Tables>,
    reset_key: hmac::Key,
    pub(crate) token_key: TokenKey,
    pub(crate) pool: Arc<Pool>,
    pub(crate) id_len: usize,
}

impl Registry {
    pub(crate) fn new(config: &EndpointConfig) -> Self {
        let mut rng = match config.seed {
            Some(seed) => StdRng::seed_from_u64(seed),
            None => StdRng::from_rng(&mut rand::rng()),
        };
        let secret = config.secret.unwrap_or_else(|| random(&mut rng));
        let master = hmac::Key::new(hmac::HMAC_SHA256, &secret);
        let derive = |purpose: &[u8]| {
            hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&master, purpose).as_ref())
        };
        let tables = Tables { routes: HashMap::new(), rng, next_handle: 0, load: Load::default() };
        Self {
            tables: Mutex::new(tables),
            reset_key: derive(b"stateless reset"),
            token_key: TokenKey(derive(b"address token")),
            pool: Arc::default(),
            id_len: ConnectionId::DEFAULT_LEN,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn find(&self, address: Address) -> Option<ConnectionHandle> {
        self.lock().routes.get(&address).copied()
    }

    pub(crate) fn load(&self) -> Load {
        self.lock().load
    }

    pub(crate) fn random<const N: usize>(&self) -> [u8; N] {
        random(&mut self.lock().rng)
    }

    /// RFC 9000 §10.3.2.
    pub(crate) fn reset_token(&self, id: &[u8]) -> ResetToken {
        let tag = hmac::sign(&self.reset_key, id);
        std::array::from_fn(|i| tag.as_ref()[i])
    }
}

fn random<const N: usize>(rng: &mut StdRng) -> [u8; N] {
    let mut bytes = [0; N];
    rng.fill_bytes(&mut bytes);
    bytes
}

/// One connection's entries in the registry. They go when it does.
pub(crate) struct Membership {
    pub(crate) registry: Arc<Registry>,
    pub(crate) handle: ConnectionHandle,
    addresses: Vec<Address>,
    /// What this connection adds to the endpoint's load.
    load: Load,
}

impl Membership {
    pub(crate) fn new(registry: Arc<Registry>) -> Self {
        let mut tables = registry.lock();
        let handle = ConnectionHandle(tables.next_handle);
        tables.next_handle += 1;
        tables.load.connections += 1;
        tables.load.handshakes += 1;
        drop(tables);
        Self {
            registry,
            handle,
            addresses: Vec::new(),
            load: Load { connections: 1, handshakes: 1 },
        }
    }

    /// Has `address` lead here, unless it already leads to a connection.
    pub(crate) fn claim(&mut self, address: Address) -> bool {
        let mut tables = self.registry.lock();
        let Entry::Vacant(entry) = tables.routes.entry(address) else { return false };
        entry.insert(self.handle);
        self.addresses.push(address);
        true
    }

    pub(crate) fn release(&mut self, address: Address) {
        if let Some(index) = self.addresses.iter().position(|&claimed| claimed == address) {
            self.registry.lock().routes.remove(&self.addresses.swap_remove(index));
        }
    }

    pub(crate) fn new_id(&mut self) -> ConnectionId {
        loop {
            let id = self.registry.random().into();
            if self.claim(Address::Id(id)) {
                return id;
            }
        }
    }

    pub(crate) fn end_handshake(&mut self) {
        self.registry.lock().load.handshakes -= std::mem::take(&mut self.load.handshakes);
    }

    pub(crate) fn leave(&mut self) {
        self.end_handshake();
        let mut tables = self.registry.lock();
        tables.load.connections -= std::mem::take(&mut self.load.connections);
        for address in self.addresses.drain(..) {
            tables.routes.remove(&address);
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hash::BuildHasher;

    #[test]
    fn a_peer_cannot_predict_where_its_ids_hash_even_with_a_seed() {
        let config = EndpointConfig { secret: Some([0; 32]), seed: Some(0) };
        let hash =
            || Registry::new(&config).lock().routes.hasher().hash_one(Address::Id([0; 8].into()));
        assert_ne!(hash(), hash());
    }
}
