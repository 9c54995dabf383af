//! Checks a peer's signature of the handshake. rustls does that only for X.509 version 3.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, DigitallySignedStruct};

use super::x509::X509;

pub(super) type Verdict = Result<HandshakeSignatureValid, rustls::Error>;

pub(super) fn verify_tls12(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
    supported: &WebPkiSupportedAlgorithms,
) -> Verdict {
    let Some(x509) = X509::parse(certificate).ok().filter(X509::is_version_1) else {
        return crypto::verify_tls12_signature(message, certificate, signed, supported);
    };
    // In TLS 1.2 a scheme does not fix the curve (RFC 8446 §4.2.3).
    let schemes = supported.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
    let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
    match algorithms.any(|algorithm| x509.has_signed(*algorithm, message, signed.signature())) {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

pub(super) fn verify_tls13(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
    supported: &WebPkiSupportedAlgorithms,
) -> Verdict {
    match X509::parse(certificate).ok().filter(X509::is_version_1).map(|x509| x509.public_key()) {
        Some(key) => crypto::verify_tls13_signature_with_raw_key(message, &key, signed, supported),
        None => crypto::verify_tls13_signature(message, certificate, signed, supported),
    }
}
