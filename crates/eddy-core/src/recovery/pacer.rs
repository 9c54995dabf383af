//! Spreads bursts over the round trip (RFC 9002 §7.7).

use std::time::{Duration, Instant};

/// What one call to the socket can carry.
const MAX_BURST: f64 = 65_536.0;
/// A burst is this many seconds of the pacing rate.
const BURST_SECS: f64 = 0.001;
/// Credit builds up for this long, so that a timer that fires late costs no throughput.
const CREDIT_SECS: f64 = 0.002;
/// So much may always go at once after a pause: the initial window.
const MIN_CREDIT_DATAGRAMS: f64 = 10.0;

/// A token bucket, in bytes.
#[derive(Debug)]
pub(super) struct Pacer {
    credit: f64,
    updated: Instant,
}

impl Pacer {
    pub(super) fn new(now: Instant) -> Self {
        Self { credit: f64::INFINITY, updated: now }
    }

    /// How many datagrams may go now, or when a burst may.
    pub(super) fn allowance(
        &mut self,
        now: Instant,
        rate: u64,
        datagram: usize,
    ) -> Result<usize, Instant> {
        let (rate, datagram) = (rate.max(1000) as f64, datagram as f64);
        let capacity = (rate * CREDIT_SECS).max(MIN_CREDIT_DATAGRAMS * datagram);
        let elapsed = now.saturating_duration_since(self.updated).as_secs_f64();
        (self.credit, self.updated) = ((self.credit + rate * elapsed).min(capacity), now);
        let burst = (rate * BURST_SECS).min(MAX_BURST).max(2.0 * datagram);
        match self.credit >= burst {
            true => Ok((self.credit / datagram) as usize),
            false => Err(now + Duration::from_secs_f64((burst - self.credit) / rate + 1e-6)),
        }
    }

    pub(super) fn on_sent(&mut self, bytes: u64) {
        self.credit -= bytes as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The datagrams sent in a second, and the size of the last burst.
    fn run(rate: u64) -> (usize, usize) {
        let start = Instant::now();
        let (mut pacer, mut now, mut total, mut last) = (Pacer::new(start), start, 0, 0);
        while now < start + Duration::from_secs(1) {
            match pacer.allowance(now, rate, 1000) {
                Ok(datagrams) => {
                    pacer.on_sent(1000 * datagrams as u64);
                    (total, last) = (total + datagrams, datagrams);
                }
                Err(later) => now = later,
            }
        }
        (total, last)
    }

    #[test]
    fn bursts_are_small_on_a_slow_link_and_large_on_a_fast_one() {
        for (rate, burst) in [(100_000, 2), (12_000_000, 12), (1_000_000_000, 66)] {
            let (total, last) = run(rate);
            assert!(last.abs_diff(burst) <= 1, "bursts of {last} at {rate}");
            assert!(total.abs_diff(rate as usize / 1000) <= 10 + total / 100, "{total} at {rate}");
        }
    }
}
