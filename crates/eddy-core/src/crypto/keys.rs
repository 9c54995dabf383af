//! Secrets and the keys that are derived from them (RFC 9001 §5).

use std::fmt;

use aws_lc_rs::aead;
use aws_lc_rs::cipher::{self, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::hkdf;
use chacha20::cipher::{KeyIvInit, StreamCipherCore};
use chacha20::variants::Ietf;
use chacha20::{ChaChaCore, R20};
use zeroize::Zeroizing;

pub(crate) use super::aead::{BadTag, TAG_LEN};
use super::aead::{Cipher, NonceAndAad, Opener, SIZES_FIT, Sealer};
use crate::types::Side;
use crate::version::Version;

/// A sample of a packet's ciphertext, and then the mask that is made of it (RFC 9001 §5.4).
pub(crate) type Mask = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Suite {
    Aes128Gcm,
    Aes256Gcm,
    ChaCha20Poly1305,
}

impl Suite {
    pub(crate) fn from_tls(suite: rustls::CipherSuite) -> Option<Self> {
        match suite {
            rustls::CipherSuite::TLS13_AES_128_GCM_SHA256 => Some(Self::Aes128Gcm),
            rustls::CipherSuite::TLS13_AES_256_GCM_SHA384 => Some(Self::Aes256Gcm),
            rustls::CipherSuite::TLS13_CHACHA20_POLY1305_SHA256 => Some(Self::ChaCha20Poly1305),
            _ => None,
        }
    }

    fn aead(self) -> &'static aead::Algorithm {
        match self {
            Self::Aes128Gcm => &aead::AES_128_GCM,
            Self::Aes256Gcm => &aead::AES_256_GCM,
            Self::ChaCha20Poly1305 => &aead::CHACHA20_POLY1305,
        }
    }

    pub(super) fn hkdf(self) -> hkdf::Algorithm {
        match self {
            Self::Aes256Gcm => hkdf::HKDF_SHA384,
            Self::Aes128Gcm | Self::ChaCha20Poly1305 => hkdf::HKDF_SHA256,
        }
    }

    /// How many packets one key may seal (RFC 9001 §6.6).
    pub(crate) fn confidentiality_limit(self) -> u64 {
        if self == Self::ChaCha20Poly1305 { 1 << 62 } else { 1 << 23 }
    }

    /// How many forgeries a connection may see (RFC 9001 §6.6).
    pub(crate) fn integrity_limit(self) -> u64 {
        if self == Self::ChaCha20Poly1305 { 1 << 36 } else { 1 << 52 }
    }
}

/// A traffic secret for one direction. It is wiped when dropped.
pub(crate) struct Secret {
    suite: Suite,
    version: Version,
    bytes: Zeroizing<Vec<u8>>,
}

impl Secret {
    pub(crate) fn new(suite: Suite, version: Version, bytes: Zeroizing<Vec<u8>>) -> Self {
        Self { suite, version, bytes }
    }

    /// The secret of the Initial packets that `sender` sends (RFC 9001 §5.2).
    pub(crate) fn initial(version: Version, client_destination: &[u8], sender: Side) -> Self {
        let salt = hkdf::Salt::new(hkdf::HKDF_SHA256, &version.key_params().initial_salt);
        let label = if sender == Side::Client { b"client " } else { b"server " };
        let bytes = expand_label(&salt.extract(client_destination), [label, b"in"], 32);
        Self::new(Suite::Aes128Gcm, version, bytes)
    }

    pub(crate) fn suite(&self) -> Suite {
        self.suite
    }

    fn expand(&self, label: &[u8], len: usize) -> Zeroizing<Vec<u8>> {
        let prk = hkdf::Prk::new_less_safe(self.suite.hkdf(), &self.bytes);
        expand_label(&prk, [self.version.key_params().label_prefix, label], len)
    }

    /// The secret of the next key phase (RFC 9001 §6.1).
    pub(crate) fn next(&self) -> Self {
        Self::new(self.suite, self.version, self.expand(b"ku", self.bytes.len()))
    }

    pub(crate) fn keys<C: Cipher>(&self) -> Keys<C> {
        Keys {
            header: HeaderKey::new(self.suite, &self.header_secret()),
            packet: self.packet_key(),
        }
    }

    pub(crate) fn packet_key<C: Cipher>(&self) -> PacketKey<C> {
        let algorithm = self.suite.aead();
        let key = C::new(algorithm, &self.expand(b"key", algorithm.key_len()));
        let iv = self.expand(b"iv", 12).iter().fold(0, |iv, &byte| iv << 8 | u128::from(byte));
        PacketKey { key, iv: Zeroizing::new(iv) }
    }

