//! From flags to the settings of a QUIC connection.

use std::sync::Arc;
use std::time::Duration;

use eddy_http::Connector;
use eddy_quic::congestion::Algorithm;
use eddy_quic::multipath::Policy;
use eddy_quic::{ClientConfig, Version, rustls};

use crate::failure::Failure;
use crate::network::{NetworkArgs, Tuning};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum VersionChoice {
    /// Start in v1, and switch to VReverso during the handshake if the server has it
    Auto,
    /// Only v1
    V1,
    /// Start in v1, and switch to v2 during the handshake if the server has it
    V2,
    /// Start in VReverso, and fall back if the server lacks it
    Reverso,
}

pub(crate) fn connector(
    tls: rustls::ClientConfig,
    network: &NetworkArgs,
    version: Option<VersionChoice>,
    timeout: Option<Duration>,
) -> Result<Connector, Failure> {
    let mut transport = network.transport()?;
    let idle_timeout = timeout.unwrap_or(Duration::from_secs(30));
    transport.handshake_timeout = timeout.unwrap_or(Duration::from_secs(10));
    transport.idle_timeout = Some(idle_timeout);
    // While a slow reader holds the transfer up, nothing else is sent. And after a NAT has
    // rebound, the server learns the new address only from a packet of ours.
    transport.keep_alive = Some((idle_timeout / 4).min(Duration::from_secs(1)));

    let mut config = ClientConfig::new(tls);
    config.transport = Arc::new(transport);
    match version.unwrap_or(VersionChoice::Auto) {
        VersionChoice::Auto => {}
        VersionChoice::V1 => config.versions = vec![Version::V1],
        VersionChoice::V2 => config.versions = vec![Version::V2, Version::V1],
        VersionChoice::Reverso => config.first_version = Version::Reverso,
    }
    let mut connector = Connector::new(config);
    connector.gso = network.gso();
    Ok(connector)
}

/// What to say of settings that govern only what this end sends, if it just downloads.
pub(crate) fn download_warning(network: &NetworkArgs) -> Result<Option<String>, Failure> {
    let Tuning { cc, scheduler, .. } = network.tuning()?;
    let flag = match (cc != Algorithm::default(), scheduler != Policy::default()) {
        (true, _) => "--cc",
        (_, true) => "--scheduler",
        _ => return Ok(None),
    };
    Ok(Some(format!(
        "{flag} governs what this end sends, so it has no effect on a download; give it to the server"
    )))
}
