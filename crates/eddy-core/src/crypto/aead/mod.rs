//! The cipher of a packet's payload. Each direction takes the fastest library for this processor.
//!
//! docs/benchmarks.md compares the libraries.

mod opener;
#[cfg(target_arch = "x86_64")]
mod ring_key;
mod sealer;

use aws_lc_rs::aead::{Aad, Algorithm, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

pub(crate) use self::opener::Opener;
pub(crate) use self::sealer::Sealer;

pub(crate) const TAG_LEN: usize = 16;

/// The libraries fail only on sizes that do not suit the algorithm, and ours are constants.
pub(super) const SIZES_FIT: &str = "key, nonce and buffer sizes suit the algorithm";

/// The packet was not sealed with this key, or has been changed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BadTag;

/// A key for one direction: an [`Opener`] or a [`Sealer`].
pub(crate) trait Cipher {
    fn new(algorithm: &'static Algorithm, key: &[u8]) -> Self;
}

/// What makes one use of a key unique, and what it authenticates beside the payload.
#[derive(Clone, Copy)]
pub(super) struct NonceAndAad<'a> {
    pub(super) nonce: [u8; 12],
    pub(super) header: &'a [u8],
}

impl<'a> NonceAndAad<'a> {
    #[inline(always)]
    fn for_aws_lc(self) -> (Nonce, Aad<&'a [u8]>) {
        (Nonce::assume_unique_for_key(self.nonce), Aad::from(self.header))
    }
}

fn aws_lc_key(algorithm: &'static Algorithm, key: &[u8]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(algorithm, key).expect(SIZES_FIT))
}

#[cfg_attr(not(any(feature = "packet-gcm", target_arch = "x86_64")), expect(dead_code))]
fn is_aes_gcm(algorithm: &Algorithm) -> bool {
    algorithm != &CHACHA20_POLY1305
}
