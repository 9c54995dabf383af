//! TLS as the runner wants it: secrets logged, any certificate believed, and a choice of cipher.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use eddy_quic::tls::{self, Identity, Trust};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::cipher_suite;
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, Error, KeyLogFile, ServerConfig};

/// Eddy's usual algorithms, or ChaCha20 first. It cannot be alone: rustls refuses to run QUIC
/// without AES-128-GCM on the list.
fn provider(usual: &CryptoProvider, chacha20: bool) -> Arc<CryptoProvider> {
    let mut provider = usual.clone();
    if chacha20 {
        provider.cipher_suites = vec![
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
            cipher_suite::TLS13_AES_128_GCM_SHA256,
        ];
    }
    Arc::new(provider)
}

pub fn server(certs: &Path, chacha20: bool) -> Result<ServerConfig> {
    let identity = Identity::from_files(certs.join("cert.pem"), certs.join("priv.key"))?;
    let provider = provider(tls::server(&identity, &[])?.crypto_provider(), chacha20);
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_single_cert(identity.certificates().to_vec(), identity.key().clone_key())?;
    config.ignore_client_order = chacha20;
    config.key_log = Arc::new(KeyLogFile::new());
    Ok(config)
}

pub fn client(chacha20: bool) -> Result<ClientConfig> {
    let provider = provider(tls::client(Trust::Insecure, &[])?.crypto_provider(), chacha20);
    let mut config = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate(provider)))
        .with_no_client_auth();
    config.key_log = Arc::new(KeyLogFile::new());
    Ok(config)
}

/// The runner's longest chain is deeper than webpki follows.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            signer,
            signature,
            &self.0.signature_verification_algorithms,
        )
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }
}
