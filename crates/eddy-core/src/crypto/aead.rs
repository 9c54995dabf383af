//! The cipher of a packet's payload: aws-lc's, or with the feature `packet-gcm` our own.

use aws_lc_rs::aead::{Aad, Algorithm, LessSafeKey, Nonce, UnboundKey};

pub(crate) const TAG_LEN: usize = 16;

/// aws-lc fails only on sizes that do not suit the algorithm, and ours are constants.
pub(super) const SIZES_FIT: &str = "key, nonce and buffer sizes suit the algorithm";

/// The packet was not sealed with this key, or has been changed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BadTag;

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

pub(super) enum Aead {
    AwsLc(LessSafeKey),
    #[cfg(feature = "packet-gcm")]
    Kernel(eddy_gcm::PacketKey),
}

impl Aead {
    pub(super) fn new(algorithm: &'static Algorithm, key: &[u8]) -> Self {
        #[cfg(feature = "packet-gcm")]
        if algorithm != &aws_lc_rs::aead::CHACHA20_POLY1305
            && let Some(key) = eddy_gcm::PacketKey::new(key)
        {
            return Self::Kernel(key);
        }
        Self::AwsLc(LessSafeKey::new(UnboundKey::new(algorithm, key).expect(SIZES_FIT)))
    }

    /// Decrypts `sealed`, which ends with the tag, and leaves the plaintext at its start.
    #[inline]
    pub(super) fn open(&self, this: NonceAndAad<'_>, sealed: &mut [u8]) -> Result<(), BadTag> {
        match self {
            Self::AwsLc(key) => {
                let (nonce, aad) = this.for_aws_lc();
                key.open_in_place(nonce, aad, sealed).map(drop).map_err(|_| BadTag)
            }
            #[cfg(feature = "packet-gcm")]
            Self::Kernel(key) => {
                let (text, tag) = sealed.split_last_chunk_mut().ok_or(BadTag)?;
                key.open_in_place(&this.nonce, this.header, text, tag).map_err(|_| BadTag)
            }
        }
    }

    /// Decrypts `sealed` into `out`. A bad tag wipes all of `out`.
    #[inline(always)]
    pub(super) fn open_into(
        &self,
        this: NonceAndAad<'_>,
        sealed: &[u8],
        out: &mut [u8],
    ) -> Result<(), BadTag> {
        let (text, tag) = sealed.split_last_chunk::<TAG_LEN>().ok_or(BadTag)?;
        match self {
            Self::AwsLc(key) => {
                let (nonce, aad) = this.for_aws_lc();
                key.open_separate_gather(nonce, aad, text, tag, out).map_err(|_| BadTag)
            }
            #[cfg(feature = "packet-gcm")]
            Self::Kernel(key) => {
                key.open_into(&this.nonce, this.header, text, tag, out).map_err(|_| BadTag)
            }
        }
    }

    /// Seals a plaintext of which `out` already holds all but `suffix`, and appends the tag.
    #[inline(always)]
    pub(super) fn seal(&self, this: NonceAndAad<'_>, suffix: &[u8], out: &mut [u8]) {
        match self {
            Self::AwsLc(key) => {
                let (held, rest) = out.split_at_mut(out.len() - suffix.len() - TAG_LEN);
                let (nonce, aad) = this.for_aws_lc();
                key.seal_in_place_scatter(nonce, aad, held, suffix, rest).expect(SIZES_FIT);
            }
            #[cfg(feature = "packet-gcm")]
            Self::Kernel(key) => {
                let (text, tag) = out.split_last_chunk_mut().expect(SIZES_FIT);
                *tag = key.seal_with_suffix(&this.nonce, this.header, suffix, text);
            }
        }
    }

    /// Seals the two parts as one plaintext into `out`, and appends the tag.
    #[inline(always)]
    pub(super) fn seal_from(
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
            #[cfg(feature = "packet-gcm")]
            Self::Kernel(key) => {
                let (text, tag) = out.split_last_chunk_mut().expect(SIZES_FIT);
                *tag = key.seal_from(&this.nonce, this.header, data, trailer, text);
            }
        }
    }
}
