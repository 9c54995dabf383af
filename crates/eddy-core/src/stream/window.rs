//! Flow control, for a stream or a connection (RFC 9000 §4).

use std::time::{Duration, Instant};

use crate::config::Window;
use crate::types::VarInt;

/// The credit that we give.
#[derive(Debug)]
pub(super) struct RecvWindow {
    size: u64,
    max_size: u64,
    /// The last limit announced.
    limit: u64,
    /// How much of the limit the peer has used.
    pub(super) used: u64,
    /// How much no longer takes up room in the window.
    pub(super) released: u64,
    update_queued: bool,
    /// The time and `released` at the start of the present measurement.
    sample: Option<(Instant, u64)>,
}

impl RecvWindow {
    pub(super) fn new(window: Window) -> Self {
        let Window { initial, max } = window.clamped();
        Self {
            size: initial,
            max_size: max,
            limit: initial,
            used: 0,
            released: 0,
            update_queued: false,
            sample: None,
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    #[inline]
    pub(super) fn remaining(&self) -> u64 {
        self.limit - self.used
    }

    pub(super) fn grow_to(&mut self, size: u64) {
        self.size = self.size.max(size.min(self.max_size));
    }

    /// Whether to queue an update now. That takes a quarter of the window, unless the reader is
    /// `starving` and the peer is running out: unread streams may hold all the rest.
    #[inline]
    pub(super) fn take_update(&mut self, starving: bool) -> bool {
        let gain = (self.released + self.size).saturating_sub(self.limit);
        let worth_it = gain > self.size / 4 || (starving && gain > self.remaining());
        worth_it && !std::mem::replace(&mut self.update_queued, true)
    }

    /// The limit to announce now.
    pub(super) fn announce(&mut self, rtt: Duration, now: Instant) -> u64 {
        let (since, released_then) = *self.sample.get_or_insert((now, self.released));
        let read = self.released - released_then;
        if read >= self.size / 2 {
            // A reader that gets through a window in under three round trips is near its limit.
            let window_time = (now - since).as_secs_f64() * self.size as f64 / read.max(1) as f64;
            if window_time < 3.0 * rtt.as_secs_f64() {
                self.grow_to(2 * self.size);
            }
            self.sample = Some((now, self.released));
        }
        self.update_queued = false;
        self.limit = self.limit.max(self.released + self.size);
        self.limit
    }
}

/// The frame that tells the peer that we wait for credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Complaint {
    Queued,
    Sent,
}

/// The credit that we have been given: for bytes, or for streams.
#[derive(Debug, Default)]
pub(crate) struct Credit {
    limit: u64,
    pub(super) used: u64,
    complaint: Option<Complaint>,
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
            self.complaint.take_if(|complaint| *complaint == Complaint::Sent);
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
    pub(super) fn take_complaint(&mut self) -> bool {
        let is_due = self.remaining() == 0 && self.complaint.is_none();
        if is_due {
            self.complaint = Some(Complaint::Queued);
        }
        is_due
    }

    /// The limit for the queued frame, if we are still blocked.
    pub(super) fn complain(&mut self) -> Option<u64> {
        self.complaint = (self.remaining() == 0).then_some(Complaint::Sent);
        self.complaint.map(|_| self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window after a reader has taken 250 bytes every `pace` for a while, at an RTT of 40 ms.
    fn size_after_reading(pace: Duration) -> u64 {
        let (mut window, mut now) =
            (RecvWindow::new(Window { initial: 1000, max: 8000 }), Instant::now());
        for _ in 0..200 {
            now += pace;
            (window.used, window.released) = (window.used + 250, window.released + 250);
            if window.take_update(false) {
                window.announce(Duration::from_millis(40), now);
            }
        }
        window.size()
    }

    #[test]
    fn the_window_grows_to_suit_the_reader() {
        let sizes = [100, 10, 1].map(|ms| size_after_reading(Duration::from_millis(ms)));
        assert_eq!(sizes, [1000, 4000, 8000]);
    }

    #[test]
    fn a_starving_reader_gets_even_a_small_update() {
        let mut window = RecvWindow::new(Window::fixed(1000));
        (window.used, window.released) = (1000, 10);
        assert!(!window.take_update(false));
        assert!(window.take_update(true));
        assert_eq!(window.announce(Duration::ZERO, Instant::now()), 1010);
    }
}
