//! Two ends with settings that the input chooses, and that behave alike on every run.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::input::Input;
use crate::congestion::Algorithm;
use crate::connection::pair::{Configs, End, Pair};
use crate::multipath::{Numbering, Policy};
use crate::*;

/// Making a certificate takes longer than a run.
static TLS: LazyLock<Configs> = LazyLock::new(|| {
    let mut configs = Configs::new();
    configs.client_tls().resumption = rustls::client::Resumption::disabled();
    configs
});

pub(super) fn configs(input: &mut Input<'_>) -> Configs {
    let transport = Arc::new(transport(input));
    let mut client = ClientConfig::new(TLS.client.tls.clone());
    let mut server = ServerConfig::new(TLS.server.tls.clone());
    client.versions = vec![Version::V1];
    client.versions.insert(0, input.pick(&[Version::Reverso, Version::V1]));
    client.versions.dedup();
    (client.transport, server.transport) = (transport.clone(), transport);
    Configs { client, server }
}

fn transport(input: &mut Input<'_>) -> TransportConfig {
    let (mut config, bits) = (TransportConfig::default(), input.byte());
    let is_set = |bit: u8| bits >> bit & 1 == 1;
    config.congestion = Arc::new(input.pick(Algorithm::ALL));
    config.multipath.scheduler = Arc::new(input.pick(Policy::ALL));
    (config.mtu_discovery, config.pacing) = (is_set(0), is_set(1));
    if is_set(2) {
        config.stream_window = Window { initial: 20_000, max: 80_000 };
        config.connection_window = Window { initial: 50_000, max: 120_000 };
        (config.send_buffer, config.datagram_buffer) = (40_000, 3000);
        (config.max_bidi_streams, config.max_uni_streams) = (4, 4);
    }
    if is_set(3) {
        config.multipath.numbering = Numbering::Shared;
    }
    if is_set(4) && is_set(5) {
        (config.acks.order, config.acks.horizon) = (RangeOrder::Oldest, Horizon::Packets(50));
        config.acks.duplicate = true;
    }
    config.key_update_interval = (is_set(6) && is_set(7)).then_some(30);
    config
}

/// The client has yet to send its first packet.
pub(super) fn start(configs: Configs) -> Pair {
    let end = |seed, server| {
        let config = EndpointConfig { seed: Some(seed), ..Default::default() };
        End { endpoint: Endpoint::new(&config, server), connection: None, events: Vec::new() }
    };
    let mut pair = Pair::new(end(1, None), end(2, Some(configs.server)));
    pair.dial(configs.client);
    pair
}

/// Whatever has happened, a connection that hears nothing more must end and leave no timer.
pub(super) fn assert_ends_in_silence(pair: &mut Pair) {
    pair.filter = Box::new(|_| false);
    pair.run(Duration::from_secs(10_000_000));
    for connection in [&pair.client.connection, &pair.server.connection].into_iter().flatten() {
        assert!(connection.is_drained() && connection.poll_timeout().is_none());
    }
}
