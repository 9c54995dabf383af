//! Traffic that shares a link and responds to nothing.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

/// The size of every packet of cross traffic.
pub(super) const PACKET_SIZE: u64 = 1500;
/// Of a source's packets between two datagrams only about so many, the latest, are simulated. That
/// bounds the work for a datagram, and is enough to fill a queue of 150 MB.
const MAX_PACKETS_AT_ONCE: u32 = 100_000;

/// A source of 1500-byte packets that ignores loss and delay, and is not ECN-capable.
///
/// It enters the queue behind the policer. Each gap is random, from half to one and a half of the
/// mean, so that it does not lock into step with a paced flow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CrossTraffic {
    /// Bits per second while it is on.
    pub rate: u64,
    /// How long it sends at a time.
    pub on: Duration,
    /// How long it then pauses. With zero it never does.
    pub off: Duration,
    /// The virtual times between which it does all that. Default: always.
    pub during: Range<Duration>,
}

impl CrossTraffic {
    /// Sends `rate` bits per second all the time.
    pub fn constant(rate: u64) -> Self {
        Self::on_off(rate, Duration::MAX, Duration::ZERO)
    }

    /// Sends `rate` bits per second for `on`, nothing for `off`, and so on.
    pub fn on_off(rate: u64, on: Duration, off: Duration) -> Self {
        Self { rate, on, off, during: Duration::ZERO..Duration::MAX }
    }

    fn mean_gap(&self) -> Duration {
        Duration::from_nanos((PACKET_SIZE * 8_000_000_000 / self.rate.max(1)).max(2))
    }

    /// The virtual time at which it has been on for `on_time` in all. `None` if it never has.
    fn time_after(&self, on_time: Duration) -> Option<Duration> {
        let pauses = on_time.as_nanos().checked_div(self.on.as_nanos())?;
        let paused = u64::try_from(pauses.checked_mul(self.off.as_nanos())?).ok()?;
        let at = self.during.start.checked_add(on_time + Duration::from_nanos(paused))?;
        (at < self.during.end && self.rate > 0).then_some(at)
    }

    /// How long it has been on by a virtual time.
    fn on_time_by(&self, time: Duration) -> Duration {
        let elapsed = time.min(self.during.end).saturating_sub(self.during.start).as_nanos();
        let (on, cycle) = (self.on.as_nanos(), (self.on.as_nanos() + self.off.as_nanos()).max(1));
        Duration::from_nanos((elapsed / cycle * on + (elapsed % cycle).min(on)) as u64)
    }
}

/// The progress of a link's sources.
#[derive(Debug)]
pub(super) struct CrossSources {
    rng: Rng,
    /// For each source, how long it will have been on at its next packet.
    next: Vec<Duration>,
    /// All packets up to this virtual time have been sent.
    caught_up: Duration,
}

impl CrossSources {
    pub(super) fn new(rng: Rng) -> Self {
        Self { rng, next: Vec::new(), caught_up: Duration::ZERO }
    }

    /// The time of the earliest packet that is yet to be sent, if that is not after `now`.
    pub(super) fn next_packet(
        &mut self,
        sources: &[CrossTraffic],
        now: Duration,
    ) -> Option<Duration> {
        self.next.resize(sources.len(), Duration::ZERO);
        let due = sources.iter().zip(&mut self.next).filter_map(|(source, next)| {
            let reach = source.mean_gap() * MAX_PACKETS_AT_ONCE;
            // A source that is added in mid-run sends nothing into the past.
            let earliest = source.on_time_by(self.caught_up);
            *next = earliest.max(source.on_time_by(now).saturating_sub(reach)).max(*next);
            Some((source.time_after(*next).filter(|&at| at <= now)?, source, next))
        });
        let Some((at, source, next)) = due.min_by_key(|(at, ..)| *at) else {
            self.caught_up = now;
            return None;
        };
        *next += source.mean_gap().mul_f64(0.5 + self.rng.f64());
        Some(at)
    }
}
