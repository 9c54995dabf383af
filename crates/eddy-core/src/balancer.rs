//! Connection IDs from which a load balancer reads a server's ID (draft-ietf-quic-load-balancers).

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};

use crate::types::ConnectionId;

/// The configuration ID which tells a balancer to route by addresses instead.
const UNROUTABLE: u8 = 0b111;
const MIN_NONCE: usize = 4;
/// What follows the first octet in the longest connection ID.
pub(crate) const MAX_BLOCK: usize = 19;
const AES_BLOCK: usize = 16;

/// How connection IDs name this server to a QUIC-LB load balancer.
///
/// The first octet holds the configuration's ID and the length of the rest. The server's ID and a
/// nonce follow, in plain text unless there is a [key](Self::encrypted).
#[derive(Clone)]
pub struct QuicLb {
    config_id: u8,
    server_id: Vec<u8>,
    nonce_len: usize,
    key: Option<Arc<EncryptingKey>>,
}

/// Settings that QUIC-LB does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidQuicLb {
    /// The configuration's ID is too high.
    #[error("the configuration ID must be from 0 to 6")]
    ConfigId,
    /// The server's ID is empty.
    #[error("the server ID must have at least one byte")]
    EmptyServerId,
    /// The nonce is too short.
    #[error("the nonce must have at least 4 bytes")]
    ShortNonce,
    /// The connection ID would be longer than QUIC allows.
    #[error("the server ID and the nonce must have at most 19 bytes together")]
    TooLong,
}

impl QuicLb {
    /// The `config_id` and both lengths must be those that the balancer has.
    ///
    /// # Errors
    ///
    /// Unless `config_id` is below 7, the server ID has at least one byte and the nonce four, and
    /// both together have at most 19.
    pub fn new(config_id: u8, server_id: &[u8], nonce_len: usize) -> Result<Self, InvalidQuicLb> {
        if config_id >= UNROUTABLE {
            Err(InvalidQuicLb::ConfigId)
        } else if server_id.is_empty() {
            Err(InvalidQuicLb::EmptyServerId)
        } else if nonce_len < MIN_NONCE {
            Err(InvalidQuicLb::ShortNonce)
        } else if server_id.len().saturating_add(nonce_len) > MAX_BLOCK {
            Err(InvalidQuicLb::TooLong)
        } else {
            Ok(Self { config_id, server_id: server_id.into(), nonce_len, key: None })
        }
    }

    /// Hides the server's ID from all who lack `key`. That takes one pass of AES if the ID and the
    /// nonce have 16 bytes together, and otherwise four.
    #[must_use]
    pub fn encrypted(self, key: &[u8; 16]) -> Self {
        let key = UnboundCipherKey::new(&AES_128, key).and_then(EncryptingKey::ecb);
        Self { key: Some(Arc::new(key.expect("AES-128 takes 16 bytes"))), ..self }
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.key.is_some()
    }

    pub(crate) fn nonce_len(&self) -> usize {
        self.nonce_len
    }

    pub(crate) fn id_len(&self) -> usize {
        1 + self.server_id.len() + self.nonce_len
    }

    /// What no other server of the fleet has.
    pub(crate) fn identity(&self) -> Vec<u8> {
        [&[self.config_id][..], &self.server_id].concat()
    }

    pub(crate) fn encode(&self, nonce: &[u8]) -> ConnectionId {
        let mut block = [0; MAX_BLOCK];
        let block = &mut block[..self.id_len() - 1];
        let (server_id, rest) = block.split_at_mut(self.server_id.len());
        server_id.copy_from_slice(&self.server_id);
        rest.copy_from_slice(nonce);
        match &self.key {
            Some(key) if block.len() == AES_BLOCK => encrypt(key, block),
            Some(key) => four_passes(key, block),
            None => {}
        }
        with_first_octet(self.config_id, block)
    }

    /// For a server that has used up its nonces.
    pub(crate) fn unroutable(&self, random: &[u8; MAX_BLOCK]) -> ConnectionId {
        with_first_octet(UNROUTABLE, &random[..self.id_len() - 1])
    }
}

