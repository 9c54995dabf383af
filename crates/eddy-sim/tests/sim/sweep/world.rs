//! Random links and random settings.

use std::sync::Arc;
use std::time::Duration;

use eddy_sim::quic::congestion::Algorithm;
use eddy_sim::quic::multipath::{Numbering, Policy};
use eddy_sim::quic::{Horizon, RangeOrder, TransportConfig, Version, Window};
use eddy_sim::{EcnPolicy, Link};

use super::dice::Dice;

/// Carries QUIC's smallest datagram over IPv6.
pub(super) const MIN_MTU: u16 = 1248;

pub(super) fn link(dice: &mut Dice) -> Link {
    let delay = if dice.one_in(20) { Duration::ZERO } else { dice.time(300) };
    let mut link = Link::new(dice.scale(200_000, 2_000_000_000), delay);
    if dice.one_in(2) {
        link.queue = dice.scale(3000, 1_000_000);
    }
    if dice.one_in(3) {
        link.jitter = dice.time(30);
    }
    if dice.one_in(3) {
        link.aggregation = dice.time(10);
    }
    if dice.one_in(5) {
        let from = dice.time(5000);
        link.outages.push(from..from + dice.time(3000));
    }
    (link.loss, link.burst_loss) = (dice.share(0.15), dice.share(0.05));
    link.burst_length = 1.0 + 2.0 * dice.0.f64();
    (link.reorder, link.reorder_delay) = (dice.share(0.3), dice.time(300));
    (link.duplicate, link.corrupt) = (dice.share(0.2), dice.share(0.05));
    link.mtu = dice.pick(&[MIN_MTU, 1280, 1400, 1500, 1500, 1500, 9000]);
    let marks = EcnPolicy::MarkAbove(dice.time(20));
    link.ecn = dice.pick(&[EcnPolicy::Pass, marks, marks, EcnPolicy::Bleach, EcnPolicy::Drop]);
    link
}

fn window(dice: &mut Dice, usual: Window) -> Window {
    let initial = dice.scale(1, 200_000);
    let growing = Window::growing(initial, initial * dice.scale(1, 100));
    dice.pick(&[usual, usual, Window::fixed(initial), growing])
}

pub(super) fn transport(dice: &mut Dice) -> TransportConfig {
    let mut config = TransportConfig::default();
    // Without a timeout, a stall cannot pass for a network that was too bad.
    (config.idle_timeout, config.handshake_timeout) = (None, Duration::from_secs(3600));
    config.max_udp_payload = dice.pick(&[1200, 1350, 1452, 1452, 1452, 8952]);
    config.mtu_discovery = config.max_udp_payload > 1200 || dice.one_in(2);
    config.max_bidi_streams = dice.pick(&[1, 2, 5, 100]);
    config.max_uni_streams = dice.pick(&[1, 2, 5, 100]);
    config.stream_window = window(dice, config.stream_window);
    config.connection_window = window(dice, config.connection_window);
    if dice.one_in(4) {
        config.send_buffer = dice.scale(1, 200_000);
    }
    config.datagram_buffer = dice.pick(&[0, 3000, 1 << 20, 1 << 20]);
    config.initial_rtt = Duration::from_millis(dice.pick(&[10, 100, 100, 333]));
    config.congestion = Arc::new(dice.pick(Algorithm::ALL));
    for switch in
        [&mut config.pacing, &mut config.ecn, &mut config.ack_frequency, &mut config.grease]
    {
        *switch = !dice.one_in(4);
    }
    config.key_update_interval = dice.one_in(4).then(|| dice.scale(1, 500));
    vary_multipath(dice, &mut config);
    config
}

fn vary_multipath(dice: &mut Dice, config: &mut TransportConfig) {
    let (multipath, acks) = (&mut config.multipath, &mut config.acks);
    multipath.max_paths = dice.pick(&[1, 2, 3, 4, 4, 4, 4, 32]);
    multipath.numbering = if dice.one_in(3) { Numbering::PerPath } else { Numbering::Shared };
    multipath.scheduler = Arc::new(dice.pick(Policy::ALL));
    multipath.path_timeout = Duration::from_secs(dice.pick(&[3, 30]));
    if dice.one_in(3) {
        (acks.max_ranges, acks.duplicate) = (dice.scale(1, 256) as u16, dice.one_in(2));
        acks.order = dice.pick(&[RangeOrder::Newest, RangeOrder::Oldest]);
        acks.horizon = dice.pick(&[acks.horizon, Horizon::Packets(128)]);
    }
}

/// The longest stream, so that even the smallest window passes it in a hundred round trips.
pub(super) fn max_stream_size(dice: &mut Dice, ends: [&TransportConfig; 2]) -> u64 {
    let limits =
        |it: &TransportConfig| [it.stream_window.max, it.connection_window.max, it.send_buffer];
    let narrowest = ends.into_iter().flat_map(limits).min().unwrap();
    let longest = if dice.one_in(30) { 4_000_000 } else { dice.scale(20_000, 1_000_000) };
    longest.min(100 * narrowest)
}

/// Some versions, in some order, with `common` among them.
pub(super) fn versions(dice: &mut Dice, common: Version) -> Vec<Version> {
    let mut versions = vec![Version::V1, Version::V2, Version::Reverso];
    versions.retain(|&version| version == common || dice.one_in(2));
    dice.0.shuffle(&mut versions);
    versions
}
