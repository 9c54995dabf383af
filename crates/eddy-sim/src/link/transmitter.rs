//! When a link sends each packet.
//!
//! The queue is first in, first out, and the link's rates are known in advance. So a packet's times
//! are worked out as it enters, and the queue itself is never stored.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use super::Link;

/// What a packet finds as it enters the queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backlog {
    /// The bytes ahead of it.
    pub(super) bytes: u64,
    /// The time until its turn.
    pub(super) wait: Duration,
    is_empty: bool,
}

impl Backlog {
    /// An idle link takes a packet however small its queue is.
    pub(super) fn has_room(self, link: &Link, size: u64) -> bool {
        self.is_empty || self.bytes.saturating_add(size) <= link.queue
    }
}

#[derive(Debug, Default)]
pub(super) struct Transmitter {
    busy_until: Duration,
    /// How many of the bytes that the link's trace offers are used or have gone by.
    trace_position: u64,
}

impl Transmitter {
    /// When the latest packet has been sent.
    pub(super) fn busy_until(&self) -> Duration {
        self.busy_until
    }

    pub(super) fn backlog(&self, link: &Link, now: Duration) -> Backlog {
        let Some(trace) = &link.trace else {
            let wait = self.busy_until.saturating_sub(now);
            let bytes = bytes_between(link, now, self.busy_until);
            return Backlog { bytes, wait, is_empty: wait.is_zero() };
        };
        let gone_by = trace.bytes_before(now);
        let bytes = self.trace_position.saturating_sub(gone_by);
        let wait = trace.time_of_byte(gone_by + bytes).saturating_sub(now);
        Backlog { bytes, wait, is_empty: bytes == 0 }
    }

    /// Queues a packet of `size` bytes.
    pub(super) fn send(&mut self, link: &Link, now: Duration, size: u64) {
        self.busy_until = match &link.trace {
            Some(trace) => {
                self.trace_position = self.trace_position.max(trace.bytes_before(now)) + size;
                trace.time_of_byte(self.trace_position - 1).max(now)
            }
            None => end_of_sending(link, self.busy_until.max(now), size),
        };
    }
}

/// The link's rate at `time`, and when it next changes.
fn rate_at(link: &Link, time: Duration) -> (Option<u64>, Duration) {
    let rate = link.rate_changes.range(..=time).next_back().map(|(_, &rate)| rate).or(link.rate);
    let next = link.rate_changes.range((Excluded(time), Unbounded)).next();
    (rate, next.map_or(Duration::MAX, |(&at, _)| at))
}

fn bytes_between(link: &Link, mut from: Duration, to: Duration) -> u64 {
    let mut bytes = 0.0;
    while from < to {
        let (rate, until) = rate_at(link, from);
        bytes += rate.unwrap_or(0) as f64 / 8.0 * (until.min(to) - from).as_secs_f64();
        from = until;
    }
    bytes as u64
}

fn end_of_sending(link: &Link, mut from: Duration, size: u64) -> Duration {
    // In billionths of a bit, of which a link sends its rate in each nanosecond.
    let mut left = size.saturating_mul(8_000_000_000);
    loop {
        let (Some(rate), until) = rate_at(link, from) else { return from };
        let end = from.saturating_add(Duration::from_nanos(left / rate.max(1)));
        if end <= until {
            return end;
        }
        left -= (until - from).as_nanos() as u64 * rate;
        from = until;
    }
}
