//! Decryption. Receiving without a copy needs a library that writes to another buffer than it reads
//! from, and aws-lc is the fastest of those.

use aws_lc_rs::aead::{Algorithm, LessSafeKey};

use super::{BadTag, Cipher, NonceAndAad, TAG_LEN, aws_lc_key};

pub(crate) enum Opener {
    AwsLc(LessSafeKey),
    #[cfg(feature = "packet-gcm")]
    PacketGcm(eddy_gcm::PacketKey),
}

impl Cipher for Opener {
    fn new(algorithm: &'static Algorithm, key: &[u8]) -> Self {
        #[cfg(feature = "packet-gcm")]
        if super::is_aes_gcm(algorithm)
            && let Some(key) = eddy_gcm::PacketKey::new(key)
        {
            return Self::PacketGcm(key);
        }
        Self::AwsLc(aws_lc_key(algorithm, key))
    }
}

impl Opener {
    /// Decrypts `sealed`, which ends with the tag, and leaves the plaintext at its start.
    #[inline]
    pub(in crate::crypto) fn open(
        &self,
        this: NonceAndAad<'_>,
        sealed: &mut [u8],
    ) -> Result<(), BadTag> {
        match self {
            Self::AwsLc(key) => {
                let (nonce, aad) = this.for_aws_lc();
                key.open_in_place(nonce, aad, sealed).map(drop).map_err(|_| BadTag)
            }
            #[cfg(feature = "packet-gcm")]
            Self::PacketGcm(key) => {
                let (text, tag) = sealed.split_last_chunk_mut().ok_or(BadTag)?;
                key.open_in_place(&this.nonce, this.header, text, tag).map_err(|_| BadTag)
            }
        }
    }

    /// Decrypts `sealed` into `out`. A bad tag wipes all of `out`.
    #[inline(always)]
    pub(in crate::crypto) fn open_into(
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
            Self::PacketGcm(key) => {
                key.open_into(&this.nonce, this.header, text, tag, out).map_err(|_| BadTag)
            }
        }
    }
}
