//! The congestion controllers on a simulated bottleneck.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use eddy_sim::quic::Version;
use eddy_sim::quic::congestion::{
    Acked, Algorithm, Cause, Congestion, Controller, ControllerFactory, Rtt,
};
use eddy_sim::{EcnPolicy, Flow, FlowReport, Link, Report, Scenario};

const RATE: u64 = 100_000_000;
/// For tests of behaviour, which need fewer packets.
const SLOW: u64 = 10_000_000;
const RTT: Duration = Duration::from_millis(50);
/// What IPv4, UDP and the shortest QUIC header and tag leave of a 1500-byte packet.
const PAYLOAD_SHARE: f64 = (1500.0 - 28.0 - 26.0) / 1500.0;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// One endless download through a queue of one bandwidth-delay product.
fn bottleneck(rate: u64, controller: impl ControllerFactory + 'static, time: Duration) -> Scenario {
    let (mut scenario, mut flow) = (Scenario::new(Link::new(rate, RTT / 2)), Flow::new(u64::MAX));
    flow.transport.congestion = Arc::new(controller);
    scenario.flows.push(flow);
    scenario.duration = time;
    scenario
}

fn lossy(algorithm: Algorithm, loss: f64, time: Duration) -> Scenario {
    let mut scenario = bottleneck(RATE, algorithm, time);
    (scenario.down.loss, scenario.up.loss) = (loss, loss);
    scenario
}

/// The second flow finds the link and its queue full.
fn shared(first: Algorithm, second: Algorithm, time: Duration) -> Scenario {
    let mut scenario = bottleneck(RATE, first, time);
    scenario.flows.extend(bottleneck(RATE, second, time).flows);
    scenario.flows[1].start = secs(1);
    scenario
}

fn run(scenario: &Scenario) -> Report {
    let report = scenario.run().unwrap();
    report.flows.iter().for_each(|flow| assert_eq!(flow.error, None));
    report
}

/// The share of what the link can carry, handshake and slow start included.
fn utilization(report: &Report, rate: u64) -> f64 {
    let bits = 8.0 * report.flows.iter().map(|flow| flow.received).sum::<u64>() as f64;
    bits / report.elapsed.as_secs_f64() / (rate as f64 * PAYLOAD_SHARE)
}

fn mean_rtt(flow: &FlowReport) -> Duration {
    flow.samples.iter().map(|sample| sample.rtt).sum::<Duration>() / flow.samples.len() as u32
}

#[test]
fn every_controller_fills_nine_tenths_of_the_link() {
    for (&algorithm, version) in
        Algorithm::ALL.iter().zip([Version::Reverso, Version::V1].into_iter().cycle())
    {
        let mut scenario = bottleneck(RATE, algorithm, secs(15));
        scenario.flows[0].version = version;
        let share = utilization(&run(&scenario), RATE);
        assert!(share >= 0.9, "{algorithm}: {share}");
    }
}

#[test]
fn two_cubic_flows_share_fairly() {
    // With larger windows a minute is too short for Cubic to converge, and the seed decides.
    for seed in 0..4 {
        let mut scenario = bottleneck(SLOW, Algorithm::Cubic, secs(60));
        scenario.flows.push(scenario.flows[0].clone());
        (scenario.flows[1].start, scenario.seed) = (secs(1), seed);
        let report = run(&scenario);
        assert!(report.fairness() >= Some(0.98), "{:?}", report.fairness());
        assert!(utilization(&report, SLOW) >= 0.9);
    }
}

#[test]
fn bbr_keeps_three_quarters_under_random_loss() {
    let share = utilization(&run(&lossy(Algorithm::Bbr, 0.01, secs(30))), RATE);
    assert!(share >= 0.75, "{share}");
}

#[test]
fn bbr_leaves_a_deep_queue_nearly_empty() {
    let [bbr, cubic] = [Algorithm::Bbr, Algorithm::Cubic].map(|algorithm| {
        let mut scenario = bottleneck(SLOW, algorithm, secs(10));
        scenario.down.queue *= 8;
        mean_rtt(&run(&scenario).flows[0])
    });
    assert!(bbr < RTT * 5 / 4 && cubic > RTT * 4, "{bbr:?} and {cubic:?}");
}

