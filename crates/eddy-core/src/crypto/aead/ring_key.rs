//! ring's AES-GCM, which has 256-bit VAES code where aws-lc has only AES-NI.
//!
//! It works only in place. The copy that this takes costs much less than the cipher saves.

use std::hint::black_box;
use std::sync::LazyLock;

use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::{NonceAndAad, SIZES_FIT, TAG_LEN};

/// It is overwritten when dropped, which ring does not do by itself.
pub(crate) struct RingKey(Box<LessSafeKey>);

impl RingKey {
    /// With AVX-512, aws-lc has VAES code too, and that is faster.
    pub(super) fn is_fastest() -> bool {
        static ANSWER: LazyLock<bool> = LazyLock::new(|| {
            // Whoever sets this variable is taken to hide AVX-512 from aws-lc with it.
            let aws_lc_has_vaes = is_x86_feature_detected!("avx512vl")
                && std::env::var_os("OPENSSL_ia32cap").is_none();
            is_x86_feature_detected!("vaes")
                && is_x86_feature_detected!("vpclmulqdq")
                && !aws_lc_has_vaes
        });
        *ANSWER
    }

    pub(super) fn new(key: &[u8]) -> Self {
        Self(Box::new(expand(key)))
    }

    /// Puts `parts` at the end of the plaintext in `out`, seals all of it and appends the tag.
    #[inline(always)]
    pub(super) fn seal(&self, this: NonceAndAad<'_>, parts: [&[u8]; 2], out: &mut [u8]) {
        let (text, tag) = out.split_last_chunk_mut::<TAG_LEN>().expect(SIZES_FIT);
        let second = text.len() - parts[1].len();
        text[second - parts[0].len()..second].copy_from_slice(parts[0]);
        text[second..].copy_from_slice(parts[1]);
        let (nonce, aad) = (Nonce::assume_unique_for_key(this.nonce), Aad::from(this.header));
        let made = self.0.seal_in_place_separate_tag(nonce, aad, text).expect(SIZES_FIT);
        tag.copy_from_slice(made.as_ref());
    }
}

impl Drop for RingKey {
    fn drop(&mut self) {
        *self.0 = expand(&[0; 32]);
        black_box(&mut *self.0);
    }
}

fn expand(key: &[u8]) -> LessSafeKey {
    let algorithm = if key.len() == 16 { &AES_128_GCM } else { &AES_256_GCM };
    LessSafeKey::new(UnboundKey::new(algorithm, key).expect(SIZES_FIT))
}
