//! What an endpoint shares with its connections: routing, keys, randomness and memory.
//!
//! A connection changes its entries directly, which is rare, so no messages pass between the two.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::balancer::QuicLb;
use crate::buffer::pool::Pool;
use crate::cid_generator::{CidGenerator, ShardIndex, random};
use crate::config::EndpointConfig;
use crate::load::{Buffers, Counters, Load};
use crate::recovery::SavedPaths;
use crate::secrets::{Keys, Secrets};
use crate::types::{ConnectionHandle, ConnectionId, ResetToken};
use crate::work_queue::WorkQueue;

/// A table of routes with less room than this is not worth shrinking.
const SMALL_TABLE: usize = 1024;

/// Something by which a datagram finds its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Id(ConnectionId),
    /// The ID that a client sends to until it has heard one of ours.
    FirstFlight(ConnectionId),
    Reset(ResetToken),
}

struct Tables {
    /// Peers choose some of the keys, so the hash is the standard keyed one.
    routes: HashMap<Address, ConnectionHandle>,
    cid_generator: CidGenerator,
    rng: StdRng,
    next_handle: u64,
}

/// What one shard's connections share: the routing table, the random generator, the buffer pool
/// and the work queue.
pub(crate) struct Registry {
    tables: Mutex<Tables>,
    /// What sets this server's reset tokens apart from those of the rest of its fleet.
    identity: Vec<u8>,
    pub(crate) secrets: Secrets,
    pub(crate) load: Arc<Load>,
    pub(crate) saved_paths: Arc<SavedPaths>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) work: WorkQueue,
    pub(crate) shard: ShardIndex,
    pub(crate) id_len: usize,
}

impl Registry {
    /// One for each of `count` shards.
    pub(crate) fn for_shards(config: &EndpointConfig, count: usize) -> Arc<[Arc<Self>]> {
        let load = Arc::new(Load::new(count, config.max_buffer_memory));
        let saved_paths = Arc::<SavedPaths>::default();
        let mut secrets = config.secrets.clone();
        let balancer = config.quic_lb.as_ref();
        let identity = balancer.map_or_else(|| name(config), QuicLb::identity);
        let new = |index: usize| {
            let mut rng = match config.seed {
                Some(seed) => StdRng::seed_from_u64(seed.wrapping_add(index as u64)),
                None => StdRng::from_rng(&mut rand::rng()),
            };
            let secrets = secrets.get_or_insert_with(|| random(&mut rng).into()).clone();
            let shard = ShardIndex { index, count };
            let cid_generator = CidGenerator::new(balancer.cloned(), shard, &mut rng);
            Arc::new(Self {
                tables: Mutex::new(Tables {
                    routes: HashMap::new(),
                    cid_generator,
                    rng,
                    next_handle: 0,
                }),
                identity: identity.clone(),
                secrets,
                load: load.clone(),
                saved_paths: saved_paths.clone(),
                pool: Arc::default(),
                work: WorkQueue::default(),
                shard,
                id_len: balancer.map_or(ConnectionId::DEFAULT_LEN, QuicLb::id_len),
            })
        };
        (0..count).map(new).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn find(&self, address: Address) -> Option<ConnectionHandle> {
        self.lock().routes.get(&address).copied()
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.load.shards[self.shard.index]
    }

    pub(crate) fn random<const N: usize>(&self) -> [u8; N] {
        random(&mut self.lock().rng)
    }

    /// An ID that leads to this shard, and to no connection yet.
    pub(crate) fn issue_id(&self) -> ConnectionId {
        let Tables { routes, cid_generator, rng, .. } = &mut *self.lock();
        loop {
            let id = cid_generator.issue(rng);
            if !routes.contains_key(&Address::Id(id)) {
                return id;
            }
        }
    }

    /// The token that a forgotten connection may have announced with `id`.
    pub(crate) fn guess_reset_token(&self, id: &[u8]) -> ResetToken {
        self.secrets.guess(self.random::<1>()[0]).reset_token(&self.identity, id)
    }
}

/// Servers that share their secrets and have no name must not share their reset tokens.
fn name(config: &EndpointConfig) -> Vec<u8> {
    match (config.name.is_empty() && config.secrets.is_some(), config.seed) {
        (false, _) => config.name.clone().into(),
        (true, Some(seed)) => seed.to_be_bytes().into(),
        (true, None) => rand::random::<[u8; 16]>().into(),
    }
}

/// One connection's entries in the registry. They go when it does.
pub(crate) struct Registration {
    pub(crate) registry: Arc<Registry>,
    pub(crate) handle: ConnectionHandle,
    /// They outlast a rotation, since an ID that is announced again must have the same token.
    keys: Arc<Keys>,
    addresses: Vec<Address>,
    /// What this connection adds to the endpoint's load.
    is_counted: bool,
    is_handshaking: bool,
    /// The address that a server's client came from.
    client: Option<IpAddr>,
    buffers: Buffers,
}

impl Registration {
    pub(crate) fn new(registry: Arc<Registry>) -> Self {
        let mut tables = registry.lock();
        let handle = ConnectionHandle(tables.next_handle);
        tables.next_handle += 1;
        drop(tables);
        registry.counters().connections.fetch_add(1, Relaxed);
        registry.counters().handshakes.fetch_add(1, Relaxed);
        Self {
            keys: registry.secrets.current(),
            registry,
            handle,
            addresses: Vec::new(),
            is_counted: true,
            is_handshaking: true,
            client: None,
            buffers: Buffers::default(),
        }
    }

