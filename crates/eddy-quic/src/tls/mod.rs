//! Certificates, and rustls configurations that suit QUIC.
//!
//! These need no process-wide crypto provider. Any other rustls configuration with TLS 1.3 works
//! as well. What fails here gives an [`Error`] that names the file and the remedy, if there is one.
//!
//! ```
//! use eddy_quic::tls::{self, Certificates, ClientAuth, Identity, Trust};
//! use eddy_quic::{ClientConfig, ServerConfig};
//!
//! // `Identity::from_files` reads a certificate that an authority has issued.
//! let site = Identity::self_signed(&["localhost"])?;
//! let trust = Trust::Certificates(site.certificates().to_vec());
//! let server = ServerConfig::new(tls::server(&site, &["demo"])?);
//! let client = ClientConfig::new(tls::client(trust.clone(), &["demo"])?);
//!
//! // Mutual TLS.
//! let user = Identity::self_signed(&["user"])?;
//! let users = ClientAuth::Required(user.certificates().to_vec());
//! let server = tls::server_with(Certificates::new([&site])?, users, &["demo"])?;
//! let client = tls::client_as(&user, trust, &["demo"])?;
//! # Ok::<(), tls::Error>(())
//! ```

mod anchors;
mod certificates;
mod client_auth;
mod files;
mod fingerprint;
mod identity;
mod key_shares;
mod secret_file;
mod signatures;
mod ticket_folder;
mod trust;
mod x509;

use std::sync::Arc;

use rustls::sign::SingleCertAndKey;

pub use certificates::Certificates;
pub use client_auth::ClientAuth;
pub use files::{Error, holds_key};
pub use fingerprint::{Fingerprint, InvalidFingerprint};
pub use identity::Identity;
pub use secret_file::{read_balancer_key, read_secrets, rotate_secrets};
pub use ticket_folder::TicketFolder;
pub use trust::Trust;

/// How many tickets a server remembers, at two for each connection.
const SESSIONS: usize = 1 << 14;

/// A server configuration that presents `identity` and speaks one of the `alpn` protocols.
///
/// Its key exchanges are X25519 with ML-KEM, X25519 and P-256. QUIC always uses TLS 1.3. On TCP
/// it also takes TLS 1.2, if rustls is built with that.
pub fn server(identity: &Identity, alpn: &[&str]) -> Result<rustls::ServerConfig, Error> {
    server_with(Certificates::new([identity])?, ClientAuth::None, alpn)
}

/// Like [`server`], with certificates that are chosen by name and can be replaced, and with
/// mutual TLS.
///
/// A server that asks for certificates resumes no sessions: rustls would not check the client's
/// certificate again, so one that has expired would stay good from ticket to ticket.
pub fn server_with(
    certificates: Certificates,
    clients: ClientAuth,
    alpn: &[&str],
) -> Result<rustls::ServerConfig, Error> {
    // rustls prefers P-384 to the groups whose key shares clients send. Asking for another share
    // costs a round trip, and rules out 0-RTT.
    let mut provider = Arc::unwrap_or_clone(provider());
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    // aws-lc gathers entropy for tens of milliseconds at first use. No client should wait for that.
    provider.secure_random.fill(&mut [0]).map_err(rustls::Error::from)?;
    let provider = Arc::new(provider);
    let asks_clients = !matches!(clients, ClientAuth::None);
    let mut config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.verifier(provider)?)
        .with_cert_resolver(Arc::new(certificates));
    config.session_storage = rustls::server::ServerSessionMemoryCache::new(SESSIONS);
    if asks_clients {
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
    }
    config.alpn_protocols = alpn.iter().map(|&name| name.into()).collect();
    Ok(config)
}

/// A client configuration that believes `trust` and offers the `alpn` protocols.
///
/// Its key exchanges are X25519 with ML-KEM, X25519, P-256 and P-384, in that order. It sends a key
/// share for each, so no server needs another round trip to ask for one.
pub fn client(trust: Trust, alpn: &[&str]) -> Result<rustls::ClientConfig, Error> {
    let provider = provider();
    let mut config = rustls::ClientConfig::builder_with_provider(provider.clone())
        // QUIC offers only TLS 1.3. A fallback to TCP may need 1.2, if rustls is built with it.
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(trust.verifier(provider)?)
        .with_no_client_auth();
    config.kx_selector = &key_shares::EveryGroup;
    config.alpn_protocols = alpn.iter().map(|&name| name.into()).collect();
    Ok(config)
}

/// Like [`client`], and presents `identity` to a server that asks for a certificate.
pub fn client_as(
    identity: &Identity,
    trust: Trust,
    alpn: &[&str],
) -> Result<rustls::ClientConfig, Error> {
    let mut config = client(trust, alpn)?;
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity.certified()?));
    Ok(config)
}

/// aws-lc-rs, with the fastest cipher first and the slowest key exchange last.
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.kx_groups.sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    Arc::new(provider)
}
