//! The paper's three sets of networks: its tables 1 to 3.
//!
//! The authors' scripts number a set's factors in the order of their names, the fixed ones included:
//! `bandwidth`, its balance or weights, `delay`, and its balance or weights.

use std::time::Duration;

use super::design::Design;
use crate::link::Link;

/// One path. It is the same in both directions, and loses packets only to its queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct PathSpec {
    pub(super) mbps: f64,
    pub(super) rtt_ms: f64,
}

pub(super) type Network = Vec<PathSpec>;

impl PathSpec {
    pub(super) fn link(self) -> Link {
        let rtt = Duration::from_secs_f64(self.rtt_ms / 1e3);
        // The paper's "1.5 BDP" as its scripts compute it, in packets of any size.
        let packets = 1.5 * self.mbps * f64::from(1 << 20) / 8.0 * rtt.as_secs_f64() / 1200.0;
        Link {
            queue: (packets as u64).max(1) * 1480,
            ..Link::new((self.mbps * 1e6) as u64, rtt / 2)
        }
    }
}

fn between(low: f64, high: f64, position: f64) -> f64 {
    ((low + (high - low) * position) * 100.0).round() / 100.0
}

pub(super) fn equal(design: &Design, points: usize) -> Vec<Network> {
    let path = |[rate, delay]: [f64; 2]| PathSpec {
        mbps: between(2.5, 100.0, rate),
        rtt_ms: between(5.0, 100.0, delay),
    };
    design.points([0, 1], points).into_iter().map(|point| vec![path(point); 2]).collect()
}

pub(super) fn unequal(design: &Design, points: usize) -> Vec<Network> {
    let network = |point: [f64; 2]| {
        let [rate, delay] = point.map(|it| between(0.1, 0.9, it));
        shared_out(&[rate, 1.0 - rate], &[delay, 1.0 - delay], 200.0)
    };
    design.points([1, 3], points).into_iter().map(network).collect()
}

pub(super) fn three(design: &Design, points: usize) -> Vec<Network> {
    let network = |point: [f64; 6]| {
        let weights = point.map(|it| between(0.1, 0.9, it));
        shared_out(&weights[..3], &weights[3..], 300.0)
    };
    design.points([1, 2, 3, 5, 6, 7], points).into_iter().map(network).collect()
}

/// Shares 100 Mbit/s and a total RTT among paths, by weight.
fn shared_out(rates: &[f64], delays: &[f64], total_rtt_ms: f64) -> Network {
    let [all_rates, all_delays] = [rates, delays].map(|weights| weights.iter().sum::<f64>());
    let path = |(rate, delay): (&f64, &f64)| PathSpec {
        mbps: 100.0 * rate / all_rates,
        rtt_ms: total_rtt_ms * delay / all_delays,
    };
    rates.iter().zip(delays).map(path).collect()
}