    fn header_secret(&self) -> Zeroizing<Vec<u8>> {
        self.expand(b"hp", self.suite.aead().key_len())
    }
}

/// All that the 1-RTT keys of one direction can be made from. An update leaves the header's key.
pub(crate) struct TrafficSecrets {
    pub(crate) current: Secret,
    header: Zeroizing<Vec<u8>>,
}

impl TrafficSecrets {
    pub(crate) fn new(first: Secret) -> Self {
        Self { header: first.header_secret(), current: first }
    }

    pub(crate) fn keys<C: Cipher>(&self) -> Keys<C> {
        let header = HeaderKey::new(self.current.suite, &self.header);
        Keys { header, packet: self.current.packet_key() }
    }
}

/// HKDF-Expand-Label with an empty context (RFC 8446 §7.1). The label is given in two parts.
fn expand_label(prk: &hkdf::Prk, label: [&[u8]; 2], len: usize) -> Zeroizing<Vec<u8>> {
    let mut out = Zeroizing::new(vec![0; len]);
    expand_label_into(prk, label, b"", &mut out);
    out
}

pub(super) fn expand_label_into(
    prk: &hkdf::Prk,
    label: [&[u8]; 2],
    context: &[u8],
    out: &mut [u8],
) {
    struct Len(usize);
    impl hkdf::KeyType for Len {
        fn len(&self) -> usize {
            self.0
        }
    }
    const PREFIX: &[u8] = b"tls13 ";
    let [high, low] = (out.len() as u16).to_be_bytes();
    let lengths = [high, low, (PREFIX.len() + label[0].len() + label[1].len()) as u8];
    let info = [&lengths, PREFIX, label[0], label[1], &[context.len() as u8], context];
    prk.expand(&info, Len(out.len())).and_then(|okm| okm.fill(out)).expect(SIZES_FIT);
}

/// The keys of one direction.
pub(crate) struct Keys<C> {
    pub(crate) header: HeaderKey,
    pub(crate) packet: PacketKey<C>,
}

pub(crate) type ReadKeys = Keys<Opener>;
pub(crate) type WriteKeys = Keys<Sealer>;

impl<C> fmt::Debug for Keys<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys(..)")
    }
}

pub(crate) enum HeaderKey {
    Aes(Box<EncryptingKey>),
    #[cfg(feature = "packet-gcm")]
    PacketGcm(eddy_gcm::MaskKey),
    ChaCha20(Zeroizing<[u8; 32]>),
}

impl HeaderKey {
    fn new(suite: Suite, bytes: &[u8]) -> Self {
        let aes = |algorithm| {
            #[cfg(feature = "packet-gcm")]
            if let Some(key) = eddy_gcm::MaskKey::new(bytes) {
                return Self::PacketGcm(key);
            }
            let key = UnboundCipherKey::new(algorithm, bytes).and_then(EncryptingKey::ecb);
            Self::Aes(Box::new(key.expect(SIZES_FIT)))
        };
        match suite {
            Suite::Aes128Gcm => aes(&cipher::AES_128),
            Suite::Aes256Gcm => aes(&cipher::AES_256),
            Suite::ChaCha20Poly1305 => {
                Self::ChaCha20(Zeroizing::new(bytes.try_into().expect(SIZES_FIT)))
            }
        }
    }

    /// RFC 9001 §5.4.3 and §5.4.4, not cut to five bytes.
    #[inline]
    pub(crate) fn mask(&self, mut sample: Mask) -> Mask {
        self.make_masks(std::slice::from_mut(&mut sample));
        sample
    }

    /// Turns each sample into its mask.
    #[inline]
    pub(crate) fn make_masks(&self, samples: &mut [Mask]) {
        match self {
            Self::Aes(key) => {
                let blocks = samples.as_flattened_mut();
                key.less_safe_encrypt(blocks, EncryptionContext::None).expect(SIZES_FIT);
            }
            #[cfg(feature = "packet-gcm")]
            Self::PacketGcm(key) => key.encrypt(samples),
            Self::ChaCha20(key) => samples.iter_mut().for_each(|it| *it = chacha20_mask(key, *it)),
        }
    }
}

fn chacha20_mask(key: &[u8; 32], sample: Mask) -> Mask {
    let [a, b, c, d, nonce @ ..] = sample;
    // The core, unlike the stream wrapper, takes every counter value that a peer can send.
    let mut core = ChaChaCore::<R20, Ietf>::new(key.into(), &nonce.into());
    core.set_block_pos(u32::from_le_bytes([a, b, c, d]));
    let mut block = Default::default();
    core.write_keystream_block(&mut block);
    std::array::from_fn(|i| block[i])
}

