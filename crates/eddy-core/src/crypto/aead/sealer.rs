//! Encryption of a plaintext that lies in two pieces.

use aws_lc_rs::aead::{Algorithm, LessSafeKey};

#[cfg(target_arch = "x86_64")]
use super::ring_key::RingKey;
use super::{Cipher, NonceAndAad, SIZES_FIT, TAG_LEN, aws_lc_key};

pub(crate) enum Sealer {
    AwsLc(LessSafeKey),
    #[cfg(target_arch = "x86_64")]
    Ring(RingKey),
    #[cfg(feature = "packet-gcm")]
    PacketGcm(eddy_gcm::PacketKey),
}

impl Cipher for Sealer {
    fn new(algorithm: &'static Algorithm, key: &[u8]) -> Self {
        #[cfg(feature = "packet-gcm")]
        if super::is_aes_gcm(algorithm)
            && let Some(key) = eddy_gcm::PacketKey::new(key)
        {
            return Self::PacketGcm(key);
        }
        #[cfg(target_arch = "x86_64")]
        if super::is_aes_gcm(algorithm) && RingKey::is_fastest() {
            return Self::Ring(RingKey::new(key));
        }
        Self::AwsLc(aws_lc_key(algorithm, key))
    }
}

impl Sealer {
    /// Seals a plaintext of which `out` already holds all but `suffix`, and appends the tag.
    #[inline(always)]
    pub(in crate::crypto) fn seal(&self, this: NonceAndAad<'_>, suffix: &[u8], out: &mut [u8]) {
        match self {
            Self::AwsLc(key) => {
                let (held, rest) = out.split_at_mut(out.len() - suffix.len() - TAG_LEN);
                let (nonce, aad) = this.for_aws_lc();
                key.seal_in_place_scatter(nonce, aad, held, suffix, rest).expect(SIZES_FIT);
            }
            #[cfg(target_arch = "x86_64")]
            Self::Ring(key) => key.seal(this, [&[], suffix], out),
            #[cfg(feature = "packet-gcm")]
            Self::PacketGcm(key) => {
                let (text, tag) = out.split_last_chunk_mut().expect(SIZES_FIT);
                *tag = key.seal_with_suffix(&this.nonce, this.header, suffix, text);
            }
        }
    }

    /// Seals the two parts as one plaintext into `out`, and appends the tag.
    #[inline(always)]
    pub(in crate::crypto) fn seal_from(
        &self,
        this: NonceAndAad<'_>,
        [data, trailer]: [&[u8]; 2],
        out: &mut [u8],
    ) {
        match self {
            Self::AwsLc(key) => {
                let ((first, rest), (nonce, aad)) =
                    (out.split_at_mut(data.len()), this.for_aws_lc());
                key.seal_out_of_place_scatter(nonce, aad, data, first, trailer, rest)
                    .expect(SIZES_FIT);
            }
            #[cfg(target_arch = "x86_64")]
            Self::Ring(key) => key.seal(this, [data, trailer], out),
            #[cfg(feature = "packet-gcm")]
            Self::PacketGcm(key) => {
                let (text, tag) = out.split_last_chunk_mut().expect(SIZES_FIT);
                *tag = key.seal_from(&this.nonce, this.header, data, trailer, text);
            }
        }
    }
}

#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests {
    use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Other tests see only the library that this processor gets.
        #[test]
        fn ring_and_aws_lc_seal_alike(
            key in any::<[u8; 32]>(),
            nonce in any::<[u8; 12]>(),
            header in vec(any::<u8>(), 0..60),
            first in vec(any::<u8>(), 0..1500),
            second in vec(any::<u8>(), 0..1500),
        ) {
            for algorithm in [&AES_128_GCM, &AES_256_GCM] {
                let (key, this) = (&key[..algorithm.key_len()], NonceAndAad { nonce, header: &header });
                let seal = |sealer: Sealer| {
                    let mut joined = vec![0; first.len() + second.len() + TAG_LEN];
                    let mut continued = joined.clone();
                    continued[..first.len()].copy_from_slice(&first);
                    sealer.seal_from(this, [&first, &second], &mut joined);
                    sealer.seal(this, &second, &mut continued);
                    [joined, continued]
                };
                let [wanted, _] = seal(Sealer::AwsLc(aws_lc_key(algorithm, key)));
                prop_assert_eq!(seal(Sealer::Ring(RingKey::new(key))), [wanted.clone(), wanted]);
            }
        }
    }
}
