//! One direction of a link: a queue, a transmitter and a wire, and what they do to datagrams.

use std::ops::Range;
use std::time::Duration;

use eddy_core::Ecn;
use fastrand::Rng;

/// The default queue holds at least the first flight of a connection.
const MIN_DEFAULT_QUEUE: u64 = 16 * 1500;
/// Half of the corruption falls on so many leading bytes, which steer a receiver before it can
/// check them.
const HEADER_BYTES: usize = 48;
/// A burst of loss is counted in datagrams, so on an idle link it would otherwise last for ever.
const BURST_MEMORY: Duration = Duration::from_secs(1);

/// The properties of one direction of a link.
///
/// Sizes and rates count the IP and UDP headers. Shares run from 0 to 1.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// Bits per second. `None` is unlimited, and so never queues.
    pub rate: Option<u64>,
    /// The time from one end to the other.
    pub delay: Duration,
    /// Each datagram takes up to this much longer, at random, but overtakes no other.
    pub jitter: Duration,
    /// Datagrams arrive only at multiples of this time, and so in batches, as on Wi-Fi.
    pub aggregation: Duration,
    /// How many bytes may wait for the transmitter. What does not fit is dropped.
    pub queue: u64,
    /// The share of datagrams that are lost independently, after using the transmitter.
    pub loss: f64,
    /// The share of datagrams that are lost in bursts, by Gilbert's model. Above
    /// `burst_length / (burst_length + 1)` the bursts grow longer.
    pub burst_loss: f64,
    /// The mean number of datagrams in such a burst. A second of silence ends it too. Default: 4.
    pub burst_length: f64,
    /// The share of datagrams that are held back, so that later ones overtake them.
    pub reorder: f64,
    /// For how long they are held back. Default: 1 ms.
    pub reorder_delay: Duration,
    /// The share of datagrams that arrive twice.
    pub duplicate: f64,
    /// The share of datagrams that arrive with a bit flipped.
    pub corrupt: f64,
    /// The largest IP packet. Larger ones vanish without notice. Default: 1500.
    pub mtu: u16,
    /// What happens to ECN marks.
    pub ecn: EcnPolicy,
    /// The periods of virtual time in which all that enters the link is lost.
    pub outages: Vec<Range<Duration>>,
}

/// What a link does with ECN marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EcnPolicy {
    /// Leaves them as they are.
    #[default]
    Pass,
    /// Sets CE on ECN-capable datagrams that would wait in the queue for longer than this.
    MarkAbove(Duration),
    /// Erases them.
    Bleach,
    /// Drops the datagrams that bear one.
    Drop,
}

/// A link that takes no time and harms nothing that fits in 1500 bytes.
impl Default for Link {
    fn default() -> Self {
        Self {
            rate: None,
            delay: Duration::ZERO,
            jitter: Duration::ZERO,
            aggregation: Duration::ZERO,
            queue: MIN_DEFAULT_QUEUE,
            loss: 0.0,
            burst_loss: 0.0,
            burst_length: 4.0,
            reorder: 0.0,
            reorder_delay: Duration::from_millis(1),
            duplicate: 0.0,
            corrupt: 0.0,
            mtu: 1500,
            ecn: EcnPolicy::Pass,
            outages: Vec::new(),
        }
    }
}

impl Link {
    /// A faultless link of `rate` bits per second and a one-way `delay`. Its queue holds one
    /// bandwidth-delay product of the round trip, and at least 24,000 bytes.
    pub fn new(rate: u64, delay: Duration) -> Self {
        let product = (rate as f64 / 8.0 * 2.0 * delay.as_secs_f64()).round() as u64;
        Self { rate: Some(rate), delay, queue: product.max(MIN_DEFAULT_QUEUE), ..Self::default() }
    }

    fn time_to_send(&self, bytes: u64) -> Duration {
        let nanos = |rate: u64| bytes.saturating_mul(8_000_000_000) / rate.max(1);
        Duration::from_nanos(self.rate.map_or(0, nanos))
    }

    fn bytes_sent_in(&self, time: Duration) -> u64 {
        (self.rate.unwrap_or(0) as f64 / 8.0 * time.as_secs_f64()) as u64
    }
}

/// What became of the datagrams that entered a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkStats {
    /// All that entered.
    pub datagrams: u64,
    /// Dropped by a full queue.
    pub overflowed: u64,
    /// Lost at random, in a burst, or to [`EcnPolicy::Drop`].
    pub lost: u64,
    /// Lost in an outage.
    pub blacked_out: u64,
    /// Larger than the MTU.
    pub too_large: u64,
    /// Held back.
    pub reordered: u64,
    /// Delivered twice.
    pub duplicated: u64,
    /// Delivered with a bit flipped.
    pub corrupted: u64,
    /// Marked CE.
    pub marked: u64,
    /// The longest wait in the queue.
    pub max_queue_delay: Duration,
}

