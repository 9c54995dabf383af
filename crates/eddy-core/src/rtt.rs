//! Estimating the round-trip time (RFC 9002 §5).

use std::time::Duration;

/// What timers can keep to (RFC 9002 §6.1.2).
pub(crate) const GRANULARITY: Duration = Duration::from_millis(1);

/// What is known of a path's round-trip time.
#[derive(Clone, Copy, Debug)]
pub struct Rtt {
    latest: Duration,
    /// The latest sample less the time that the peer held its acknowledgement, but at least `min`.
    pub(crate) adjusted: Duration,
    smoothed: Duration,
    variation: Duration,
    min: Duration,
    pub(crate) samples: u64,
}

/// One of the times in an [`Rtt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RttPart {
    /// [`Rtt::latest`].
    Latest,
    /// [`Rtt::smoothed`].
    Smoothed,
    /// [`Rtt::variation`].
    Variation,
    /// [`Rtt::min`].
    Min,
}

impl Rtt {
    /// An estimate that stands until the first sample.
    pub(crate) fn new(initial: Duration) -> Self {
        Self {
            latest: initial,
            adjusted: initial,
            smoothed: initial,
            variation: initial / 2,
            min: initial,
            samples: 0,
        }
    }

    /// The latest sample.
    pub fn latest(&self) -> Duration {
        self.latest
    }

    /// The moving average, without the time that the peer held its acknowledgements.
    pub fn smoothed(&self) -> Duration {
        self.smoothed
    }

    /// The mean deviation of the samples.
    pub fn variation(&self) -> Duration {
        self.variation
    }

    /// The lowest sample.
    pub fn min(&self) -> Duration {
        self.min
    }

    /// Whether there has been a sample.
    pub fn is_measured(&self) -> bool {
        self.samples > 0
    }

    /// Takes a sample of which the peer spent `ack_delay` waiting.
    pub(crate) fn update(&mut self, sample: Duration, ack_delay: Duration) {
        if !self.is_measured() {
            *self = Self { samples: 1, ..Self::new(sample) };
            return;
        }
        (self.latest, self.samples) = (sample, self.samples + 1);
        self.min = self.min.min(sample);
        let adjusted = if sample - self.min >= ack_delay { sample - ack_delay } else { sample };
        self.adjusted = sample.saturating_sub(ack_delay).max(self.min);
        self.variation = (self.variation * 3 + self.smoothed.abs_diff(adjusted)) / 4;
        self.smoothed = (self.smoothed * 7 + adjusted) / 8;
    }

    /// Forgets the lowest sample, which was of another round trip.
    pub(crate) fn restart_min(&mut self) {
        self.min = self.latest.min(self.smoothed);
    }

    pub(crate) fn set(&mut self, part: RttPart, time: Duration) {
        *match part {
            RttPart::Latest => &mut self.latest,
            RttPart::Smoothed => &mut self.smoothed,
            RttPart::Variation => &mut self.variation,
            RttPart::Min => &mut self.min,
        } = time;
    }

    /// The probe timeout, without the peer's delay and without backoff (RFC 9002 §6.2.1).
    pub(crate) fn probe_timeout(&self) -> Duration {
        self.smoothed + (self.variation * 4).max(GRANULARITY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peers_delay_is_taken_off_but_never_below_the_minimum() {
        let ms = Duration::from_millis;
        let mut rtt = Rtt::new(ms(333));
        rtt.update(ms(80), ms(5));
        assert_eq!((rtt.smoothed(), rtt.probe_timeout()), (ms(80), ms(240)));
        rtt.update(ms(100), ms(20));
        assert_eq!(rtt.smoothed(), ms(80));
        rtt.update(ms(88), ms(20));
        assert_eq!((rtt.smoothed(), rtt.min()), (ms(81), ms(80)));
    }
}