/// Identifies a packet under its key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PacketId {
    /// Tells apart number spaces that share a key. Zero gives the nonce of RFC 9001 §5.3.
    pub(crate) space: u32,
    pub(crate) number: u64,
}

impl PacketId {
    /// RFC 9001 §5.3, multipath §2.4.
    #[inline]
    pub(crate) fn nonce(self, iv: u128) -> [u8; 12] {
        let unique = u128::from(self.space) << 64 | u128::from(self.number);
        // Written in the pieces in which ciphers read it, or the processor stalls on the read.
        let (bits, mut nonce) = (iv ^ unique, [0; 12]);
        nonce[..8].copy_from_slice(&((bits >> 32) as u64).to_be_bytes());
        nonce[8..].copy_from_slice(&(bits as u32).to_be_bytes());
        nonce
    }
}

pub(crate) struct PacketKey<C = Opener> {
    key: C,
    iv: Zeroizing<u128>,
}

impl<C> PacketKey<C> {
    #[inline(always)]
    fn use_for<'a>(&self, id: PacketId, header: &'a [u8]) -> NonceAndAad<'a> {
        NonceAndAad { nonce: id.nonce(*self.iv), header }
    }
}

/// Each of these does what its namesake of [`Opener`] does.
impl PacketKey<Opener> {
    #[inline]
    pub(crate) fn open(
        &self,
        id: PacketId,
        header: &[u8],
        sealed: &mut [u8],
    ) -> Result<(), BadTag> {
        self.key.open(self.use_for(id, header), sealed)
    }

    #[inline(always)]
    pub(crate) fn open_into(
        &self,
        id: PacketId,
        header: &[u8],
        sealed: &[u8],
        out: &mut [u8],
    ) -> Result<(), BadTag> {
        self.key.open_into(self.use_for(id, header), sealed, out)
    }
}

/// Each of these does what its namesake of [`Sealer`] does.
impl PacketKey<Sealer> {
    #[inline(always)]
    pub(crate) fn seal(&self, id: PacketId, header: &[u8], suffix: &[u8], out: &mut [u8]) {
        self.key.seal(self.use_for(id, header), suffix, out);
    }

    #[inline(always)]
    pub(crate) fn seal_from(&self, id: PacketId, header: &[u8], parts: [&[u8]; 2], out: &mut [u8]) {
        self.key.seal_from(self.use_for(id, header), parts, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hex_literal::hex;

    #[test]
    fn initial_secrets_match_rfc_9001_a_1() {
        let secret = |side| Secret::initial(Version::V1, &hex!("8394c8f03e515708"), side);
        let (client, server) = (secret(Side::Client), secret(Side::Server));
        assert_eq!(client.expand(b"key", 16)[..], hex!("1f369613dd76d5467730efcbe3b1a22d"));
        assert_eq!(client.expand(b"iv", 12)[..], hex!("fa044b2f42a3fd3b46fb255c"));
        assert_eq!(client.expand(b"hp", 16)[..], hex!("9f50449e04a0e810283a1e9933adedd2"));
        assert_eq!(server.expand(b"key", 16)[..], hex!("cf3a5331653c364c88f0f379b6067e37"));
        assert_eq!(server.expand(b"iv", 12)[..], hex!("0ac1493ca1905853b0bba03e"));
        assert_eq!(server.expand(b"hp", 16)[..], hex!("c206b8d9b9f0f37644430b490eeaa314"));
    }

    #[test]
    fn updated_secrets_match_rfc_9001_and_rfc_9369_a_5() {
        let bytes = hex!("9ac312a7f877468ebe69422748ad00a15443f18203a07d6060f688f30f21632b");
        let next = |v| Secret::new(Suite::ChaCha20Poly1305, v, bytes.to_vec().into()).next().bytes;
        let v1 = hex!("1223504755036d556342ee9361d253421a826c9ecdf3c7148684b36b714881f9");
        let v2 = hex!("c69374c49e3d2a9466fa689e49d476db5d0dfbc87d32ceeaa6343fd0ae4c7d88");
        assert_eq!(next(Version::V1)[..], v1);
        assert_eq!(next(Version::V2)[..], v2);
    }

    #[test]
    fn the_highest_chacha20_counter_gives_a_mask() {
        let oracle = aead::quic::HeaderProtectionKey::new(&aead::quic::CHACHA20, &[7; 32]).unwrap();
        assert_eq!(chacha20_mask(&[7; 32], [0xff; 16])[..5], oracle.new_mask(&[0xff; 16]).unwrap());
    }
}
