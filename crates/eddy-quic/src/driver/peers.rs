//! Finds the connection that an ICMP error is about.
//!
//! The error quotes the peer's connection ID, by which no shard can look a connection up, and the
//! kernel may give it to any shard. So all shards share one index by the peer's address.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use eddy_core::IcmpError;
use rustc_hash::FxBuildHasher;

use crate::shared::{ConnectionInner, lock};

/// How many connections with one address are asked, which bounds the work for a forged error.
const MAX_CANDIDATES: usize = 256;

/// The hashes of the addresses under which a connection is listed.
pub(super) type PeerKeys = Box<[u64]>;

/// It is locked only when a connection begins, moves or ends, and for an ICMP error.
#[derive(Debug, Default)]
pub(crate) struct Peers(Mutex<BTreeMap<(u64, usize), Arc<ConnectionInner>>>);

fn key(remote: SocketAddr) -> u64 {
    FxBuildHasher.hash_one(remote)
}

impl Peers {
    /// Lists `shared`, which is now `listed`, under the `remotes` instead.
    pub(super) fn update<I: Iterator<Item = SocketAddr>>(
        &self,
        shared: &Arc<ConnectionInner>,
        listed: &mut PeerKeys,
        remotes: impl Fn() -> I,
    ) {
        if remotes().map(key).eq(listed.iter().copied()) {
            return;
        }
        let (mut index, id) = (lock(&self.0), Arc::as_ptr(shared).addr());
        for key in std::mem::replace(listed, remotes().map(key).collect()) {
            index.remove(&(key, id));
        }
        index.extend(listed.iter().map(|&key| ((key, id), shared.clone())));
    }

    pub(super) fn report(&self, icmp: &IcmpError<'_>) {
        let (key, index) = (key(icmp.route.remote), lock(&self.0));
        let candidates = index.range((key, 0)..=(key, usize::MAX)).take(MAX_CANDIDATES);
        let candidates: Vec<_> = candidates.map(|(_, shared)| shared.clone()).collect();
        // `update` takes the two locks in the other order.
        drop(index);
        let is_valid = (candidates.iter()).any(|shared| {
            shared.update_and_wake(|state| state.core.handle_icmp_error(shared.now(), icmp))
        });
        tracing::trace!(remote = %icmp.route.remote, error = ?icmp.error, is_valid, "ICMP");
    }
}
