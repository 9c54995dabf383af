//! Receive windows and send buffers follow the path.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_sim::quic::congestion::{Acked, Congestion, Controller, ControllerFactory, Rtt};
use eddy_sim::quic::{Dir, Event, StreamId, TransportConfig, Version, Window};
use eddy_sim::transfer::Download;
use eddy_sim::{Application, Context, Link, NodeId};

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

/// A case is the link's Mbit/s, its round trip in ms, its random and burst loss, and the streams.
fn assert_filled(seed: u64, case: (u64, u64, f64, f64, usize)) {
    let (mbits, rtt, loss, burst_loss, streams) = case;
    let mut pair = path(seed, mbits, ms(rtt), |it| (it.loss, it.burst_loss) = (loss, burst_loss));
    let start = ms(20 * rtt) + if loss + burst_loss > 0.01 { ms(1000) } else { ms(0) };
    let share = share(&mut pair, streams, mbits, start, ms(20 * rtt.max(50)));
    let share = share / (1.0 - loss - burst_loss);
    println!("{case:?}: {:.1} % of what the loss leaves", 100.0 * share);
    assert!(share >= 0.95, "{case:?}: {share}");
    // No packet that arrived has fallen out of the acknowledgements.
    let down = pair.link_stats()[1];
    assert!(pair.server_path().packets.lost <= down.lost + down.overflowed, "{case:?}");
}

#[test]
fn heavy_loss_both_ways_stalls_no_sender() {
    assert_filled(1, (40, 300, 0.15, 0.0, 1));
    assert_filled(2, (40, 150, 0.0, 0.15, 3));
}

#[test]
#[ignore = "takes minutes without optimisation"]
fn the_fastest_and_longest_paths_are_filled() {
    let cases = [
        (2000, 300, 0.0, 0.0, 1),
        (1000, 300, 0.0, 0.0, 1),
        (1000, 300, 0.001, 0.0, 1),
        (10_000, 80, 0.0, 0.0, 1),
        (10_000, 80, 0.001, 0.0, 1),
        (300, 600, 0.0, 0.0, 1),
        (300, 600, 0.001, 0.0, 1),
        (1000, 300, 0.15, 0.0, 1),
        (1000, 300, 0.0, 0.15, 1),
        (1000, 300, 0.15, 0.0, 50),
        (1000, 10, 0.15, 0.0, 1),
        (1000, 10, 0.0, 0.15, 1),
    ];
    cases.into_iter().for_each(|case| assert_filled(1, case));
}

/// Reads 20 KB every 10 ms, and notes the most memory that has waited for it.
#[derive(Default)]
struct SlowReader {
    stream: Option<StreamId>,
    received: usize,
    peak_memory: usize,
}

impl Application for SlowReader {
    fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
        if event == Event::Connected {
            let id = *self.stream.insert(cx.connection.open(Dir::Bi).unwrap());
            assert_eq!(cx.connection.send_stream(id).write(&u64::MAX.to_be_bytes()), Ok(8));
            cx.wake_after(ms(10));
        }
    }

    fn on_wake(&mut self, cx: &mut Context<'_>) {
        self.peak_memory = self.peak_memory.max(cx.connection.stats().receive_memory);
        let read = cx.connection.recv_stream(self.stream.unwrap()).read_slice(&mut [0; 20_000]);
        self.received += read.ok().flatten().unwrap_or(0);
        cx.wake_after(ms(10));
    }
}

#[test]
fn a_slow_reader_on_a_long_fast_path_gets_its_own_rate_and_no_large_window() {
    // It reads 600 KB in a round trip. Without gaps its window is at most 6 times that, and with
    // them 32 times.
    for (loss, most_memory) in [(0.0, 5 << 20), (0.001, 20 << 20), (0.15, 20 << 20)] {
        for seed in 1..=3 {
            let mut pair = path(seed, 1000, ms(300), |it| it.loss = loss);
            let client = pair.connect(SlowReader::default());
            pair.sim.run_for(ms(10_000)).unwrap();
            let before = pair.sim.application::<SlowReader>(client).received;
            pair.sim.run_for(ms(10_000)).unwrap();
            let SlowReader { received, peak_memory, .. } = *pair.sim.application(client);
            assert!(received - before > 16_000_000, "loss {loss}: {}", received - before);
            assert!(peak_memory < most_memory, "loss {loss}: {peak_memory}");
        }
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
