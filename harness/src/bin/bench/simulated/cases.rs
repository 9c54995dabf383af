//! The simulated links, and what is measured on each.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use eddy_core::congestion::Algorithm;
use eddy_sim::{Flow, Link, Policer, Report, Sample, Scenario};

use super::Bound::{self, AtLeast, AtMost};

const MBIT: u64 = 1_000_000;
const OWN_LOSS: &str = "% lost to congestion";
/// The round trip of the cases that do not name another, in milliseconds.
const RTT: u64 = 50;

pub(super) struct Case {
    pub name: String,
    /// The name and the bound of each figure.
    pub targets: Vec<(&'static str, Bound)>,
    /// Gives those figures for a seed.
    pub measure: Box<dyn Fn(u64) -> Result<Vec<f64>> + Sync>,
}

impl Case {
    fn new<const N: usize>(
        name: impl Into<String>,
        targets: [(&'static str, Bound); N],
        measure: impl Fn(u64) -> Result<[f64; N]> + Sync + 'static,
    ) -> Self {
        let measure = Box::new(move |seed| Ok(measure(seed)?.into()));
        Self { name: name.into(), targets: targets.into(), measure }
    }
}

/// Every case, with so many lossy links `drawn` at random.
pub(super) fn all(drawn: u64) -> Vec<Case> {
    let mut cases = Vec::new();
    for (mbit, rtt) in [(1000, 300), (10_000, 80), (300, 600)] {
        cases.extend([0.0, 0.1].map(|percent| long_and_fast(mbit, rtt, percent)));
    }
    for (mbit, rtt) in [(1, 10), (1, 300), (1000, 10), (1000, 300)] {
        cases.extend([false, true].map(|in_bursts| lossy(mbit, rtt, 15.0, in_bursts)));
    }
    cases.extend((0..drawn).map(drawn_lossy));
    cases.extend([shallow_queue(), policed()]);
    for flows in [2, 8, 32] {
        cases.extend([false, true].map(|apart| own_flows(flows, apart)));
    }
    cases.extend([deep_queue(), rate_falls(), rate_rises()]);
    cases
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn link(mbit: u64, rtt: u64) -> Link {
    Link::new(mbit * MBIT, ms(rtt) / 2)
}

/// One endless download with default settings.
fn scenario(link: Link, seed: u64, duration: Duration) -> Scenario {
    let mut scenario = Scenario::new(link);
    (scenario.seed, scenario.duration) = (seed, duration);
    scenario.flows.push(Flow::new(u64::MAX));
    scenario
}

fn run(scenario: &Scenario) -> Result<Report> {
    let report = scenario.run()?;
    if let Some(error) = report.flows.iter().find_map(|flow| flow.error.as_ref()) {
        bail!("a connection died: {error}");
    }
    Ok(report)
}

/// Goodput in percent of the link's rate, once the start is over.
fn percent_after_start(link: Link, seed: u64) -> Result<f64> {
    let (rate, rtt) = (link.rate.context("no rate")? as f64, 2 * link.delay);
    // A slow link needs longer for its random losses to average out.
    let thousands_of_packets = Duration::from_secs_f64(5000.0 * 12_000.0 / rate);
    let from = (25 * rtt).max(ms(2000));
    let to = from + (40 * rtt).max(ms(6000)).max(thousands_of_packets);
    Ok(100.0 * run(&scenario(link, seed, to))?.flows[0].goodput_between(from, to) / rate)
}

fn percent_lost_to_congestion(report: &Report) -> f64 {
    100.0 * report.down.congestion_drops() as f64 / report.down.datagrams as f64
}

fn long_and_fast(mbit: u64, rtt: u64, percent: f64) -> Case {
    let name = format!("fast: {mbit} Mbit/s, {rtt} ms, {percent} %");
    Case::new(name, [("% of the link", AtLeast(90.0))], move |seed| {
        let mut link = link(mbit, rtt);
        link.loss = percent / 100.0;
        Ok([percent_after_start(link, seed)?])
    })
}

fn lossy(mbit: u64, rtt: u64, percent: f64, in_bursts: bool) -> Case {
    let kind = if in_bursts { "in bursts" } else { "at random" };
    let name = format!("lossy: {mbit} Mbit/s, {rtt} ms, {percent} % {kind}");
    Case::new(name, [("% of what the loss leaves", AtLeast(85.0))], move |seed| {
        let (mut link, share) = (link(mbit, rtt), percent / 100.0);
        (link.loss, link.burst_loss) = if in_bursts { (0.0, share) } else { (share, 0.0) };
        Ok([percent_after_start(link, seed)? / (1.0 - share)])
    })
}

/// The rate and the round trip are uniform in their logarithms.
fn drawn_lossy(index: u64) -> Case {
    let mut rng = fastrand::Rng::with_seed(index);
    let (mbit, rtt) = (1000f64.powf(rng.f64()), 10.0 * 30f64.powf(rng.f64()));
    lossy(mbit.round() as u64, rtt.round() as u64, f64::from(rng.u8(1..=150)) / 10.0, rng.bool())
}

fn shallow_queue() -> Case {
    Case::new("a queue of 0.1 products: 100 Mbit/s, 50 ms", [(OWN_LOSS, AtMost(2.0))], |seed| {
        let mut scenario = scenario(link(100, RTT), seed, ms(20_000));
        scenario.down.queue /= 10;
        Ok([percent_lost_to_congestion(&run(&scenario)?)])
    })
}

fn policed() -> Case {
    Case::new("a policer of 10 Mbit/s and 100 kB, 50 ms", [(OWN_LOSS, AtMost(5.0))], |seed| {
        let mut scenario = scenario(link(100, RTT), seed, ms(20_000));
        scenario.down.policer = Some(Policer::new(10 * MBIT, 100_000));
        Ok([percent_lost_to_congestion(&run(&scenario)?)])
    })
}

/// Flows that start `apart` do so within the first ten seconds.
fn own_flows(count: u32, apart: bool) -> Case {
    let start = if apart { "apart" } else { "together" };
    let name = format!("{count} flows that start {start}: 100 Mbit/s, 50 ms");
    Case::new(name, [("Jain's index", AtLeast(0.9)), (OWN_LOSS, AtMost(3.0))], move |seed| {
        let spread = if apart { ms(10_000) } else { Duration::ZERO };
        let mut scenario = scenario(link(100, RTT), seed, spread + ms(40_000));
        for index in 1..count {
            let mut flow = Flow::new(u64::MAX);
            flow.start = spread * index / (count - 1);
            scenario.flows.push(flow);
        }
        let report = run(&scenario)?;
        Ok([report.fairness().context("nothing arrived")?, percent_lost_to_congestion(&report)])
    })
}

fn deep_queue() -> Case {
    let targets = [("queueing delay over Cubic's", AtMost(0.5))];
    Case::new("a queue of 8 products: 50 Mbit/s, 50 ms", targets, |seed| {
        let mut scenario = scenario(link(50, RTT), seed, ms(30_000));
        scenario.down.queue *= 8;
        let own = run(&scenario)?.down.mean_queue_delay();
        scenario.flows[0].transport.congestion = Arc::new(Algorithm::Cubic);
        Ok([own.div_duration_f64(run(&scenario)?.down.mean_queue_delay())])
    })
}

/// The samples after a change of rate, with their times counted from it. The queue is one product
/// at the higher rate.
fn after_change(from_mbit: u64, to_mbit: u64, seed: u64) -> Result<Vec<Sample>> {
    // Each seed meets the controller at another point of its cycle.
    let at = ms(8000 + fastrand::Rng::with_seed(seed).u64(..5000));
    let mut scenario = scenario(link(from_mbit.max(to_mbit), RTT), seed, at + ms(12_000));
    scenario.down.rate = Some(from_mbit * MBIT);
    scenario.down.rate_changes.insert(at, to_mbit * MBIT);
    let mut samples = run(&scenario)?.flows.remove(0).samples;
    samples.retain(|sample| sample.at >= at);
    samples.iter_mut().for_each(|sample| sample.at -= at);
    Ok(samples)
}

fn seconds_until(sample: Option<&Sample>) -> f64 {
    sample.map_or(f64::INFINITY, |sample| sample.at.as_secs_f64())
}

/// The queue has drained when the smoothed RTT is back from its peak to twice the empty link's.
fn rate_falls() -> Case {
    Case::new("the rate falls from 100 to 10 Mbit/s", [("s to drain", AtMost(3.0))], |seed| {
        let samples = after_change(100, 10, seed)?;
        let peak = samples.iter().max_by_key(|sample| sample.rtt).context("no samples")?;
        let drained = samples.iter().find(|it| it.at >= peak.at && it.rtt <= 2 * ms(RTT));
        Ok([seconds_until(drained)])
    })
}

/// The link is full when stream bytes have arrived at 85 % of its rate for four round trips.
fn rate_rises() -> Case {
    Case::new("the rate rises from 10 to 100 Mbit/s", [("s to fill", AtMost(3.0))], |seed| {
        let samples = after_change(10, 100, seed)?;
        let is_full = |end: &&Sample| {
            let start = samples.iter().rfind(|it| it.at + 4 * ms(RTT) <= end.at);
            start.is_some_and(|start| {
                let bits = 8.0 * (end.arrived - start.arrived) as f64;
                bits / (end.at - start.at).as_secs_f64() >= 0.85 * (100 * MBIT) as f64
            })
        };
        Ok([seconds_until(samples.iter().find(is_full))])
    })
}
