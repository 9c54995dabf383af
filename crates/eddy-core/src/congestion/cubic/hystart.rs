//! HyStart++ (RFC 9406): leaves slow start when the round-trip time rises, before packets drop.

use std::time::{Duration, Instant};

use crate::congestion::controller::Acked;

// RFC 9406 §4.3.
const MIN_RTT_THRESHOLD: Duration = Duration::from_millis(4);
const MAX_RTT_THRESHOLD: Duration = Duration::from_millis(16);
const MIN_RTT_DIVISOR: u32 = 8;
const SAMPLES_PER_ROUND: u32 = 8;
const CONSERVATIVE_GROWTH_DIVISOR: u64 = 4;
const CONSERVATIVE_ROUNDS: u32 = 5;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HyStart {
    /// The round ends when a packet sent from then on is acknowledged.
    round_start: Option<Instant>,
    last_round_min: Option<Duration>,
    round_min: Option<Duration>,
    samples: u32,
    conservative: Option<Conservative>,
}

#[derive(Clone, Copy, Debug)]
struct Conservative {
    baseline: Duration,
    rounds: u32,
}

impl HyStart {
    /// How much the window should grow, or `None` when slow start is over.
    pub(super) fn on_ack(&mut self, acked: &Acked) -> Option<u64> {
        if self.round_start.is_none_or(|start| acked.sent >= start) {
            (self.round_start, self.samples) = (Some(acked.now), 0);
            self.last_round_min = self.round_min.take();
            self.conservative.iter_mut().for_each(|phase| phase.rounds += 1);
        }
        let round_min =
            self.round_min.map_or(acked.rtt.latest(), |min| min.min(acked.rtt.latest()));
        self.round_min = Some(round_min);
        self.samples += 1;
        if self.samples >= SAMPLES_PER_ROUND {
            self.judge(round_min);
        }
        match self.conservative {
            None => Some(acked.bytes),
            Some(phase) if phase.rounds >= CONSERVATIVE_ROUNDS => None,
            Some(_) => Some(acked.bytes / CONSERVATIVE_GROWTH_DIVISOR),
        }
    }

    fn judge(&mut self, round_min: Duration) {
        match (self.conservative, self.last_round_min) {
            // The rise was jitter.
            (Some(phase), _) if round_min < phase.baseline => self.conservative = None,
            (None, Some(last)) => {
                let threshold =
                    (last / MIN_RTT_DIVISOR).clamp(MIN_RTT_THRESHOLD, MAX_RTT_THRESHOLD);
                if round_min >= last + threshold {
                    self.conservative = Some(Conservative { baseline: round_min, rounds: 0 });
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rtt::Rtt;

    /// The growth for the last of ten acknowledgements in each round.
    fn growth(round_rtts_ms: &[u64]) -> Vec<Option<u64>> {
        let (mut hystart, mut now, mut rtt) =
            (HyStart::default(), Instant::now(), Rtt::new(Duration::ZERO));
        let round = |&ms: &u64| {
            let sent = now;
            now += Duration::from_millis(ms);
            rtt.update(now - sent, Duration::ZERO);
            let acked =
                Acked { now, bytes: 400, sent, in_flight: 0, rtt, app_limited: false, share: 1.0 };
            (0..10).map(|_| hystart.on_ack(&acked)).fold(None, |_, growth| growth)
        };
        round_rtts_ms.iter().map(round).collect()
    }

    #[test]
    fn a_lasting_rise_slows_and_then_ends_slow_start() {
        let (fast, slow) = (Some(400), Some(100));
        assert_eq!(
            growth(&[50, 52, 60, 60, 60, 60, 60, 60]),
            [fast, fast, slow, slow, slow, slow, slow, None]
        );
    }

    #[test]
    fn a_passing_rise_does_not() {
        assert_eq!(growth(&[50, 60, 50, 50]), [Some(400), Some(100), Some(400), Some(400)]);
    }
}
