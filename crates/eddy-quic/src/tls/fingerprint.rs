//! Trust in one exact certificate, by its hash.

use std::fmt;
use std::str::FromStr;

use rustls::CertificateError;
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::pki_types::CertificateDer;

/// The SHA-256 hash of a certificate's DER form, as `openssl x509 -fingerprint -sha256` prints it.
///
/// It is shown as 64 hexadecimal digits, and parsed from those with or without colons.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 32]);

/// Text that is no [`Fingerprint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a SHA-256 fingerprint has 64 hexadecimal digits")]
#[non_exhaustive]
pub struct InvalidFingerprint;

impl Fingerprint {
    /// The fingerprint of `certificate`.
    pub fn of(certificate: &CertificateDer<'_>) -> Self {
        let sha256 = TLS13_AES_128_GCM_SHA256.tls13().expect("it is TLS 1.3").common.hash_provider;
        Self(sha256.hash(certificate).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}

pub(super) fn verify(
    trusted: &[Fingerprint],
    own: &CertificateDer<'_>,
) -> Result<(), rustls::Error> {
    let is_trusted = trusted.contains(&Fingerprint::of(own));
    is_trusted.then_some(()).ok_or(CertificateError::UnknownIssuer.into())
}

impl FromStr for Fingerprint {
    type Err = InvalidFingerprint;

    fn from_str(text: &str) -> Result<Self, InvalidFingerprint> {
        hex::FromHex::from_hex(text.trim().replace(':', "")).map(Self).or(Err(InvalidFingerprint))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}