#[test]
fn bbr_replays_from_its_seed() {
    let mut scenario = bottleneck(SLOW, Algorithm::Bbr, secs(8));
    scenario.down.loss = 0.01;
    assert!(run(&scenario).flows[0].samples == run(&scenario).flows[0].samples);
}

#[test]
fn marks_slow_every_controller_before_the_queue_overflows() {
    for &algorithm in Algorithm::ALL {
        let mut scenario = bottleneck(SLOW, algorithm, secs(10));
        (scenario.down.ecn, scenario.down.queue) =
            (EcnPolicy::MarkAbove(ms(20)), 4 * scenario.down.queue);
        let report = run(&scenario);
        assert!(report.down.marked > 0 && report.down.overflowed == 0, "{algorithm}");
        assert!(mean_rtt(&report.flows[0]) < RTT + ms(20), "{algorithm}");
        assert!(utilization(&report, SLOW) > 0.8, "{algorithm}: {}", utilization(&report, SLOW));
    }
}

/// Keeps a fixed amount in flight.
#[derive(Clone, Copy, Debug)]
struct FixedWindow(u64);

impl Controller for FixedWindow {
    fn window(&self) -> u64 {
        self.0
    }

    fn on_ack(&mut self, _: &Acked) {}

    fn on_congestion(&mut self, _: &Congestion) {}

    fn on_datagram_size(&mut self, _: u64) {}
}

impl ControllerFactory for FixedWindow {
    fn controller(&self, _: u64) -> Box<dyn Controller> {
        Box::new(*self)
    }
}

#[test]
fn a_users_controller_sets_the_pace() {
    let window = 100_000;
    let flow = &run(&bottleneck(RATE, FixedWindow(window), secs(3))).flows[0];
    assert!(flow.samples.iter().all(|sample| sample.in_flight <= window));
    let windows_per_rtt =
        flow.goodput_between(secs(1), secs(3)) / 8.0 * RTT.as_secs_f64() / window as f64;
    assert!((0.9..1.0).contains(&windows_per_rtt), "{windows_per_rtt}");
}

/// What a controller was told. `None` is a spurious loss.
#[derive(Clone, Copy, Debug)]
struct Reaction {
    cause: Option<Cause>,
    before: u64,
    after: u64,
}

type Reactions = Arc<Mutex<Vec<Reaction>>>;

/// Wraps a factory, and then its controllers, to note how their windows react.
#[derive(Debug)]
struct Watched<T>(T, Reactions);

impl ControllerFactory for Watched<Algorithm> {
    fn controller(&self, datagram_size: u64) -> Box<dyn Controller> {
        Box::new(Watched(self.0.controller(datagram_size), self.1.clone()))
    }
}

impl Watched<Box<dyn Controller>> {
    fn note(&mut self, cause: Option<Cause>, tell: impl FnOnce(&mut dyn Controller)) {
        let before = self.0.window();
        tell(&mut *self.0);
        self.1.lock().unwrap().push(Reaction { cause, before, after: self.0.window() });
    }
}

impl Controller for Watched<Box<dyn Controller>> {
    fn window(&self) -> u64 {
        self.0.window()
    }

    fn pacing_rate(&self, rtt: &Rtt) -> u64 {
        self.0.pacing_rate(rtt)
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, in_flight: u64) {
        self.0.on_sent(now, bytes, in_flight);
    }

    fn on_idle(&mut self, in_flight: u64) {
        self.0.on_idle(in_flight);
    }

    fn on_ack(&mut self, acked: &Acked) {
        self.0.on_ack(acked);
    }

    fn on_congestion(&mut self, congestion: &Congestion) {
        self.note(Some(congestion.cause), |inner| inner.on_congestion(congestion));
    }

    fn on_spurious_loss(&mut self) {
        self.note(None, |inner| inner.on_spurious_loss());
    }

    fn on_datagram_size(&mut self, size: u64) {
        self.0.on_datagram_size(size);
    }
}

