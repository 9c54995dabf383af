//! One direction of a link: a queue, a transmitter and a wire, and what they do to datagrams.

mod codel;
mod cross_traffic;
mod pipe;
mod policer;
#[cfg(test)]
mod tests;
mod trace;
mod transmitter;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub use codel::CoDel;
pub use cross_traffic::CrossTraffic;
pub(crate) use pipe::{Pipe, UdpPayload};
pub use policer::Policer;
pub use trace::Trace;

/// The default queue holds at least the first flight of a connection.
const MIN_DEFAULT_QUEUE: u64 = 16 * 1500;

/// The properties of one direction of a link.
///
/// Sizes and rates count the IP and UDP headers. Shares run from 0 to 1.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// Bits per second. `None` is unlimited, and so never queues.
    pub rate: Option<u64>,
    /// The rate from each of these virtual times on, also for the datagrams in the queue by then.
    pub rate_changes: BTreeMap<Duration, u64>,
    /// Recorded times at which the link can send, in place of `rate` and `rate_changes`.
    pub trace: Option<Trace>,
    /// The time from one end to the other.
    pub delay: Duration,
    /// Each datagram takes up to this much longer, at random, but overtakes no other.
    pub jitter: Duration,
    /// Datagrams arrive only at multiples of this time, and so in batches, as on Wi-Fi.
    pub aggregation: Duration,
    /// How many bytes may wait for the transmitter. What does not fit is dropped.
    pub queue: u64,
    /// Active management of that queue. Default: none.
    pub codel: Option<CoDel>,
    /// A token bucket in front of the queue. Default: none.
    pub policer: Option<Policer>,
    /// Other traffic that shares the queue and the transmitter. Default: none.
    pub cross_traffic: Vec<CrossTraffic>,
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
            rate_changes: BTreeMap::new(),
            trace: None,
            delay: Duration::ZERO,
            jitter: Duration::ZERO,
            aggregation: Duration::ZERO,
            queue: MIN_DEFAULT_QUEUE,
            codel: None,
            policer: None,
            cross_traffic: Vec::new(),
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
}

/// What became of the datagrams that entered a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkStats {
    /// All that entered.
    pub datagrams: u64,
    /// Dropped by a full queue.
    pub overflowed: u64,
    /// Dropped by the [`Policer`].
    pub policed: u64,
    /// Dropped by [`CoDel`].
    pub aqm_dropped: u64,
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
    /// Sent by the transmitter, whether or not they were lost afterwards.
    pub transmitted: u64,
    /// The sum of their waits in the queue.
    pub total_queue_delay: Duration,
    /// The packets of [`CrossTraffic`] up to the latest datagram. No other count includes them.
    pub cross_packets: u64,
    /// Those of them that a full queue or [`CoDel`] dropped.
    pub cross_dropped: u64,
}

impl LinkStats {
    /// The mean wait in the queue of the datagrams that were transmitted.
    pub fn mean_queue_delay(&self) -> Duration {
        self.total_queue_delay.div_f64(self.transmitted.max(1) as f64)
    }

    /// The datagrams dropped because too many came: by a full queue, the policer or CoDel.
    pub fn congestion_drops(&self) -> u64 {
        self.overflowed + self.policed + self.aqm_dropped
    }
}
