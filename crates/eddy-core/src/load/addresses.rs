//! How many places each client's address has taken.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A table with less room than this is not worth shrinking.
const SMALL_TABLE: usize = 1024;

/// A count for each address of a client. IPv6 addresses count by their first 64 bits, since one
/// machine can use them all.
#[derive(Debug, Default)]
pub struct AddressCounts(Mutex<HashMap<IpAddr, usize>>);

fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

impl AddressCounts {
    /// The count of `address`.
    pub fn get(&self, address: IpAddr) -> usize {
        self.lock().get(&network(address)).copied().unwrap_or(0)
    }

    /// Adds one unless the count has reached `limit`, and returns whether it did.
    pub fn try_add(&self, address: IpAddr, limit: usize) -> bool {
        let (mut counts, network) = (self.lock(), network(address));
        let count = counts.get(&network).copied().unwrap_or(0);
        if count < limit {
            counts.insert(network, count + 1);
        }
        count < limit
    }

    /// Takes one away.
    pub fn remove(&self, address: IpAddr) {
        let (mut counts, network) = (self.lock(), network(address));
        match counts.get_mut(&network) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&network),
        }
        let used = counts.len();
        if counts.capacity() > SMALL_TABLE.max(8 * used) {
            counts.shrink_to(2 * used);
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<IpAddr, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_machine_has_one_count_whatever_address_it_uses() {
        let (counts, ip) = (AddressCounts::default(), |text: &str| text.parse().unwrap());
        for (first, same, other) in [
            ("2001:db8::1", "2001:db8::ffff:0:0:2", "2001:db8:0:1::1"),
            ("192.0.2.1", "::ffff:192.0.2.1", "::ffff:192.0.2.2"),
        ] {
            assert_eq!(
                [first, same, other].map(|it| counts.try_add(ip(it), 1)),
                [true, false, true]
            );
            counts.remove(ip(same));
            assert_eq!((counts.get(ip(first)), counts.get(ip(other))), (0, 1));
        }
    }
}
