//! Which clients a server believes.

use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::files::{self, Error};

/// Whether a server asks clients for a certificate (mutual TLS).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ClientAuth {
    /// It does not ask.
    None,
    /// A client may have none. If it has one, its chain must lead to one of these.
    Optional(Vec<CertificateDer<'static>>),
    /// Every client needs one whose chain leads to one of these.
    Required(Vec<CertificateDer<'static>>),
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
        let (certificates, is_optional) = match self {
            Self::None => return Ok(WebPkiClientVerifier::no_client_auth()),
            Self::Optional(certificates) => (certificates, true),
            Self::Required(certificates) => (certificates, false),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        let builder = if is_optional { builder.allow_unauthenticated() } else { builder };
        builder.build().map_err(|_| Error::NoCertificate)
    }
}