    /// Counts the connection against the share of the `client`'s address, which admission has checked.
    pub(crate) fn count_client(&mut self, client: IpAddr) {
        self.registry.load.connections_by_address.try_add(client, usize::MAX);
        self.registry.load.handshakes_by_address.try_add(client, usize::MAX);
        self.client = Some(client);
    }

    pub(crate) fn reset_token(&self, id: &[u8]) -> ResetToken {
        self.keys.reset_token(&self.registry.identity, id)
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

    pub(crate) fn shrink_to_fit(&mut self) {
        self.addresses.shrink_to_fit();
    }

    pub(crate) fn new_id(&mut self) -> ConnectionId {
        loop {
            let id = self.registry.issue_id();
            if self.claim(Address::Id(id)) {
                return id;
            }
        }
    }

    /// Reports what the connection's buffers hold, and returns how much they may hold for sending.
    #[inline]
    pub(crate) fn account(&mut self, buffers: Buffers) -> usize {
        let Registry { load, shard, .. } = &*self.registry;
        if self.is_counted {
            let old = std::mem::replace(&mut self.buffers, buffers);
            load.on_buffers_changed(shard.index, old, buffers);
        }
        load.send_allowance()
    }

    /// What was last [reported](Self::account).
    pub(crate) fn buffer_memory(&self) -> usize {
        self.buffers.total
    }

    pub(crate) fn end_handshake(&mut self) {
        if std::mem::take(&mut self.is_handshaking) {
            self.registry.counters().handshakes.fetch_sub(1, Relaxed);
            self.client.inspect(|&client| self.registry.load.handshakes_by_address.remove(client));
        }
    }

    pub(crate) fn leave(&mut self) {
        self.end_handshake();
        self.account(Buffers::default());
        if std::mem::take(&mut self.is_counted) {
            self.registry.counters().connections.fetch_sub(1, Relaxed);
            self.client.inspect(|&client| self.registry.load.connections_by_address.remove(client));
        }
        let routes = &mut self.registry.lock().routes;
        for address in self.addresses.drain(..) {
            routes.remove(&address);
        }
        if routes.capacity() > SMALL_TABLE.max(8 * routes.len()) {
            routes.shrink_to(2 * routes.len());
        }
    }
}

impl Drop for Registration {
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
        let config = EndpointConfig { seed: Some(0), ..Default::default() };
        let address = Address::Id([0; 8].into());
        let hash = || Registry::for_shards(&config, 1)[0].lock().routes.hasher().hash_one(address);
        assert_ne!(hash(), hash());
    }

    /// A short QUIC-LB nonce makes that likely enough on a full server.
    #[test]
    fn a_retry_does_not_name_another_connection() {
        let config = EndpointConfig { seed: Some(0), ..Default::default() };
        let [twin, registry] = [(); 2].map(|()| Registry::for_shards(&config, 1)[0].clone());
        let (next, mut member) = (twin.issue_id(), Registration::new(registry.clone()));
        assert!(member.claim(Address::Id(next)));
        assert_ne!(registry.issue_id(), next);
    }

    #[test]
    fn the_table_shrinks_when_connections_leave() {
        let registry = Registry::for_shards(&EndpointConfig::default(), 1)[0].clone();
        let mut members: Vec<_> =
            (0..20_000).map(|_| Registration::new(registry.clone())).collect();
        members.iter_mut().for_each(|member| _ = member.new_id());
        members.truncate(10);
        assert!(registry.lock().routes.capacity() <= 2 * SMALL_TABLE);
        assert_eq!(registry.load.stats().connections, 10);
    }
}
