//! Controlled Delay active queue management (RFC 8289).

use std::time::Duration;

use super::Link;
use super::transmitter::Backlog;

/// Drops or marks packets at the head of the queue, ever more often, while their wait stays above
/// a target (RFC 8289).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoDel {
    /// The standing queue that is tolerated. Default: 5 ms.
    pub target: Duration,
    /// How long the wait may stay above it. Default: 100 ms.
    pub interval: Duration,
    /// Whether ECN-capable packets are marked CE instead of dropped. Default: true.
    pub ecn: bool,
}

impl Default for CoDel {
    fn default() -> Self {
        Self { target: Duration::from_millis(5), interval: Duration::from_millis(100), ecn: true }
    }
}

impl CoDel {
    /// The default times, for a queue that never marks.
    pub fn dropping() -> Self {
        Self { ecn: false, ..Self::default() }
    }

    /// RFC 8289 §5.6.
    fn control_law(self, from: Duration, count: u64) -> Duration {
        let gap = self.interval.as_secs_f64() / (count as f64).sqrt();
        from.saturating_add(Duration::try_from_secs_f64(gap).unwrap_or(Duration::MAX))
    }
}

/// The variables of RFC 8289 §5.2.
#[derive(Debug, Default)]
pub(super) struct CoDelState {
    first_above_time: Option<Duration>,
    drop_next: Duration,
    count: u64,
    last_count: u64,
    dropping: bool,
}

impl CoDelState {
    /// Whether a packet that enters now is dropped or marked when it reaches the head of the queue
    /// (RFC 8289 §5.5).
    pub(super) fn signals(&mut self, link: &Link, now: Duration, backlog: Backlog) -> bool {
        let Some(codel) = link.codel else { return false };
        let dequeued = now + backlog.wait;
        // The RFC spares a packet with at most one MTU behind it. Those packets have yet to come,
        // so the bytes that it found ahead of it stand in for them.
        if backlog.wait < codel.target || backlog.bytes <= link.mtu.into() {
            (self.first_above_time, self.dropping) = (None, false);
            return false;
        }
        let due = *self.first_above_time.get_or_insert(dequeued.saturating_add(codel.interval));
        if dequeued < if self.dropping { self.drop_next } else { due } {
            return false;
        }
        if self.dropping {
            self.count += 1;
            self.drop_next = codel.control_law(self.drop_next, self.count);
        } else {
            self.start_dropping(codel, dequeued);
        }
        true
    }

    /// Starts at the rate that last controlled the queue, if that was recently.
    fn start_dropping(&mut self, codel: CoDel, now: Duration) {
        let is_recent = now.saturating_sub(self.drop_next) < codel.interval.saturating_mul(16);
        self.count = if is_recent { (self.count - self.last_count).max(1) } else { 1 };
        (self.last_count, self.dropping) = (self.count, true);
        self.drop_next = codel.control_law(now, self.count);
    }
}
