//! Which servers a client believes.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};

use super::anchors::Anchors;
use super::files::{self, Error};
use super::fingerprint::{self, Fingerprint};
use super::signatures::{self, Verdict};

/// Which servers a client believes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Trust {
    /// Those that the operating system believes.
    Platform,
    /// Those that have one of these certificates, or whose chain leads to one that is a CA.
    ///
    /// Plain `openssl req -x509` makes a CA. One like that, without a key usage, cannot issue for a
    /// name that another certificate of the list has.
    Certificates(Vec<CertificateDer<'static>>),
    /// Those that have exactly one of these certificates, whatever its names, dates and issuer.
    Fingerprints(Vec<Fingerprint>),
    /// Any. Whoever can intercept the connection can read and change it.
    Insecure,
}

impl Trust {
    /// The certificates in a PEM or DER file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        files::certificates(path.as_ref()).map(Self::Certificates)
    }

    pub(super) fn verifier(
        self,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ServerCertVerifier>, Error> {
        let algorithms = provider.signature_verification_algorithms;
        let check = match self {
            Self::Platform => match system_certificates() {
                list if list.is_empty() => {
                    Check::Platform(rustls_platform_verifier::Verifier::new(provider)?)
                }
                list => Check::Anchors(Anchors::new(list, algorithms.all).of_system()),
            },
            Self::Certificates(list) => Check::Anchors(Anchors::new(list, algorithms.all)),
            Self::Fingerprints(list) => Check::Fingerprints(list),
            Self::Insecure => Check::None,
        };
        Ok(Arc::new(Verifier { check, algorithms }))
    }
}

/// Linux has a list of certificates and no verifier. The platform verifier would take each for a CA.
#[cfg(target_os = "linux")]
fn system_certificates() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

#[cfg(not(target_os = "linux"))]
fn system_certificates() -> Vec<CertificateDer<'static>> {
    Vec::new()
}

#[derive(Debug)]
enum Check {
    Platform(rustls_platform_verifier::Verifier),
    Anchors(Anchors),
    Fingerprints(Vec<Fingerprint>),
    None,
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.check {
            Check::Platform(platform) => {
                return platform.verify_server_cert(own, intermediates, name, ocsp_response, now);
            }
            Check::Anchors(anchors) => anchors.verify(own, intermediates, Some(name), now)?,
            Check::Fingerprints(list) => fingerprint::verify(list, own)?,
            Check::None => {}
        }
        Ok(ServerCertVerified::assertion())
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