fn watch(algorithm: Algorithm, set_up: impl FnOnce(&mut Scenario)) -> (FlowReport, Vec<Reaction>) {
    let reactions = Reactions::default();
    let mut scenario = bottleneck(SLOW, Watched(algorithm, reactions.clone()), secs(10));
    set_up(&mut scenario);
    let flow = run(&scenario).flows.remove(0);
    (flow, reactions.lock().unwrap().clone())
}

#[test]
fn a_long_outage_collapses_the_window_and_a_short_one_does_not() {
    for &algorithm in Algorithm::ALL {
        for (length, collapses) in [(secs(2), true), (ms(100), false)] {
            let (flow, reactions) =
                watch(algorithm, |it| it.down.outages.push(secs(2)..secs(2) + length));
            let collapse = reactions.iter().find(|it| it.cause == Some(Cause::PersistentLoss));
            assert_eq!(collapse.is_some(), collapses, "{algorithm} after {length:?}");
            assert!(collapse.is_none_or(|it| it.before > 50_000 && it.after <= 4 * 1452));
            let recovered = flow.goodput_between(secs(7), secs(10)) / SLOW as f64;
            assert!(recovered > 0.8, "{algorithm} after {length:?}: {recovered}");
        }
    }
}

#[test]
fn a_spurious_loss_is_undone() {
    for &algorithm in Algorithm::ALL {
        let (flow, reactions) = watch(algorithm, |it| {
            (it.down.reorder, it.down.reorder_delay) = (0.005, ms(70));
            (it.down.queue, it.duration) = (u64::MAX, secs(3));
        });
        let packets = flow.server.paths[0].packets;
        assert!(packets.spuriously_lost > 0, "{algorithm}: {packets:?}");
        let undo = reactions.iter().find(|it| it.cause.is_none()).expect("an undo");
        assert!(undo.after >= reactions[0].before, "{algorithm}: {reactions:?}");
        // The others do not give way to a single loss in the first place.
        let is_loss_based = [Algorithm::Cubic, Algorithm::NewReno].contains(&algorithm);
        assert!(undo.before < undo.after || !is_loss_based, "{reactions:?}");
    }
}

/// Prints the figures of docs/congestion.md.
#[test]
#[ignore = "a measurement, for a release build"]
fn figures() {
    let time = secs(60);
    for &algorithm in Algorithm::ALL {
        let clean = run(&bottleneck(RATE, algorithm, time));
        let (share, rtt) = (utilization(&clean, RATE), mean_rtt(&clean.flows[0]));
        println!("{algorithm}: {share:.3} of the link, mean RTT {rtt:.0?}");
        for (loss, seeds) in [(0.01, 20), (0.02, 3), (0.08, 3)] {
            let share = |seed| {
                let mut scenario = lossy(algorithm, loss, time);
                scenario.seed = seed;
                utilization(&run(&scenario), RATE)
            };
            let shares: Vec<_> = (0..seeds).map(share).collect();
            let mean = shares.iter().sum::<f64>() / seeds as f64;
            println!("  loss {loss}: {mean:.3}, from {shares:.3?}");
        }
        let indices = [ms(0), ms(100), secs(1), secs(5)].map(|start| {
            let mut indices = [0, 1, 2, 3, 4].map(|seed| {
                let mut scenario = shared(algorithm, algorithm, time);
                (scenario.flows[1].start, scenario.seed) = (start, seed);
                run(&scenario).fairness().unwrap()
            });
            indices.sort_by(f64::total_cmp);
            indices[2]
        });
        println!("  Jain index, the second flow 0, 0.1, 1 and 5 s later: {indices:.3?}");
    }
    let mut late = shared(Algorithm::Cubic, Algorithm::Cubic, 5 * time);
    late.flows[1].start = secs(5);
    println!("cubic 5 s apart, over 300 s: {:.3}", run(&late).fairness().unwrap());
    let mixed = run(&shared(Algorithm::Cubic, Algorithm::Bbr, time));
    let rates: Vec<_> = mixed.flows.iter().map(|flow| flow.goodput() / 1e6).collect();
    println!("cubic, and bbr 1 s later: {rates:.1?} Mbit/s");
}
