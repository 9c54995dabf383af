//! The settings for acknowledgements. They matter most where paths share one number space.

use std::time::Duration;

/// What a receiver remembers of the packets that have arrived, and how it reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AckPolicy {
    /// The most ranges in one ACK frame, from 1 to 256. More than 64 are sent only while those
    /// would leave out packets that have just arrived. Default: 256.
    pub max_ranges: u16,
    /// Which ranges are reported when there are more. Default: the newest.
    pub order: RangeOrder,
    /// When a packet is too late, and is dropped as a duplicate. Default: after one second.
    pub horizon: Horizon,
    /// Whether each acknowledgement is repeated on every other open path. Default: false.
    pub duplicate: bool,
    /// How long a lone packet waits for its acknowledgement, from 1 to 25 ms, unless the peer asks
    /// for something else. Default: 25 ms.
    pub max_delay: Duration,
}

impl Default for AckPolicy {
    fn default() -> Self {
        Self {
            max_ranges: 256,
            order: RangeOrder::Newest,
            horizon: Horizon::Time(Duration::from_secs(1)),
            duplicate: false,
            max_delay: Duration::from_millis(25),
        }
    }
}

/// Which ranges an ACK frame reports. The highest is always among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RangeOrder {
    /// The highest ones.
    Newest,
    /// Those reported least often, and among them the oldest. Each is reported four times.
    Oldest,
}

/// How far back a receiver remembers packet numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Horizon {
    /// So many numbers below the largest.
    Packets(u64),
    /// Down to the largest number that was acknowledged this long ago.
    Time(Duration),
}
