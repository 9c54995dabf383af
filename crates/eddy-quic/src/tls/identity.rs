//! A certificate chain with its private key.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::DnType;
use rustls::InconsistentKeys;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::files::{self, Error};
use super::fingerprint::Fingerprint;
use super::x509::X509;

/// A certificate chain with its private key.
pub struct Identity {
    certificates: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    /// Takes a chain, this end's own certificate first, and its key.
    ///
    /// # Errors
    ///
    /// If the chain does not start with a certificate, if TLS 1.3 cannot use the key, or if the key
    /// is not that certificate's.
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, Error> {
        let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key)?;
        let own = certificates.first().and_then(|der| X509::parse(der).ok());
        if signer.public_key() != Some(own.ok_or(Error::NoCertificate)?.public_key()) {
            return Err(rustls::Error::from(InconsistentKeys::KeyMismatch).into());
        }
        Ok(Self { certificates, key })
    }

    /// Like [`new`](Self::new), from the text of PEM files. Both may be the same text.
    pub fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Self, Error> {
        let certificates = CertificateDer::pem_slice_iter(certificates).collect::<Result<_, _>>();
        let key = PrivateKeyDer::from_pem_slice(key).or(Err(Error::NoKey))?;
        Self::new(certificates.or(Err(Error::NoCertificate))?, key)
    }

    /// Reads a chain and its key, each PEM or DER. The key may be PKCS#8, SEC1 or PKCS#1, and
    /// both may be in one PEM file.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, holds nothing usable or an encrypted key, or if the key is not
    /// the first certificate's.
    pub fn from_files(certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self, Error> {
        let (certificate, key) = (certificate.as_ref(), key.as_ref());
        let identity = Self::new(files::certificates(certificate)?, files::key(key)?);
        identity.map_err(|error| match error {
            Error::NoCertificate => {
                files::problem(certificate, "does not start with a valid X.509 certificate")
            }
            Error::Tls(rustls::Error::InconsistentKeys(_)) => {
                Error::KeyMismatch { certificate: certificate.into(), key: key.into() }
            }
            _ => files::problem(key, "holds a key that TLS 1.3 cannot use; give an ECDSA, Ed25519 or RSA key of 2048 bits or more"),
        })
    }

    /// Makes an ECDSA P-256 key and a certificate for `names`, which are DNS names or IP addresses.
    pub fn self_signed(names: &[&str]) -> Result<Self, Error> {
        Self::generate(names, |_| {})
    }

    /// Like [`self_signed`](Self::self_signed), but valid only from a day ago and for twelve more
    /// days. A browser takes such a certificate for WebTransport by its
    /// [fingerprint](Self::fingerprint), in `serverCertificateHashes`.
    pub fn short_lived(names: &[&str]) -> Result<Self, Error> {
        const DAY: Duration = Duration::from_secs(24 * 60 * 60);
        Self::generate(names, |params| {
            let now = SystemTime::now();
            (params.not_before, params.not_after) = ((now - DAY).into(), (now + 12 * DAY).into());
        })
    }

    fn generate(
        names: &[&str],
        adjust: impl FnOnce(&mut rcgen::CertificateParams),
    ) -> Result<Self, Error> {
        let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
        // rcgen's own choice is P-384, which makes every handshake slower.
        let made = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).and_then(|key| {
            let mut params = rcgen::CertificateParams::new(names)?;
            adjust(&mut params);
            // OpenSSL finds a trusted certificate by its subject, so each needs one of its own.
            let unique = key.public_key_raw().iter().take(9).map(|byte| format!("{byte:02x}"));
            params
                .distinguished_name
                .push(DnType::OrganizationalUnitName, String::from_iter(unique));
            Ok((params.self_signed(&key)?, key))
        });
        let (certificate, key) = made.map_err(|error| Error::Generate(error.to_string()))?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Ok(Self { certificates: vec![certificate.into()], key })
    }

    /// The chain, this end's own certificate first.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certificates
    }

    /// The fingerprint of this end's own certificate, by which a peer can trust it.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.certificates[0])
    }

    /// When this end's own certificate is valid. A date before 1970 counts as 1970.
    pub fn validity(&self) -> RangeInclusive<SystemTime> {
        let own = self.certificates.first().and_then(|der| X509::parse(der).ok());
        let seconds = own.map(|own| own.validity()).unwrap_or_default();
        let [start, end] = seconds.map(|it| SystemTime::UNIX_EPOCH + Duration::from_secs(it));
        start..=end
    }

    /// The private key.
    pub fn key(&self) -> &PrivateKeyDer<'static> {
        &self.key
    }

    pub(super) fn certified(&self) -> Result<CertifiedKey, Error> {
        let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(&self.key)?;
        Ok(CertifiedKey::new(self.certificates.clone(), signer))
    }

    /// The chain as the text of a PEM file.
    pub fn certificate_pem(&self) -> String {
        self.certificates.iter().map(|der| to_pem("CERTIFICATE", der)).collect()
    }

    /// The private key as the text of a PEM file.
    pub fn key_pem(&self) -> String {
        let label = match self.key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        to_pem(label, self.key.secret_der())
    }
}

fn to_pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("certificates", &self.certificates.len())
            .finish_non_exhaustive()
    }
}
