//! Startup, after BBR's: doubles the window each round until the delivery rate stops rising.

use std::time::Instant;

use super::delay::QueueDelay;
use crate::congestion::bbr::filters::{Aggregation, Round};
use crate::congestion::bbr::sampler::Sampler;
use crate::congestion::controller::Acked;

/// The window stays within so many bandwidth-delay products.
const WINDOW_GAIN: f64 = 2.0;
/// The RTT of that product is the highest smoothed RTT of the first so many ACKs, since a lucky
/// sample of a path with jitter would hold the window down. It is at most so much above the base.
const EARLY_ACKS: u32 = 12;
const MAX_JITTER: f64 = 0.03;
/// A newcomer's rate goes on rising while it pushes other flows aside. So Startup also ends at a
/// queueing delay of this part of the base RTT, and at least two targets.
const MAX_QUEUE: f64 = 0.4;

#[derive(Debug)]
pub(super) struct Startup {
    pub(super) sampler: Sampler,
    round: Round,
    aggregation: Aggregation,
    /// The highest delivery rate, in bytes per second.
    bandwidth: u64,
    /// What it was when it last rose by a quarter, so many rounds ago.
    baseline: u64,
    flat_rounds: u8,
    early_rtt: f64,
    acks: u32,
}

impl Startup {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            sampler: Sampler::new(now),
            round: Round::default(),
            aggregation: Aggregation::new(now),
            bandwidth: 0,
            baseline: 0,
            flat_rounds: 0,
            early_rtt: 0.0,
            acks: 0,
        }
    }

    pub(super) fn on_ack(&mut self, acked: &Acked, window: f64) {
        let Some(sample) = self.sampler.on_ack(acked) else { return };
        if self.acks < EARLY_ACKS {
            self.acks += 1;
            self.early_rtt = self.early_rtt.max(acked.rtt.smoothed().as_secs_f64());
        }
        self.round.update(&sample);
        self.bandwidth = self.bandwidth.max(sample.rate);
        if self.round.is_new {
            self.aggregation.next_round(true);
            if self.bandwidth >= self.baseline + self.baseline / 4 {
                (self.baseline, self.flat_rounds) = (self.bandwidth, 0);
            } else if !sample.app_limited {
                self.flat_rounds = self.flat_rounds.saturating_add(1);
            }
        }
        self.aggregation.update(acked.now, acked.bytes, self.bandwidth, window as u64);
    }

    pub(super) fn max_window(&self, delay: &QueueDelay) -> f64 {
        let rtt = self.early_rtt.clamp(delay.base(), delay.base() + MAX_JITTER);
        // While the rate doubles, ACKs run ahead of the estimate as if they came in bunches.
        let aggregation = if delay.is_building() { 0 } else { self.aggregation.get() };
        WINDOW_GAIN * self.bandwidth as f64 * rtt + aggregation as f64
    }

    /// The drain that follows needs the RTT of a whole interval.
    pub(super) fn is_over(&self, delay: &QueueDelay, ends_interval: bool) -> bool {
        let is_flat = self.flat_rounds >= if delay.is_above_target() { 1 } else { 3 };
        let is_queued = delay.get() > (MAX_QUEUE * delay.base()).max(2.0 * delay.target());
        is_flat && delay.mean_rtt() > 0.0 || is_queued && ends_interval
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::rtt::Rtt;

    #[test]
    fn any_number_of_flat_rounds_is_counted() {
        let (mut now, round) = (Instant::now(), Duration::from_millis(10));
        let mut startup = Startup::new(now);
        for _ in 0..1000 {
            let (sent, bytes, rtt) = (now + Duration::from_micros(1), 10_000, Rtt::new(round));
            startup.sampler.on_sent(sent, bytes, 0);
            now = sent + round;
            let (in_flight, app_limited, share) = (0, false, 1.0);
            startup.on_ack(&Acked { now, bytes, sent, in_flight, rtt, app_limited, share }, 1e4);
        }
        assert_eq!(startup.flat_rounds, u8::MAX);
    }
}
