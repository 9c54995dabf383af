//! Makes connection IDs that lead back to this server, and to one shard of it.

use rand::Rng;
use rand::rngs::StdRng;

use crate::balancer::{MAX_BLOCK, QuicLb};
use crate::types::ConnectionId;

/// One of the parts of a server that share its addresses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShardIndex {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl ShardIndex {
    /// The shard that a connection ID leads to, whoever chose it.
    ///
    /// The end of an ID is random in every format, and a socket filter can find it.
    pub(crate) fn owner_of(self, id: &[u8]) -> Option<usize> {
        Some(usize::from(u16::from_be_bytes(*id.last_chunk()?)) % self.count)
    }
}

/// Under one key no nonce may be used twice, so they are counted from a random start.
///
/// Shards need not agree on ranges: each keeps only the IDs that lead to it.
struct Nonces {
    next: [u8; MAX_BLOCK],
    left: u64,
}

impl Nonces {
    fn take(&mut self, len: usize) -> Option<&[u8]> {
        self.left = self.left.checked_sub(1)?;
        if self.left == 0 {
            tracing::warn!("the QUIC-LB nonces are used up; restart with a new key");
        }
        for byte in self.next[..len].iter_mut().rev() {
            *byte = byte.wrapping_add(1);
            if *byte != 0 {
                break;
            }
        }
        Some(&self.next[..len])
    }
}

enum Format {
    Random,
    Plain(QuicLb),
    Encrypted(QuicLb, Nonces),
}

pub(crate) struct CidGenerator {
    format: Format,
    shard: ShardIndex,
}

impl CidGenerator {
    pub(crate) fn new(balancer: Option<QuicLb>, shard: ShardIndex, rng: &mut StdRng) -> Self {
        let format = match balancer {
            None => Format::Random,
            Some(balancer) if balancer.is_encrypted() => {
                let left = 256u64.saturating_pow(balancer.nonce_len() as u32);
                Format::Encrypted(balancer, Nonces { next: random(rng), left })
            }
            Some(balancer) => Format::Plain(balancer),
        };
        Self { format, shard }
    }

    /// Takes as many attempts, on average, as there are shards.
    pub(crate) fn issue(&mut self, rng: &mut StdRng) -> ConnectionId {
        loop {
            let id = self.candidate(rng);
            if self.shard.owner_of(&id) == Some(self.shard.index) {
                return id;
            }
        }
    }

    fn candidate(&mut self, rng: &mut StdRng) -> ConnectionId {
        match &mut self.format {
            Format::Random => random(rng).into(),
            Format::Plain(lb) => lb.encode(&random::<MAX_BLOCK>(rng)[..lb.nonce_len()]),
            Format::Encrypted(lb, nonces) => match nonces.take(lb.nonce_len()) {
                Some(nonce) => lb.encode(nonce),
                None => lb.unroutable(&random(rng)),
            },
        }
    }
}

pub(crate) fn random<const N: usize>(rng: &mut StdRng) -> [u8; N] {
    let mut bytes = [0; N];
    rng.fill_bytes(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;
    use std::collections::HashSet;

    #[test]
    fn ids_of_every_format_lead_to_their_shard_and_do_not_repeat() {
        let (plain, rng) = (QuicLb::new(2, &[7; 12], 4).unwrap(), &mut StdRng::seed_from_u64(1));
        for balancer in [None, Some(plain.clone()), Some(plain.encrypted(&[3; 16]))] {
            let shard = ShardIndex { index: 2, count: 7 };
            let mut cid_generator = CidGenerator::new(balancer.clone(), shard, rng);
            let ids: HashSet<_> = (0..600).map(|_| cid_generator.issue(rng)).collect();
            assert_eq!(ids.len(), 600);
            for id in ids {
                assert_eq!(shard.owner_of(&id), Some(2));
                let is_plain = balancer.as_ref().is_some_and(|it| !it.is_encrypted());
                assert_eq!(id[1..].starts_with(&[7; 12]), is_plain);
            }
        }
    }

    #[test]
    fn without_nonces_left_ids_are_marked_unroutable() {
        let balancer = QuicLb::new(1, &[7], 4).unwrap().encrypted(&[3; 16]);
        let format = Format::Encrypted(balancer, Nonces { next: [0xff; MAX_BLOCK], left: 2 });
        let mut cid_generator = CidGenerator { format, shard: ShardIndex { index: 0, count: 1 } };
        let rng = &mut StdRng::seed_from_u64(1);
        assert_eq!([(); 3].map(|()| cid_generator.issue(rng)[0]), [0x25, 0x25, 0xe5]);
    }
}