/// The part of a datagram that a link may change.
#[derive(Clone, Debug)]
pub(crate) struct Cargo {
    pub(crate) payload: Vec<u8>,
    pub(crate) ecn: Option<Ecn>,
}

/// When a datagram leaves a link.
pub(crate) struct Exit {
    pub(crate) at: Duration,
    pub(crate) twice: bool,
}

/// A link at work. It has its own random numbers, so that traffic elsewhere does not change them.
#[derive(Debug)]
pub(crate) struct Pipe {
    pub(crate) link: Link,
    pub(crate) stats: LinkStats,
    rng: Rng,
    busy_until: Duration,
    last_exit: Duration,
    in_burst: bool,
}

impl Pipe {
    pub(crate) fn new(link: Link, rng: Rng) -> Self {
        let (busy_until, last_exit) = Default::default();
        Self { link, stats: LinkStats::default(), rng, busy_until, last_exit, in_burst: false }
    }

    /// Takes a datagram with `overhead` bytes of headers. `None` if it never comes out.
    pub(crate) fn carry(
        &mut self,
        now: Duration,
        cargo: &mut Cargo,
        overhead: usize,
    ) -> Option<Exit> {
        self.stats.datagrams += 1;
        let size = (cargo.payload.len() + overhead) as u64;
        let wait = self.busy_until.saturating_sub(now);
        if !self.admits(now, size, wait) {
            return None;
        }
        self.stats.max_queue_delay = self.stats.max_queue_delay.max(wait);
        self.in_burst &= now < self.busy_until + BURST_MEMORY;
        self.busy_until = now + wait + self.link.time_to_send(size);
        if self.loses() || !self.treat_mark(&mut cargo.ecn, wait) {
            self.stats.lost += 1;
            return None;
        }
        if self.chance(self.link.corrupt) {
            self.corrupt(&mut cargo.payload);
        }
        let twice = self.chance(self.link.duplicate);
        self.stats.duplicated += u64::from(twice);
        Some(Exit { at: self.exit_time(), twice })
    }

    fn chance(&mut self, share: f64) -> bool {
        share > 0.0 && self.rng.f64() < share
    }

    fn admits(&mut self, now: Duration, size: u64, wait: Duration) -> bool {
        let refused = if self.link.outages.iter().any(|outage| outage.contains(&now)) {
            &mut self.stats.blacked_out
        } else if size > self.link.mtu.into() {
            &mut self.stats.too_large
        } else if !wait.is_zero() && self.link.bytes_sent_in(wait) + size > self.link.queue {
            &mut self.stats.overflowed
        } else {
            return true;
        };
        *refused += 1;
        false
    }

    fn loses(&mut self) -> bool {
        let share = self.link.burst_loss;
        // Between two bursts one datagram gets through, so a high share takes longer bursts.
        let ends = (1.0 / self.link.burst_length.max(1.0)).min((1.0 - share) / share);
        self.in_burst = match self.in_burst {
            true => !self.chance(ends),
            false => share >= 1.0 || self.chance(ends * share / (1.0 - share)),
        };
        self.in_burst || self.chance(self.link.loss)
    }

    /// Returns whether the datagram survives.
    fn treat_mark(&mut self, mark: &mut Option<Ecn>, wait: Duration) -> bool {
        match (self.link.ecn, *mark) {
            (EcnPolicy::Drop, Some(_)) => return false,
            (EcnPolicy::Bleach, _) => *mark = None,
            (EcnPolicy::MarkAbove(limit), Some(Ecn::Ect0 | Ecn::Ect1)) if wait > limit => {
                *mark = Some(Ecn::Ce);
                self.stats.marked += 1;
            }
            _ => {}
        }
        true
    }

    fn corrupt(&mut self, payload: &mut [u8]) {
        let reach = if self.rng.bool() { payload.len() } else { payload.len().min(HEADER_BYTES) };
        if reach > 0 {
            // Never the header's form bit: ciphertext, which no seed fixes, would be read as
            // lengths, and the size of the answer would vary from run to run.
            let bit = self.rng.u64(1..reach as u64 * 8) as usize;
            payload[bit / 8] ^= 0x80 >> (bit % 8);
            self.stats.corrupted += 1;
        }
    }

