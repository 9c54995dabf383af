//! Limits how many copies a server runs at once, since each takes threads.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use eddy_http::Peer;
use http::Extensions;

const MAX_COPIES: usize = 64;
const MAX_COPIES_PER_ADDRESS: usize = 16;

/// The number of copies from each address. Clones share it.
#[derive(Clone, Debug, Default)]
pub(super) struct Admission(Arc<Mutex<HashMap<Option<IpAddr>, usize>>>);

/// Counts one copy until it is dropped.
#[derive(Debug)]
pub(crate) struct Permit(Admission, Option<IpAddr>);

impl Admission {
    pub(super) fn admit(&self, request: &Extensions) -> Option<Permit> {
        // One subscriber has a whole /64.
        let address = request.get::<Peer>().map(|peer| match peer.address().ip() {
            IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() & !u128::from(u64::MAX)).into()),
            ip => ip,
        });
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let own = counts.get(&address).copied().unwrap_or(0);
        (own < MAX_COPIES_PER_ADDRESS && counts.values().sum::<usize>() < MAX_COPIES).then(|| {
            counts.insert(address, own + 1);
            Permit(self.clone(), address)
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = (self.0).0.lock().unwrap_or_else(PoisonError::into_inner);
        counts.entry(self.1).and_modify(|count| *count -= 1);
        counts.retain(|_, count| *count > 0);
    }
}
