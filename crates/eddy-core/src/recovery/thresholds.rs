//! How much reordering loss detection tolerates (RFC 9002 §6.1), adapted as in RACK (RFC 8985 §6.2).

use std::time::{Duration, Instant};

use crate::rtt::{GRANULARITY, Rtt};

/// RFC 9002 §6.1.1.
const PACKET_THRESHOLD: u64 = 3;
/// A packet is waited for no longer than this beyond the round trip, or one more round trip.
const MAX_REORDERING_WINDOW: Duration = Duration::from_millis(250);
/// Raised thresholds are halved after so many round trips without reordering, and so much time.
const DECAY_RTTS: u32 = 16;
const DECAY_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Thresholds(Option<Box<Raised>>);

/// The thresholds after a packet that was declared lost has arrived.
#[derive(Debug)]
struct Raised {
    packets: u64,
    /// How much longer than the round trip a packet may take.
    window: Duration,
    /// When they were last needed or halved.
    since: Instant,
}

impl Thresholds {
    /// A packet is lost when one that was sent so many packets later is acknowledged.
    #[inline]
    pub(super) fn packets(&self) -> u64 {
        self.raised_packets().unwrap_or(PACKET_THRESHOLD)
    }

    #[inline]
    pub(super) fn raised_packets(&self) -> Option<u64> {
        self.0.as_ref().map(|raised| raised.packets)
    }

    /// An overtaken packet is lost this long after it was sent (RFC 9002 §6.1.2).
    pub(super) fn delay(&self, rtt: &Rtt) -> Duration {
        let rtt = rtt.smoothed().max(rtt.latest());
        let window = self.0.as_ref().map_or(Duration::ZERO, |raised| raised.window);
        (rtt + window.max(rtt / 8)).max(GRANULARITY)
    }

    /// A packet that was declared lost `took` so long, and was `overtaken_by` so many.
    pub(super) fn tolerate(&mut self, overtaken_by: u64, took: Duration, rtt: &Rtt, now: Instant) {
        let usual = Raised { packets: PACKET_THRESHOLD, window: Duration::ZERO, since: now };
        let raised = self.0.get_or_insert_with(|| Box::new(usual));
        // The next packet may be a little later still.
        let window = took.saturating_sub(rtt.smoothed()) * 5 / 4;
        raised.window = raised.window.max(window).min(MAX_REORDERING_WINDOW.max(rtt.smoothed()));
        raised.packets = raised.packets.max(overtaken_by + overtaken_by / 2 + 1);
        raised.since = now;
    }

    /// A packet that was `overtaken_by` so many has arrived in time.
    pub(super) fn on_reordering(&mut self, overtaken_by: u64, now: Instant) {
        if let Some(raised) = self.0.as_mut().filter(|raised| overtaken_by >= raised.packets / 4) {
            raised.since = now;
        }
    }

    #[inline]
    pub(super) fn decay(&mut self, rtt: &Rtt, now: Instant) {
        let Some(raised) = &mut self.0 else { return };
        if now > raised.since + DECAY_TIME.max(DECAY_RTTS * rtt.smoothed()) {
            let packets = PACKET_THRESHOLD.max(raised.packets / 2);
            **raised = Raised { packets, window: raised.window / 2, since: now };
            self.0.take_if(|it| packets == PACKET_THRESHOLD && it.window <= rtt.smoothed() / 8);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_rise_last_while_packets_are_late_and_then_decay() {
        let (ms, start) = (Duration::from_millis, Instant::now());
        let (rtt, mut thresholds) = (Rtt::new(ms(16)), Thresholds::default());
        let read = |thresholds: &Thresholds| (thresholds.packets(), thresholds.delay(&rtt));
        assert_eq!(read(&thresholds), (3, ms(18)));
        thresholds.tolerate(2000, ms(48), &rtt, start);
        for second in 1..60 {
            thresholds.on_reordering(1900, start + ms(1000 * second));
            thresholds.decay(&rtt, start + ms(1000 * second));
        }
        assert_eq!(read(&thresholds), (3001, ms(56)));
        thresholds.decay(&rtt, start + ms(62_000));
        assert_eq!(read(&thresholds), (1500, ms(36)));
        (63..100).for_each(|second| thresholds.decay(&rtt, start + ms(1000 * second)));
        assert_eq!((thresholds.raised_packets(), thresholds.delay(&rtt)), (None, ms(18)));
    }
}