impl fmt::Debug for QuicLb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuicLb")
            .field("config_id", &self.config_id)
            .field("server_id", &self.server_id)
            .field("nonce_len", &self.nonce_len)
            .field("encrypted", &self.is_encrypted())
            .finish()
    }
}

fn with_first_octet(config_id: u8, block: &[u8]) -> ConnectionId {
    let mut id = [config_id << 5 | block.len() as u8; 1 + MAX_BLOCK];
    id[1..=block.len()].copy_from_slice(block);
    ConnectionId::new(&id[..=block.len()]).expect("at most 20 bytes")
}

fn encrypt(key: &EncryptingKey, block: &mut [u8]) {
    key.less_safe_encrypt(block, EncryptionContext::None).expect("one whole block");
}

/// A Feistel network. With an odd length the two halves share the middle octet.
fn four_passes(key: &EncryptingKey, block: &mut [u8]) {
    let (len, half) = (block.len(), block.len().div_ceil(2));
    let (left, right) = (0, len - half);
    // The bits of the octet at `index` that belong to the half which begins at `start`.
    let bits = |start: usize, index: usize| match len % 2 == 1 && index == len / 2 {
        true if start == left => 0xf0,
        true => 0x0f,
        false => 0xff,
    };
    for pass in 1..=4 {
        let (from, to) = if pass % 2 == 1 { (left, right) } else { (right, left) };
        let mut mask = [0; AES_BLOCK];
        (0..half).for_each(|i| mask[i] = block[from + i] & bits(from, from + i));
        (mask[14], mask[15]) = (len as u8, pass);
        encrypt(key, &mut mask);
        (0..half).for_each(|i| block[to + i] ^= mask[i] & bits(to, to + i));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hex_literal::hex;

    fn id(config_id: u8, server_id: &[u8], nonce: &[u8], key: Option<[u8; 16]>) -> Vec<u8> {
        let plain = QuicLb::new(config_id, server_id, nonce.len()).unwrap();
        key.iter().fold(plain, QuicLb::encrypted).encode(nonce).to_vec()
    }

    /// The draft's second plain vector has an odd number of digits, and is left out.
    #[test]
    fn the_drafts_plain_vector() {
        assert_eq!(id(0, &hex!("c4605e"), &hex!("4504cc4f"), None), hex!("07c4605e4504cc4f"));
    }

    #[test]
    fn the_drafts_encrypted_vectors() {
        let key = Some(hex!("8f95f09245765f80256934e50c66207f"));
        let (server, nonce) = (hex!("ed793a51d49b8f5fab65"), hex!("ee080dbf48c0d1e55d"));
        let id_of = |config, s: usize, n: usize| id(config, &server[..s], &nonce[..n], key);
        assert_eq!(id_of(0, 3, 4), hex!("0720b1d07b359d3c"));
        assert_eq!(id_of(1, 10, 5), hex!("2fcc381bc74cb4fbad2823a3d1f8fed2"));
        assert_eq!(id_of(2, 8, 8), hex!("504dd2d05a7b0de9b2b9907afb5ecf8cc3"));
        // The draft lists this under configuration 3, but its first octet says 0.
        assert_eq!(id_of(0, 9, 9), hex!("125779c9cc86beb3a3a4a3ca96fce4bfe0cdbc"));

        let key = Some(hex!("fdf726a9893ec05c0632d3956680baf0"));
        assert_eq!(id(0, &hex!("31441a"), &hex!("9c69c275"), key), hex!("0767947d29be054a"));
    }

    #[test]
    fn settings_outside_the_draft_are_refused() {
        let error = |config, server: &[u8], nonce| QuicLb::new(config, server, nonce).err();
        assert_eq!(error(6, &[1; 15], 4), None);
        assert_eq!(error(7, &[1], 4), Some(InvalidQuicLb::ConfigId));
        assert_eq!(error(0, &[], 4), Some(InvalidQuicLb::EmptyServerId));
        assert_eq!(error(0, &[1], 3), Some(InvalidQuicLb::ShortNonce));
        assert_eq!(error(0, &[1], usize::MAX), Some(InvalidQuicLb::TooLong));
    }
}
