//! The default controller and Careful Resume, on links slow enough for a test. The harness's part
//! `simulated` has the fast ones.

use std::sync::Arc;
use std::time::Duration;

use eddy_sim::quic::congestion::Algorithm;
use eddy_sim::quic::{Route, Version};
use eddy_sim::transfer::{Download, Serve};
use eddy_sim::{Access, CoDel, Flow, Link, Policer, Report, Scenario, Simulation};

use crate::pair::{MB, MBIT, Pair, address, ms};

const RATE: u64 = 10 * MBIT;
const SEEDS: std::ops::Range<u64> = 0..3;

/// So many endless downloads over 10 Mbit/s and 50 ms.
fn downloads(count: usize, seed: u64, seconds: u64) -> Scenario {
    let mut scenario = Scenario::new(Link::new(RATE, ms(25)));
    scenario.flows = vec![Flow::new(u64::MAX); count];
    (scenario.seed, scenario.duration) = (seed, Duration::from_secs(seconds));
    scenario
}

fn run(scenario: &Scenario) -> Report {
    let report = scenario.run().unwrap();
    report.flows.iter().for_each(|flow| assert_eq!(flow.error, None));
    report
}

/// The part of `rate` that the first flow gets from this second on.
fn share_from(second: u64, report: &Report, rate: u64) -> f64 {
    report.flows[0].goodput_between(Duration::from_secs(second), report.elapsed) / rate as f64
}

fn congestive_loss(report: &Report) -> f64 {
    report.down.congestion_drops() as f64 / report.down.datagrams as f64
}

#[test]
fn random_loss_costs_little_more_than_the_lost_packets() {
    for (seed, (loss, burst_loss)) in (0..).zip([(0.01, 0.0), (0.15, 0.0), (0.0, 0.02), (0.0, 0.1)])
    {
        let mut scenario = downloads(1, seed, 20);
        (scenario.down.loss, scenario.down.burst_loss) = (loss, burst_loss);
        let share = share_from(3, &run(&scenario), RATE) / (1.0 - loss - burst_loss);
        assert!(share > 0.85, "{loss}, {burst_loss} in bursts: {share}");
    }
}

#[test]
fn a_shallow_queue_seldom_overflows() {
    let mut scenario = downloads(1, 0, 10);
    scenario.down = Link::new(5 * RATE, ms(25));
    scenario.down.queue /= 10;
    let report = run(&scenario);
    let (loss, share) = (congestive_loss(&report), share_from(2, &report, 5 * RATE));
    assert!(loss < 0.02 && share > 0.8, "{loss} lost, {share} of the link");
}

#[test]
fn a_policers_drops_are_not_taken_for_random_loss() {
    for seed in SEEDS {
        let mut scenario = downloads(1, seed, 20);
        (scenario.down.rate, scenario.down.policer) =
            (Some(10 * RATE), Some(Policer::new(RATE, 100_000)));
        let report = run(&scenario);
        let (loss, share) = (congestive_loss(&report), share_from(2, &report, RATE));
        assert!(loss < 0.05 && share > 0.8, "{loss} lost, {share} of the rate");
    }
}

#[test]
fn its_own_flows_share_fairly_and_do_not_take_each_others_losses_for_random() {
    for (seed, (count, apart)) in (0..).zip([(2, 0), (2, 5000), (8, 0), (8, 1000)]) {
        let mut scenario = downloads(count, seed, 40);
        (0..).zip(&mut scenario.flows).for_each(|(index, flow)| flow.start = ms(index * apart));
        let report = run(&scenario);
        let (fairness, loss) = (report.fairness().unwrap(), congestive_loss(&report));
        assert!(fairness > 0.9 && loss < 0.03, "{count}, {apart} ms apart: {fairness}, {loss}");
    }
}

#[test]
fn it_and_cubic_each_keep_three_tenths_of_any_queue() {
    for (seed, (quarters, has_codel)) in
        (0..).zip([(1, false), (4, false), (16, false), (16, true)])
    {
        let mut scenario = downloads(2, seed, 30);
        scenario.down = Link::new(2 * RATE, ms(20));
        scenario.down.queue = scenario.down.queue * quarters / 4;
        scenario.down.codel = has_codel.then(CoDel::dropping);
        scenario.flows[1].transport.congestion = Arc::new(Algorithm::Cubic);
        let flows = run(&scenario).flows;
        let share = flows[0].received as f64 / (flows[0].received + flows[1].received) as f64;
        assert!((0.3..0.7).contains(&share), "{quarters} quarters, CoDel {has_codel}: {share}");
    }
}

#[test]
fn alone_it_leaves_a_deep_queue_nearly_empty() {
    let mut scenario = downloads(1, 0, 20);
    scenario.down.queue *= 8;
    let report = run(&scenario);
    assert!(report.down.mean_queue_delay() < ms(15), "{:?}", report.down);
    assert!(share_from(2, &report, RATE) > 0.93);
}