    fn exit_time(&mut self) -> Duration {
        let mut at = self.busy_until + self.link.delay;
        if !self.link.jitter.is_zero() {
            at += self.link.jitter.mul_f64(self.rng.f64());
        }
        at = at.max(self.last_exit);
        self.last_exit = at;
        if self.chance(self.link.reorder) {
            self.stats.reordered += 1;
            at += self.link.reorder_delay;
        }
        match self.link.aggregation.as_nanos() {
            0 => at,
            slot => Duration::from_nanos(at.as_nanos().next_multiple_of(slot) as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const COUNT: u32 = 100_000;

    fn cargo() -> Cargo {
        Cargo { payload: vec![0; 972], ecn: Some(Ecn::Ect0) }
    }

    /// When each of `count` packets of 1000 bytes leaves, if they enter one `gap` apart.
    fn exits(link: Link, count: u32, gap: Duration) -> (Vec<Option<Duration>>, LinkStats) {
        let mut pipe = Pipe::new(link, Rng::with_seed(1));
        let carry = |index| pipe.carry(gap * index, &mut cargo(), 28).map(|exit| exit.at);
        ((0..count).map(carry).collect(), pipe.stats)
    }

    #[track_caller]
    fn assert_share(count: u64, share: f64) {
        let ratio = count as f64 / f64::from(COUNT) / share;
        assert!((0.9..1.1).contains(&ratio), "{count} for a share of {share}");
    }

    #[test]
    fn a_burst_is_spread_at_the_rate_and_its_tail_dropped() {
        let ecn = EcnPolicy::MarkAbove(MS);
        let link = Link { queue: 3000, ecn, ..Link::new(8_000_000, 10 * MS) };
        let (exits, stats) = exits(link, 4, Duration::ZERO);
        assert_eq!(exits, [Some(11 * MS), Some(12 * MS), Some(13 * MS), None]);
        assert_eq!((stats.overflowed, stats.marked, stats.max_queue_delay), (1, 1, 2 * MS));
    }

    #[test]
    fn each_harm_has_its_share() {
        let link = Link { reorder: 0.02, duplicate: 0.03, corrupt: 0.04, ..Link::default() };
        let (exits, stats) = exits(Link { loss: 0.01, ..link }, COUNT, MS / 2);
        let arrivals: Vec<_> = exits.iter().flatten().collect();
        assert_share(u64::from(COUNT) - arrivals.len() as u64, 0.01);
        assert_share(arrivals.windows(2).filter(|pair| pair[0] > pair[1]).count() as u64, 0.02);
        assert_share(stats.duplicated, 0.03);
        assert_share(stats.corrupted, 0.04);
    }

    #[test]
    fn bursts_of_loss_have_their_share_and_length() {
        let link = Link { burst_loss: 0.2, burst_length: 5.0, ..Link::default() };
        let (exits, stats) = exits(link, COUNT, MS);
        assert_share(stats.lost, 0.2);
        let bursts = exits.split(Option::is_some).filter(|burst| !burst.is_empty());
        assert_share(bursts.count() as u64, 0.2 / 5.0);
    }

    #[test]
    fn jitter_keeps_the_order_and_aggregation_makes_batches() {
        let (jittery, _) = exits(Link { jitter: 5 * MS, ..Link::default() }, 1000, MS);
        let delays = || (0..).zip(jittery.iter().flatten()).map(|(index, at)| *at - MS * index);
        assert!(jittery.is_sorted() && delays().all(|delay| delay <= 5 * MS));
        assert!(delays().any(|delay| delay < MS) && delays().any(|delay| delay > 4 * MS));
        let (batched, _) = exits(Link { aggregation: 2 * MS, ..Link::default() }, 5, MS);
        assert_eq!(batched, [0, 2, 2, 4, 4].map(|millis| Some(MS * millis)));
    }

    #[test]
    fn the_mtu_counts_the_headers_and_an_outage_has_an_end() {
        let passes = |mtu| exits(Link { mtu, ..Link::default() }, 1, MS).0[0].is_some();
        assert_eq!([999, 1000].map(passes), [false, true]);
        let (exits, _) = exits(Link { outages: vec![MS..3 * MS], ..Link::default() }, 4, MS);
        assert_eq!(exits, [Some(Duration::ZERO), None, None, Some(3 * MS)]);
    }

    #[test]
    fn corruption_flips_one_bit() {
        let mut pipe = Pipe::new(Link { corrupt: 1.0, ..Link::default() }, Rng::with_seed(1));
        for mut cargo in vec![cargo(); 100] {
            pipe.carry(MS, &mut cargo, 28);
            assert_eq!(cargo.payload.iter().map(|byte| byte.count_ones()).sum::<u32>(), 1);
        }
    }
}
