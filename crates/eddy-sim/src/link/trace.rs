//! A recorded link, as the Mahimahi emulator replays it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The bytes that one delivery opportunity carries.
const OPPORTUNITY: u64 = 1500;

/// The times at which a link can send 1500 bytes, repeated after the last of them.
///
/// As in Mahimahi, small packets share such an opportunity, a packet may span several, and one that
/// finds the queue empty is wasted. [`Trace::from_mahimahi`] reads a file.
#[derive(Clone, PartialEq, Eq)]
pub struct Trace {
    /// In nanoseconds and in order. The last is the period, and is not zero.
    times: Arc<[u64]>,
}

impl Trace {
    /// A trace of these times, in any order. `None` unless one is after zero.
    pub fn new(times: impl IntoIterator<Item = Duration>) -> Option<Self> {
        let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let mut times: Vec<_> = times.into_iter().map(nanos).collect();
        times.sort_unstable();
        (*times.last()? > 0).then(|| Self { times: times.into() })
    }

    /// Bits per second over the whole trace.
    pub fn mean_rate(&self) -> u64 {
        (8e9 * (self.len() * OPPORTUNITY) as f64 / self.period() as f64).round() as u64
    }

    fn len(&self) -> u64 {
        self.times.len() as u64
    }

    fn period(&self) -> u64 {
        self.times[self.times.len() - 1]
    }

    /// The bytes of all opportunities earlier than `time`.
    pub(super) fn bytes_before(&self, time: Duration) -> u64 {
        let Some(latest) = (time.as_nanos() as u64).checked_sub(1) else { return 0 };
        let (rounds, rest) = (latest / self.period(), latest % self.period());
        let in_this_round = self.times.partition_point(|&at| at <= rest) as u64;
        let count = rounds.saturating_mul(self.len()).saturating_add(in_this_round);
        // Leaves room to add a queue's bytes.
        count.saturating_mul(OPPORTUNITY).min(u64::MAX / 2)
    }

    /// When the byte with this index among those of all opportunities can be sent.
    pub(super) fn time_of_byte(&self, index: u64) -> Duration {
        let opportunity = index / OPPORTUNITY;
        let round_start = (opportunity / self.len()).saturating_mul(self.period());
        let offset = self.times[(opportunity % self.len()) as usize];
        Duration::from_nanos(round_start.saturating_add(offset))
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Trace"))
            .field("period", &Duration::from_nanos(self.period()))
            .field("mean_rate", &self.mean_rate())
            .finish_non_exhaustive()
    }
}
