//! The oracle, and the checks that the tests share.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, UnboundKey};
use eddy_gcm::{Kernel, Nonce, PacketKey, Tag};

pub(crate) const KEY_LENS: [usize; 2] = [16, 32];

/// Bytes that look random, the same for the same seed.
pub(crate) fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut state = seed as u64;
    let next = |_| {
        state = (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
        (state >> 56) as u8
    };
    (0..len + 2).map(next).skip(2).collect()
}

/// `key` for each kernel.
pub(crate) fn keys_for_each_kernel(key: &[u8]) -> Vec<PacketKey> {
    Kernel::available().map(|kernel| PacketKey::with_kernel(kernel, key).unwrap()).collect()
}

/// A message, and what sealing it must give.
pub(crate) struct Case<'a> {
    pub(crate) nonce: Nonce,
    pub(crate) aad: &'a [u8],
    pub(crate) plain: &'a [u8],
    pub(crate) sealed: Vec<u8>,
    pub(crate) tag: Tag,
}

impl<'a> Case<'a> {
    /// Asks aws-lc-rs.
    pub(crate) fn new(key: &[u8], aad: &'a [u8], plain: &'a [u8]) -> Self {
        let algorithm = if key.len() == 16 { &aead::AES_128_GCM } else { &aead::AES_256_GCM };
        let oracle = LessSafeKey::new(UnboundKey::new(algorithm, key).unwrap());
        let nonce = noise(aad.len() + plain.len(), 12).try_into().unwrap();
        let (unique, mut sealed) = (aead::Nonce::assume_unique_for_key(nonce), plain.to_vec());
        let tag = oracle.seal_in_place_separate_tag(unique, Aad::from(aad), &mut sealed).unwrap();
        Self { nonce, aad, plain, sealed, tag: tag.as_ref().try_into().unwrap() }
    }

    /// Tries every way to seal and to open.
    pub(crate) fn check(&self, key: &PacketKey) {
        let short = self.plain.len().min(self.plain.len() % 23);
        self.check_trailer(key, self.plain.len() - short);
        self.check_prefix(key, short);
        self.check_in_place(key);
        self.check_open_into(key);
    }

    pub(crate) fn check_trailer(&self, key: &PacketKey, split: usize) {
        // Apart, so that reading on from one does not find the other.
        let (data, trailer) = (self.plain[..split].to_vec(), self.plain[split..].to_vec());
        self.expect(&self.sealed, |out| {
            assert_eq!(key.seal_from(&self.nonce, self.aad, &data, &trailer, out), self.tag);
        });
    }

    pub(crate) fn check_prefix(&self, key: &PacketKey, split: usize) {
        let suffix = self.plain[split..].to_vec();
        self.expect(&self.sealed, |out| {
            out[..split].copy_from_slice(&self.plain[..split]);
            assert_eq!(key.seal_with_suffix(&self.nonce, self.aad, &suffix, out), self.tag);
        });
    }

    pub(crate) fn check_in_place(&self, key: &PacketKey) {
        self.expect(self.plain, |out| {
            out.copy_from_slice(self.plain);
            assert_eq!(key.seal(&self.nonce, self.aad, out), self.tag);
            assert!(*out == self.sealed);
            key.open_in_place(&self.nonce, self.aad, out, &self.tag).unwrap();
        });
    }

    pub(crate) fn check_open_into(&self, key: &PacketKey) {
        self.expect(self.plain, |out| {
            key.open_into(&self.nonce, self.aad, &self.sealed, &self.tag, out).unwrap();
        });
    }

    /// Both ways to open must fail, and leave zeros.
    pub(crate) fn check_rejected(&self, key: &PacketKey) {
        let zeros = vec![0; self.sealed.len()];
        self.expect(&zeros, |out| {
            key.open_into(&self.nonce, self.aad, &self.sealed, &self.tag, out).unwrap_err();
        });
        self.expect(&zeros, |out| {
            out.copy_from_slice(&self.sealed);
            key.open_in_place(&self.nonce, self.aad, out, &self.tag).unwrap_err();
        });
    }

    fn expect(&self, expected: &[u8], write: impl FnOnce(&mut [u8])) {
        let (aad, len) = (self.aad.len(), expected.len());
        assert!(writes_only(expected, write), "{aad} bytes of associated data, {len} of text");
    }
}

/// Whether `write` fills its buffer with `expected`, and spares the bytes on either side.
pub(crate) fn writes_only(expected: &[u8], write: impl FnOnce(&mut [u8])) -> bool {
    const GUARD: [u8; 320] = [0xa5; 320];
    let start = 256 + expected.len() % 61;
    let end = start + expected.len();
    let mut buffer = vec![GUARD[0]; end + GUARD.len()];
    write(&mut buffer[start..end]);
    buffer[..start] == GUARD[..start] && buffer[start..end] == *expected && buffer[end..] == GUARD
}
