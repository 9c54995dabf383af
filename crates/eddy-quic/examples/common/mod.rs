//! What the examples share: settings for two ends that trust each other.

use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{ClientConfig, ServerConfig};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// With a fresh certificate for `localhost`.
pub(crate) fn configs() -> Result<(ClientConfig, ServerConfig)> {
    let identity = Identity::self_signed(&["localhost"])?;
    let trust = Trust::Certificates(identity.certificates().to_vec());
    let client = ClientConfig::new(tls::client(trust, &["example"])?);
    Ok((client, ServerConfig::new(tls::server(&identity, &["example"])?)))
}
