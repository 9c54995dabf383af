//! Which clients a server believes.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, SignatureScheme};

use super::anchors::Anchors;
use super::files::{self, Error};
use super::fingerprint::{self, Fingerprint};
use super::signatures::{self, Verdict};

/// Whether a server asks clients for a certificate (mutual TLS).
///
/// A list vouches for clients as [`Trust::Certificates`](super::Trust::Certificates) does for servers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ClientAuth {
    /// It does not ask.
    None,
    /// A client may have none. If it has one, it must be one of these, or lead to a CA among them.
    Optional(Vec<CertificateDer<'static>>),
    /// Every client needs one of these, or one that leads to a CA among them.
    Required(Vec<CertificateDer<'static>>),
    /// Every client needs exactly one of these certificates, whatever its dates and issuer.
    Fingerprints(Vec<Fingerprint>),
}

impl ClientAuth {
    /// [`Required`](Self::Required), with the certificates in a PEM or DER file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        files::certificates(path.as_ref()).map(Self::Required)
    }

    pub(super) fn verifier(
        self,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        let algorithms = provider.signature_verification_algorithms;
        let (certificates, is_optional) = match self {
            Self::Fingerprints(list) => {
                let (check, subjects) = (Check::Fingerprints(list), Vec::new());
                return Ok(Arc::new(Verifier { check, subjects, is_optional: false, algorithms }));
            }
            Self::None => return Ok(WebPkiClientVerifier::no_client_auth()),
            Self::Optional(certificates) => (certificates, true),
            Self::Required(certificates) => (certificates, false),
        };
        let anchors = Anchors::new(certificates, algorithms.all);
        let subjects = anchors.subjects();
        if subjects.is_empty() {
            return Err(Error::NoCertificate);
        }
        Ok(Arc::new(Verifier { check: Check::Anchors(anchors), subjects, is_optional, algorithms }))
    }
}

#[derive(Debug)]
enum Check {
    Anchors(Anchors),
    Fingerprints(Vec<Fingerprint>),
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    subjects: Vec<DistinguishedName>,
    is_optional: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.is_optional
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        match &self.check {
            Check::Anchors(anchors) => anchors.verify(own, intermediates, None, now)?,
            Check::Fingerprints(list) => fingerprint::verify(list, own)?,
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict {
        signatures::verify_tls12(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict {
        signatures::verify_tls13(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
