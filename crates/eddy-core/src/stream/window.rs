//! Flow control, for a stream or a connection (RFC 9000 §4).

use std::time::{Duration, Instant};

use super::tuning::{Progress, Tuner};
use crate::config::Window;
use crate::types::VarInt;

/// A window is first tuned when this fraction of it has arrived, so small messages never are.
const FIRST_TUNING: u64 = 8;
/// From then on it is tuned whenever this fraction has arrived.
const TUNINGS: u64 = 32;
/// A grown window is announced in so many steps, so that the next update makes up for a lost one.
const UPDATES: u64 = 16;

/// The credit that we give.
#[derive(Debug)]
pub(super) struct RecvWindow {
    size: u64,
    initial: u64,
    /// The last limit announced.
    limit: u64,
    /// How much of the limit the peer has used.
    pub(super) used: u64,
    /// How much of that lies before the first gap.
    pub(super) in_order: u64,
    /// How much no longer takes up room in the window.
    pub(super) released: u64,
    /// The bytes of all frames, duplicates included.
    pub(super) arrived: u64,
    /// The value of `arrived` at which to tune. `u64::MAX` if that is queued, or the size fixed.
    tune_at: u64,
    tuner: Option<Box<Tuner>>,
    update_queued: bool,
}

impl RecvWindow {
    pub(super) fn new(window: Window) -> Self {
        let Window { initial, max } = window.clamped();
        Self {
            size: initial,
            initial,
            limit: initial,
            used: 0,
            in_order: 0,
            released: 0,
            arrived: 0,
            tune_at: if initial < max { initial / FIRST_TUNING } else { u64::MAX },
            tuner: None,
            update_queued: false,
        }
    }

    /// Changes the range of sizes. Credit that has been given stays.
    pub(super) fn set_range(&mut self, Window { initial, max }: Window) {
        (self.initial, self.size) = (initial, self.size.clamp(initial, max));
        self.tune_at = if initial < max { self.arrived + initial / FIRST_TUNING } else { u64::MAX };
    }

    #[inline]
    pub(super) fn remaining(&self) -> u64 {
        self.limit - self.used
    }

    /// How much the peer can make us hold under the limit that it knows.
    #[inline]
    pub(super) fn outstanding(&self) -> u64 {
        self.limit.saturating_sub(self.released)
    }

    /// The same once the next limit is announced. It exceeds the size while the window shrinks.
    pub(super) fn commitment(&self) -> u64 {
        self.size.max(self.outstanding())
    }

    /// Whether to [`measure`](Self::measure) soon: enough has arrived, or a size that may be stale
    /// is about to be announced. It is true once until the next [`resize`](Self::resize).
    #[inline]
    pub(super) fn take_tuning(&mut self) -> bool {
        let may_be_stale = self.update_queued && self.size > self.initial;
        let is_due = self.arrived >= self.tune_at || (may_be_stale && self.tune_at != u64::MAX);
        if is_due {
            self.tune_at = u64::MAX;
        }
        is_due
    }

    /// The size that the traffic has earned, on a path whose round trip takes `round`.
    pub(super) fn measure(&mut self, round: Duration, now: Instant) -> u64 {
        let progress = Progress {
            arrived: self.arrived,
            read: self.released,
            readable: self.in_order.saturating_sub(self.released),
            beyond_gap: self.used.saturating_sub(self.in_order.max(self.released)),
        };
        self.tuner.get_or_insert_with(|| Box::new(Tuner::new(now))).update(progress, round, now)
    }

    /// Sets the size, but not below the initial one. Credit that has been given stays.
    pub(super) fn resize(&mut self, size: u64) {
        self.size = size.max(self.initial);
        self.tune_at = self.arrived + self.size.div_ceil(TUNINGS);
    }

    /// Whether to queue an update now. That takes a quarter of the initial window, unless the
    /// reader is `starving` and the peer is running out: unread streams may hold all the rest.
    #[inline]
    pub(super) fn take_update(&mut self, starving: bool) -> bool {
        let gain = (self.released + self.size).saturating_sub(self.limit);
        let step = (self.initial / 4).max(self.size / UPDATES);
        let worth_it = gain > step || (starving && gain > self.remaining());
        worth_it && !std::mem::replace(&mut self.update_queued, true)
    }

    /// The limit to announce now.
    pub(super) fn announce(&mut self) -> u64 {
        self.update_queued = false;
        self.limit = self.limit.max(VarInt::MAX.0.min(self.released + self.size));
        self.limit
    }
}

/// The frame that tells the peer that we wait for credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BlockedSignal {
    Queued,
    Sent,
}

/// The credit that we have been given: for bytes, or for streams.
#[derive(Debug, Default)]
pub(crate) struct Credit {
    limit: u64,
    pub(super) used: u64,
    blocked_signal: Option<BlockedSignal>,
}

impl Credit {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit.max(self.used)
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    /// Returns whether this raised the limit.
    pub(super) fn raise(&mut self, limit: u64) -> bool {
        let raised = limit > self.limit;
        if raised {
            self.limit = limit;
            self.blocked_signal.take_if(|blocked_signal| *blocked_signal == BlockedSignal::Sent);
        }
        raised
    }

    /// Like [`raise`](Self::raise), but it may also lower the limit, as far as what is used.
    pub(crate) fn replace(&mut self, limit: u64) {
        let limit = limit.min(VarInt::MAX.0).max(self.used);
        self.raise(limit);
        self.limit = limit;
    }

    /// Whether to queue a frame that says we are blocked: one for each limit, and one at a time.
    pub(super) fn take_blocked_signal(&mut self) -> bool {
        let is_due = self.remaining() == 0 && self.blocked_signal.is_none();
        if is_due {
            self.blocked_signal = Some(BlockedSignal::Queued);
        }
        is_due
    }

    /// The limit for the queued frame, if we are still blocked.
    pub(super) fn blocked_limit(&mut self) -> Option<u64> {
        self.blocked_signal = (self.remaining() == 0).then_some(BlockedSignal::Sent);
        self.blocked_signal.map(|_| self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_shrinks_takes_no_credit_back() {
        let mut window = RecvWindow::new(Window::growing(1000, 8000));
        window.resize(8000);
        assert_eq!(window.announce(), 8000);
        window.resize(0);
        (window.used, window.released) = (5000, 5000);
        assert_eq!((window.announce(), window.commitment()), (8000, 3000));
        (window.used, window.released) = (8000, 8000);
        assert_eq!(window.announce(), 9000);
    }

    #[test]
    fn a_starving_reader_gets_even_a_small_update() {
        let mut window = RecvWindow::new(Window::fixed(1000));
        (window.used, window.released) = (1000, 10);
        assert!(!window.take_update(false));
        assert!(window.take_update(true));
        assert_eq!(window.announce(), 1010);
    }
}
