//! Receive windows and send buffers follow the path.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_sim::quic::congestion::{Acked, Congestion, Controller, ControllerFactory, Rtt};
use eddy_sim::quic::{TransportConfig, Version, Window};
use eddy_sim::transfer::Download;
use eddy_sim::{Link, NodeId};

use crate::pair::{MBIT, Pair, ms};

/// What IPv4, UDP and QUIC's header and tag leave of a 1480-byte packet.
const PAYLOAD_SHARE: f64 = 0.96;

/// Ignores losses and knows the link, so that only flow control and buffers can hold it back. Its
/// rate grows by `gain` in each round trip until it is the link's.
#[derive(Clone, Debug)]
struct Paced {
    /// In bytes per second.
    link_rate: f64,
    rate: f64,
    gain: f64,
    rtt: Duration,
    last_ack: Option<Instant>,
}

impl Controller for Paced {
    fn window(&self) -> u64 {
        (3.0 * self.rate * self.rtt.as_secs_f64()).max(30_000.0) as u64
    }

    fn pacing_rate(&self, _: &Rtt) -> u64 {
        self.rate as u64
    }

    fn on_ack(&mut self, acked: &Acked) {
        let since = self.last_ack.replace(acked.now).unwrap_or(acked.now);
        let rounds = (acked.now - since).div_duration_f64(self.rtt).min(1.0);
        self.rate = (self.rate * self.gain.powf(rounds)).min(self.link_rate);
    }

    fn on_congestion(&mut self, _: &Congestion) {}
}

impl ControllerFactory for Paced {
    fn controller(&self, _: u64) -> Box<dyn Controller> {
        Box::new(self.clone())
    }
}

/// A link with the same losses both ways, and a sender that starts with ten packets a round trip.
fn path(seed: u64, mbits: u64, rtt: Duration, change: impl Fn(&mut Link)) -> Pair {
    let mut link = Link::new(mbits * MBIT, rtt / 2);
    change(&mut link);
    let mut pair = Pair::between(["192.0.2.1:5000", "192.0.2.2:443"], seed, Version::Reverso, link);
    let (link_rate, rate) = ((mbits * MBIT / 8) as f64 * 0.98, 14_000.0 / rtt.as_secs_f64());
    let paced = Paced { link_rate, rate: rate.min(link_rate), gain: 2.77, rtt, last_ack: None };
    pair.configure(|it| it.congestion = Arc::new(paced.clone()));
    pair
}

/// The share of the link's payload rate that `streams` endless downloads get after `start`, in
/// `time`. Data beyond a gap counts when it arrives, and data that arrives twice does not.
fn share(pair: &mut Pair, streams: usize, mbits: u64, start: Duration, time: Duration) -> f64 {
    let client = pair.connect(Download::new(vec![u64::MAX >> 8; streams]));
    let mut arrived_after = |time| {
        pair.sim.run_for(time).unwrap();
        assert_eq!(pair.sim.connection(client).error(), None);
        let sent = pair.sim.connection(server(pair)).stats();
        let arrived = pair.sim.connection(client).stats().stream_bytes_received;
        // All that is ever sent for the first time arrives in the end.
        [arrived, sent.stream_bytes_sent - sent.stream_bytes_resent]
    };
    let (before, after) = (arrived_after(start), arrived_after(time));
    let bytes = (after[0] - before[0]).min(after[1] - before[1]);
    8.0 * bytes as f64 / time.as_secs_f64() / (mbits * MBIT) as f64 / PAYLOAD_SHARE
}

fn server(pair: &Pair) -> NodeId {
    pair.sim.accepted(pair.server_host)[0]
}

#[test]
#[ignore = "takes minutes without optimisation"]
fn the_fastest_and_longest_paths_are_filled() {
    for (mbits, rtt, loss, burst_loss, streams) in [
        (1000, 300, 0.0, 0.0, 1),
        (1000, 300, 0.001, 0.0, 1),
        (2000, 300, 0.0, 0.0, 1),
        (10_000, 80, 0.0, 0.0, 1),
        (10_000, 80, 0.001, 0.0, 1),
        (300, 600, 0.0, 0.0, 1),
        (300, 600, 0.001, 0.0, 1),
        (1000, 300, 0.15, 0.0, 1),
        (1000, 300, 0.0, 0.15, 1),
        (1000, 300, 0.15, 0.0, 50),
        (1000, 10, 0.15, 0.0, 1),
        (1000, 10, 0.0, 0.15, 1),
        (100, 300, 0.15, 0.0, 1),
        (100, 50, 0.0, 0.15, 1),
        (10, 300, 0.15, 0.0, 1),
    ] {
        let clock = Instant::now();
        let mut pair = path(1, mbits, ms(rtt), |it| (it.loss, it.burst_loss) = (loss, burst_loss));
        let start = ms(20 * rtt) + if loss + burst_loss > 0.01 { ms(1000) } else { ms(0) };
        let share = share(&mut pair, streams, mbits, start, ms(20 * rtt.max(50)));
        let share = share / (1.0 - loss - burst_loss);
        let lost = pair.server_path().packets.lost as f64 / pair.link_stats()[1].lost as f64;
        println!(
            "{mbits} Mbit/s, {rtt} ms, {loss} + {burst_loss}, {streams}: {share:.3} {lost:.3} {:?}",
            clock.elapsed()
        );
    }
}

#[test]
fn slow_start_is_as_fast_as_without_flow_control() {
    let received = |change: fn(&mut TransportConfig)| {
        let mut pair = path(1, 10_000, ms(300), |_| {});
        pair.configure(change);
        let client = pair.connect(Download::new([40_000_000]));
        pair.finish(client, ms(10_000))[0].finished.unwrap()
    };
    let unlimited = received(|it| {
        (it.stream_window, it.connection_window) = (Window::fixed(1 << 30), Window::fixed(1 << 30));
    });
    let usual = received(|_| {});
    assert!(usual <= unlimited + ms(2), "{usual:?} against {unlimited:?}");
}
