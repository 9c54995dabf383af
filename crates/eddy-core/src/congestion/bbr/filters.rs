//! The estimators that turn samples into a picture of the path.

use std::time::{Duration, Instant};

use super::sampler::Sample;

/// §2.16.
const MIN_RTT_LIFETIME: Duration = Duration::from_secs(10);
const PROBE_RTT_INTERVAL: Duration = Duration::from_secs(5);
/// §2.12.
const AGGREGATION_ROUNDS: usize = 10;

/// Tells when everything in flight at some moment has had its round trip (§5.5.1).
#[derive(Debug, Default)]
pub(in crate::congestion) struct Round {
    ends_at_delivered: u64,
    /// Whether the latest sample began a new round.
    pub(in crate::congestion) is_new: bool,
}

impl Round {
    pub(in crate::congestion) fn restart(&mut self, delivered: u64) {
        self.ends_at_delivered = delivered;
    }

    pub(in crate::congestion) fn update(&mut self, sample: &Sample) {
        self.is_new = sample.prior_delivered >= self.ends_at_delivered;
        if self.is_new {
            self.restart(sample.total_delivered());
        }
    }
}

/// The highest delivery rate in this cycle of probing and the one before (§5.5.3).
#[derive(Debug, Default)]
pub(in crate::congestion) struct MaxBandwidth {
    previous: u64,
    current: u64,
}

impl MaxBandwidth {
    pub(in crate::congestion) fn get(&self) -> u64 {
        self.previous.max(self.current)
    }

    /// §5.5.5.
    pub(in crate::congestion) fn update(&mut self, sample: &Sample) {
        if !sample.app_limited || sample.rate >= self.get() {
            self.current = self.current.max(sample.rate);
        }
    }

    /// §5.5.6. A cycle without a sample displaces nothing.
    pub(in crate::congestion) fn advance(&mut self) {
        if self.current > 0 {
            self.previous = std::mem::take(&mut self.current);
        }
    }
}

/// The round-trip time without queues, and when it must be measured again (§5.3.4.3).
#[derive(Debug)]
pub(in crate::congestion) struct MinRtt {
    lowest: Option<(Duration, Instant)>,
    recent: (Duration, Instant),
}

impl MinRtt {
    pub(in crate::congestion) fn new(now: Instant) -> Self {
        Self { lowest: None, recent: (Duration::MAX, now) }
    }

    pub(in crate::congestion) fn get(&self) -> Option<Duration> {
        self.lowest.map(|(rtt, _)| rtt)
    }

    /// Returns whether it is time for ProbeRTT.
    pub(in crate::congestion) fn update(&mut self, rtt: Duration, now: Instant) -> bool {
        let expired = now > self.recent.1 + PROBE_RTT_INTERVAL;
        if rtt < self.recent.0 || expired {
            self.recent = (rtt, now);
        }
        if self.lowest.is_none_or(|(rtt, at)| self.recent.0 < rtt || now > at + MIN_RTT_LIFETIME) {
            self.lowest = Some(self.recent);
        }
        expired
    }

    pub(in crate::congestion) fn on_probed(&mut self, now: Instant) {
        self.recent.1 = now;
    }
}

/// How far acknowledgements run ahead of the bandwidth when they come in bunches (§5.5.9).
#[derive(Debug)]
pub(in crate::congestion) struct Aggregation {
    start: Instant,
    delivered: u64,
    /// The most in each round, the current one first.
    extra: [u64; AGGREGATION_ROUNDS],
}

impl Aggregation {
    pub(in crate::congestion) fn new(now: Instant) -> Self {
        Self { start: now, delivered: 0, extra: [0; AGGREGATION_ROUNDS] }
    }

    pub(in crate::congestion) fn get(&self) -> u64 {
        self.extra.into_iter().fold(0, u64::max)
    }

    pub(in crate::congestion) fn restart(&mut self, now: Instant) {
        (self.start, self.delivered) = (now, 0);
    }

    /// Startup remembers only the round that has just ended.
    pub(in crate::congestion) fn next_round(&mut self, in_startup: bool) {
        self.extra.rotate_right(1);
        self.extra[0] = 0;
        if in_startup {
            self.extra[2..].fill(0);
        }
    }

    pub(in crate::congestion) fn update(
        &mut self,
        now: Instant,
        bytes: u64,
        bandwidth: u64,
        window: u64,
    ) {
        let mut expected = volume(bandwidth, now.saturating_duration_since(self.start));
        if self.delivered <= expected {
            self.restart(now);
            expected = 0;
        }
        self.delivered += bytes;
        self.extra[0] = self.extra[0].max((self.delivered - expected).min(window));
    }
}

/// Notices that sending faster no longer delivers faster (§5.3.1.2).
#[derive(Debug, Default)]
pub(in crate::congestion) struct FullPipeEstimator {
    baseline: u64,
    flat_rounds: u8,
}

impl FullPipeEstimator {
    pub(in crate::congestion) fn above(baseline: u64) -> Self {
        Self { baseline, flat_rounds: 0 }
    }

    pub(in crate::congestion) fn is_reached(&self) -> bool {
        self.flat_rounds >= 3
    }

    /// Takes the first sample of a round.
    pub(in crate::congestion) fn update(&mut self, sample: &Sample) {
        if self.is_reached() || sample.app_limited || sample.rate == 0 {
            return;
        }
        match sample.rate >= scale(self.baseline, 1.25) {
            true => *self = Self::above(sample.rate),
            false => self.flat_rounds = self.flat_rounds.saturating_add(1),
        }
    }
}

pub(in crate::congestion) fn scale(value: u64, factor: f64) -> u64 {
    (value as f64 * factor) as u64
}

/// The bytes that `rate` moves in `time`.
pub(in crate::congestion) fn volume(rate: u64, time: Duration) -> u64 {
    scale(rate, time.as_secs_f64())
}