#[test]
fn it_follows_a_tenfold_change_of_rate_within_three_seconds() {
    for (seed, (before, after)) in (0..).zip([(4 * RATE, 4 * MBIT), (4 * MBIT, 4 * RATE)]) {
        let mut scenario = downloads(1, seed, 9);
        (scenario.down.rate, scenario.down.queue) = (Some(before), 250_000);
        scenario.down.rate_changes.insert(ms(5000), after);
        let report = run(&scenario);
        let settled = report.flows[0].samples.iter().filter(|sample| sample.at > ms(8000));
        let rtt = settled.clone().map(|it| it.rtt).sum::<Duration>() / settled.count() as u32;
        let share = share_from(8, &report, after);
        // The full queue would make it 550 ms.
        assert!(rtt < ms(85) && share > 0.85, "to {after}: {rtt:?}, {share}");
    }
}

#[test]
fn a_longer_route_is_not_taken_for_a_queue() {
    // The last has a small window, which the first drain cuts to the least.
    for (seed, (rate, rtt, longer, loss)) in (0..).zip([
        (2 * RATE, 50, 60, 0.0),
        (2 * RATE, 50, 60, 0.02),
        (2 * RATE, 87, 29, 0.015),
        (7 * MBIT, 22, 19, 0.002),
    ]) {
        let addresses = ["192.0.2.1:5000", "192.0.2.2:443"];
        let mut pair = Pair::between(addresses, seed, Version::V1, Link::new(rate, ms(rtt) / 2));
        pair.sim.network().link_mut(pair.down).loss = loss;
        let client = pair.connect(Download::new([u64::MAX]));
        pair.sim.run_for(ms(4000)).unwrap();
        pair.sim.network().link_mut(pair.down).delay += ms(longer);
        let [before, after] = [ms(8000), ms(4000)].map(|time| {
            pair.sim.run_for(time).unwrap();
            pair.sim.application::<Download>(client).received()
        });
        let share = (after - before) as f64 / (rate / 2) as f64;
        assert!(share > 0.85, "{rate}, {rtt} ms, {loss}: {share}");
    }
}

#[test]
fn startup_overshoots_little() {
    for (rate, rtt, queue, size) in [(100, 50, 625_000, 10 * MB), (1000, 1, 500_000, 5 * MB)] {
        let mut scenario = Scenario::new(Link::new(rate * MBIT, ms(rtt) / 2));
        (scenario.down.queue, scenario.flows) = (queue, vec![Flow::new(size)]);
        let loss = congestive_loss(&run(&scenario));
        assert!(loss < 0.03, "{rate} Mbit/s: {loss}");
    }
}

/// A client that comes back for 2 MB over 50 Mbit/s and 200 ms, 20 s after its first download began.
fn returning() -> Scenario {
    let (mut scenario, mut flow) = (Scenario::new(Link::new(5 * RATE, ms(100))), Flow::new(2 * MB));
    (flow.earlier_size, flow.pause) = (Some(10 * MB), ms(20_000));
    scenario.flows.push(flow);
    scenario
}

#[test]
fn a_client_that_comes_back_is_spared_most_of_the_start() {
    for algorithm in [Algorithm::Eddy, Algorithm::Cubic] {
        let [forgotten, expired, resumed] = [None, Some(ms(10_000)), Some(ms(60_000))].map(|it| {
            let mut scenario = returning();
            let transport = &mut scenario.flows[0].transport;
            (transport.careful_resume, transport.congestion) = (it, Arc::new(algorithm));
            let flow = run(&scenario).flows.remove(0);
            flow.end - flow.start
        });
        assert_eq!(forgotten, expired);
        assert!(resumed + ms(600) < forgotten, "{algorithm}: {resumed:?} against {forgotten:?}");
    }
}

#[test]
fn a_client_that_comes_back_to_a_slower_link_retreats() {
    let mut scenario = returning();
    scenario.down.rate_changes.insert(ms(15_000), 2 * MBIT);
    let flow = run(&scenario).flows.remove(0);
    let last_rtt = flow.samples.last().unwrap().rtt;
    assert!(flow.goodput() > 1.6e6 && last_rtt < ms(400), "{}, {last_rtt:?}", flow.goodput());
}

#[test]
fn paths_through_one_bottleneck_take_about_one_flows_share() {
    let locals = ["192.0.2.1:5000", "192.0.2.3:5000", "192.0.2.4:5000"].map(address);
    let (rival, remote) = (address("192.0.2.5:5000"), address("192.0.2.2:443"));
    for seed in SEEDS {
        let mut sim = Simulation::new(seed);
        let access = sim.network().add_duplex(Link::new(2 * RATE, ms(25)));
        let host = sim.add_host(locals[0], access.clone());
        locals[1..].iter().for_each(|&local| sim.network().attach(host, local, access.clone()));
        sim.add_host(rival, access);
        let server = sim.add_host(remote, Access::default());
        sim.listen(server, sim.tls().server(), Serve::default);
        let routes = locals[1..].iter().map(|&local| Route { local, remote }).collect();
        let clients = [(locals[0], routes), (rival, Vec::new())].map(|(local, routes)| {
            let download = Download::new([u64::MAX]).with_paths(routes);
            sim.connect(local, remote, sim.tls().client(), download)
        });
        sim.run_for(ms(20_000)).unwrap();
        assert_eq!(sim.connection(clients[0]).stats().paths.len(), 3);
        let [three, one] = clients.map(|it| sim.application::<Download>(it).received() as f64);
        // Uncoupled, three paths would take three quarters.
        assert!((0.35..0.65).contains(&(three / (three + one))), "{three} against {one}");
    }
}
