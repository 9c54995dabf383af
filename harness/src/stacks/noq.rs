//! noq's settings for the pipe.

use std::sync::Arc;

use anyhow::Result;
use noq::congestion::CubicConfig;
use noq::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use noq::{AckFrequencyConfig, ClientConfig, ServerConfig, TransportConfig};

use crate::setup::{CONNECTION_WINDOW, DATAGRAM, STREAM_WINDOW, Setup};

/// With fewer than two `paths`, it is spared the work of multipath.
pub fn server_config(setup: &Setup, paths: u32) -> Result<ServerConfig> {
    let mut transport = transport();
    if paths > 1 {
        transport.max_concurrent_multipath_paths(paths);
    }
    let tls = Arc::new(QuicServerConfig::try_from(setup.rustls_server()?)?);
    Ok(ServerConfig::with_crypto(tls).transport_config(transport.into()).clone())
}

pub fn client_config(setup: &Setup) -> Result<ClientConfig> {
    let tls = Arc::new(QuicClientConfig::try_from(setup.rustls_client()?)?);
    let (mut transport, mut frequency) = (transport(), AckFrequencyConfig::default());
    frequency.ack_eliciting_threshold(super::quinn::ACK_THRESHOLD.into());
    transport.ack_frequency_config(Some(frequency));
    Ok(ClientConfig::new(tls).transport_config(transport.into()).clone())
}

fn transport() -> TransportConfig {
    // noq does not pace a window of more than 32 bits.
    let mut cubic = CubicConfig::default();
    cubic.initial_window(1 << 33);
    let mut config = TransportConfig::default();
    config
        .congestion_controller_factory(Arc::new(cubic))
        .initial_mtu(DATAGRAM as u16)
        .min_mtu(DATAGRAM as u16)
        .mtu_discovery_config(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(CONNECTION_WINDOW.into());
    config
}
