//! Real TLS whose randomness changes no event: every message has a fixed size, and tickets and
//! tokens age on virtual time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use eddy_core::{ClientConfig, ServerConfig};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;

/// The date at which virtual time begins: 1 January 2030.
const START: Duration = Duration::from_secs(1_893_456_000);
const ALPN: &[u8] = b"eddy-sim";

struct Identity {
    certificate: CertificateDer<'static>,
    key: Arc<dyn SigningKey>,
}

/// Ed25519, because its signatures do not vary in size as ECDSA's do.
static IDENTITY: LazyLock<Identity> = LazyLock::new(|| {
    let make = || -> Result<Identity, Box<dyn std::error::Error>> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        let mut params = rcgen::CertificateParams::new([Tls::SERVER_NAME.to_owned()])?;
        params.serial_number = Some(1.into());
        Ok(Identity {
            certificate: params.self_signed(&key)?.into(),
            key: aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(key.serialize_der()))?,
        })
    };
    make().expect("aws-lc makes Ed25519 certificates")
});

#[derive(Debug, Default)]
struct Clock {
    seconds: AtomicU64,
}

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        let elapsed = Duration::from_secs(self.seconds.load(Ordering::Relaxed));
        Some(UnixTime::since_unix_epoch(START + elapsed))
    }
}

/// Makes the configurations of a simulation's clients and servers.
///
/// They trust each other, share an ALPN and allow 0-RTT. A client resumes when a clone of its
/// configuration has met the server before.
#[derive(Debug)]
pub struct Tls {
    clock: Arc<Clock>,
    provider: Arc<CryptoProvider>,
}

impl Tls {
    /// The name of every simulated server.
    pub const SERVER_NAME: &str = "server.test";

    pub(crate) fn new() -> Self {
        Self { clock: Arc::default(), provider: Arc::new(aws_lc_rs::default_provider()) }
    }

    pub(crate) fn set_time(&self, elapsed: Duration) {
        self.clock.seconds.store(elapsed.as_secs(), Ordering::Relaxed);
    }

    /// A client that has met no server yet.
    pub fn client(&self) -> ClientConfig {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(IDENTITY.certificate.clone()).expect("our own certificate is well formed");
        let mut tls =
            rustls::ClientConfig::builder_with_details(self.provider.clone(), self.clock.clone())
                .with_protocol_versions(&[&rustls::version::TLS13])
                .expect("the provider has TLS 1.3")
                .with_root_certificates(roots)
                .with_no_client_auth();
        tls.alpn_protocols = vec![ALPN.into()];
        tls.enable_early_data = true;
        ClientConfig::new(tls)
    }

    /// A server with one small certificate.
    pub fn server(&self) -> ServerConfig {
        self.server_with_chain(0)
    }

    /// A server whose certificate chain has at least so many `bytes`, up to TLS's limit of 64 KB.
    pub fn server_with_chain(&self, bytes: usize) -> ServerConfig {
        let Identity { certificate, key } = &*IDENTITY;
        let chain = vec![certificate.clone(); bytes.div_ceil(certificate.len()).max(1)];
        let resolver = SingleCertAndKey::from(CertifiedKey::new(chain, key.clone()));
        let mut tls =
            rustls::ServerConfig::builder_with_details(self.provider.clone(), self.clock.clone())
                .with_protocol_versions(&[&rustls::version::TLS13])
                .expect("the provider has TLS 1.3")
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(resolver));
        tls.alpn_protocols = vec![ALPN.into()];
        tls.max_early_data_size = u32::MAX;
        ServerConfig::new(tls)
    }
}
