//! What a scenario measured.

use std::time::Duration;

use eddy_core::{ConnectionError, Stats, Version};

use crate::link::LinkStats;

/// The outcome of a [`Scenario`](crate::Scenario).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The seed that replays it.
    pub seed: u64,
    /// The virtual time at its end.
    pub elapsed: Duration,
    /// One for each flow.
    pub flows: Vec<FlowReport>,
    /// The bottleneck towards the clients.
    pub down: LinkStats,
    /// The way back.
    pub up: LinkStats,
    /// Those two for each of the scenario's `more_paths`.
    pub more_paths: Vec<[LinkStats; 2]>,
}

impl Report {
    /// Jain's index of the flows' goodput while all of them ran: 1 if they shared equally, and
    /// 1/n if one took everything. `None` if they received nothing at the same time.
    pub fn fairness(&self) -> Option<f64> {
        let from = self.flows.iter().map(|flow| flow.start).max()?;
        let to = self.flows.iter().map(|flow| flow.end).min()?;
        let rates = || self.flows.iter().map(|flow| flow.goodput_between(from, to));
        let (sum, squares) = (rates().sum::<f64>(), rates().map(|rate| rate * rate).sum::<f64>());
        (sum > 0.0).then(|| sum * sum / (squares * self.flows.len() as f64))
    }
}

/// The outcome of a [`Flow`](crate::Flow).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FlowReport {
    /// The version that was negotiated.
    pub version: Version,
    /// The virtual time at which the client connected.
    pub start: Duration,
    /// The virtual time at which the download completed, failed or was cut off.
    pub end: Duration,
    /// How long after `start` the first byte of the response was read.
    pub first_byte: Option<Duration>,
    /// How long after `start` all had arrived, or a video began to play.
    pub latency: Option<Duration>,
    /// The share of its viewer's time that a video stood still.
    pub rebuffer_rate: Option<f64>,
    /// The bytes read and checked.
    pub received: u64,
    /// Whether those are all.
    pub complete: bool,
    /// Why the connection ended, if it did before the download.
    pub error: Option<ConnectionError>,
    /// The receiver's counters.
    pub client: Stats,
    /// The sender's counters. Empty if the server never heard the client.
    pub server: Stats,
    /// Its course after the handshake: every millisecond, or as much less often as keeps a run
    /// under 4096 samples.
    pub samples: Vec<Sample>,
}

impl FlowReport {
    /// Bits of the response per second, from the first packet of the handshake to the end.
    pub fn goodput(&self) -> f64 {
        self.goodput_between(self.start, self.end)
    }

    /// Bits of the response per second between two virtual times.
    pub fn goodput_between(&self, from: Duration, to: Duration) -> f64 {
        match to > from {
            true => {
                8.0 * (self.received_by(to) - self.received_by(from)) / (to - from).as_secs_f64()
            }
            false => 0.0,
        }
    }

    /// The mean of the sender's smoothed round-trip time. `None` if the server never heard of it.
    pub fn mean_rtt(&self) -> Option<Duration> {
        let sum: Duration = self.samples.iter().map(|sample| sample.rtt).sum();
        sum.checked_div(self.samples.len() as u32)
    }

    /// Interpolates between the samples.
    fn received_by(&self, at: Duration) -> f64 {
        let (before, after) = self.samples.split_at(self.samples.partition_point(|it| it.at <= at));
        let point = |sample: &Sample| (sample.at, sample.received as f64);
        let (t0, y0) = before.last().map_or((self.start, 0.0), point);
        match after.first().map(point) {
            Some((t1, y1)) if at > t0 => y0 + (y1 - y0) * (at - t0).div_duration_f64(t1 - t0),
            _ => y0,
        }
    }
}

/// A flow at one moment. All but `received` and `arrived` is the sender's view, summed over its
/// paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The virtual time.
    pub at: Duration,
    /// The bytes that the client has read so far.
    pub received: u64,
    /// The stream bytes that have reached it so far, in order or not, duplicates included.
    pub arrived: u64,
    /// The congestion window, in bytes.
    pub window: u64,
    /// The bytes in flight.
    pub in_flight: u64,
    /// The smoothed round-trip time, of the oldest path that works.
    pub rtt: Duration,
    /// The packets declared lost so far.
    pub lost: u64,
}
