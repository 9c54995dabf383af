//! Plugins tell time from the Unix epoch, and a connection by a monotonic clock.

use std::time::Instant;

use eddy_plugin::abi::Timestamp;

/// One moment in both forms. The system's clock may be set later without effect.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub(crate) instant: Instant,
    pub(crate) timestamp: Timestamp,
}

impl Clock {
    pub(crate) fn timestamp(self, at: Instant) -> Timestamp {
        Timestamp(self.timestamp.0.saturating_add(at.saturating_duration_since(self.instant)))
    }

    /// A time more than a year ahead is as good as never, and could overflow a driver's sums.
    pub(crate) fn instant(self, at: Timestamp) -> Option<Instant> {
        let later = at.0.saturating_sub(self.timestamp.0);
        self.instant.checked_add(later).filter(|_| later.as_secs() < 366 * 24 * 3600)
    }
}
