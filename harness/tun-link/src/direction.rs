//! One direction of the link: a tail-drop queue, a transmitter, random loss and a delay.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;

/// Where an IPv4 header names its payload's protocol, and the number of UDP.
const PROTOCOL_OFFSET: usize = 9;
const UDP: u8 = 17;

/// What each direction of a link does.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Bits per second, with the IP headers counted.
    pub rate: f64,
    /// The time from one end to the other.
    pub delay: Duration,
    /// How many bytes may wait for the transmitter.
    pub queue: f64,
    /// The share of packets that are lost at random, after using the transmitter.
    pub loss: f64,
}

/// What became of the packets in one direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Of the direction's thread, which includes what the kernel does with each packet delivered.
    pub processor_time: Duration,
    /// When the first packet entered.
    pub first_packet: Option<Instant>,
    /// All that entered.
    pub packets: u64,
    /// Dropped by the full queue.
    pub overflowed: u64,
    /// Lost at random.
    pub lost: u64,
    /// Handed to the other end.
    pub delivered: u64,
    /// The bytes of those that were UDP.
    pub udp_bytes: u64,
    queue_delay: Duration,
    lateness: Duration,
}

impl Counts {
    /// The mean wait for the transmitter.
    pub fn mean_queue_delay(&self) -> Duration {
        self.queue_delay.div_f64((self.packets - self.overflowed).max(1) as f64)
    }

    /// How long after their time packets were delivered on average. It grows when the link is short
    /// of processor time.
    pub fn mean_lateness(&self) -> Duration {
        self.lateness.div_f64(self.delivered.max(1) as f64)
    }
}

pub(crate) struct Direction {
    pub(crate) counts: Counts,
    shape: Shape,
    rng: Rng,
    busy_until: Instant,
    /// The packets in the queue and on the wire, with the times at which they arrive.
    under_way: VecDeque<(Instant, Box<[u8]>)>,
}

impl Direction {
    pub(crate) fn new(shape: Shape, rng: Rng) -> Self {
        let (counts, under_way) = Default::default();
        Self { counts, shape, rng, busy_until: Instant::now(), under_way }
    }

    pub(crate) fn push(&mut self, now: Instant, packet: &[u8]) {
        self.counts.first_packet.get_or_insert(now);
        self.counts.packets += 1;
        let (wait, size) = (self.busy_until.saturating_duration_since(now), packet.len() as f64);
        let bytes_per_second = self.shape.rate / 8.0;
        if !wait.is_zero() && wait.as_secs_f64() * bytes_per_second + size > self.shape.queue {
            self.counts.overflowed += 1;
            return;
        }
        self.counts.queue_delay += wait;
        self.busy_until = now + wait + Duration::from_secs_f64(size / bytes_per_second);
        if self.rng.f64() < self.shape.loss {
            self.counts.lost += 1;
        } else {
            self.under_way.push_back((self.busy_until + self.shape.delay, packet.into()));
        }
    }

    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.under_way.front().map(|&(due, _)| due)
    }

    /// The next packet that has arrived by `now`.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<Box<[u8]>> {
        self.counts.lateness += now.checked_duration_since(self.next_due()?)?;
        let (_, packet) = self.under_way.pop_front()?;
        self.counts.delivered += 1;
        if packet.get(PROTOCOL_OFFSET) == Some(&UDP) {
            self.counts.udp_bytes += packet.len() as u64;
        }
        Some(packet)
    }
}
