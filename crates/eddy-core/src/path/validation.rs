//! Proving that a peer is at an address (RFC 9000 §8).

use std::time::{Duration, Instant};

/// Until an address is validated, it gets at most three times what came from it (RFC 9000 §8.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AmplificationLimit {
    Unlimited,
    Bytes(usize),
}

impl AmplificationLimit {
    pub(crate) fn earned_by(received: usize) -> Self {
        Self::Bytes(3 * received)
    }

    pub(crate) fn available(self) -> usize {
        match self {
            Self::Unlimited => usize::MAX,
            Self::Bytes(bytes) => bytes,
        }
    }

    pub(super) fn on_received(&mut self, received: usize) {
        if let Self::Bytes(bytes) = self {
            *bytes = bytes.saturating_add(3 * received);
        }
    }

    pub(super) fn on_sent(&mut self, sent: usize) {
        if let Self::Bytes(bytes) = self {
            *bytes = bytes.saturating_sub(sent);
        }
    }
}

/// A persistent challenge is repeated at least this often.
const MAX_PERSISTENT_INTERVAL: Duration = Duration::from_secs(1);

/// A PATH_CHALLENGE that is repeated until it is answered or time is up (RFC 9000 §8.2).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Challenge {
    pub(super) data: [u8; 8],
    /// `None` while it is due.
    resend_at: Option<Instant>,
    interval: Duration,
    give_up_at: Instant,
    is_persistent: bool,
    first_sent: Option<Instant>,
    /// Whether a copy went in a datagram too small to show that the path carries QUIC.
    pub(super) sent_small: bool,
}

impl Challenge {
    /// `pto` is the path's, and `initial_pto` that of an unknown one (RFC 9000 §8.2.4).
    pub(crate) fn new(data: [u8; 8], pto: Duration, initial_pto: Duration, now: Instant) -> Self {
        let give_up_at = now + 3 * pto.max(initial_pto);
        Self {
            data,
            resend_at: None,
            interval: pto,
            give_up_at,
            is_persistent: false,
            first_sent: None,
            sent_small: false,
        }
    }

    /// Has it repeated until it is answered, however long that takes.
    pub(super) fn persist(&mut self) {
        self.is_persistent = true;
    }

    pub(super) fn is_due(&self) -> bool {
        self.resend_at.is_none()
    }

    pub(super) fn on_sent(&mut self, small: bool, now: Instant) {
        if self.is_persistent {
            self.interval = self.interval.min(MAX_PERSISTENT_INTERVAL);
        }
        self.resend_at = Some(now + self.interval);
        self.interval += self.interval / 2;
        self.sent_small |= small;
        self.first_sent.get_or_insert(now);
    }

    /// The round trip is no longer than this, if the answer comes `now`.
    pub(super) fn round_trip(&self, now: Instant) -> Option<Duration> {
        let elapsed = now.saturating_duration_since(self.first_sent?);
        // A longer time is more likely that of an outage.
        (!self.is_persistent || elapsed <= MAX_PERSISTENT_INTERVAL).then_some(elapsed)
    }

    pub(super) fn deadline(&self) -> Instant {
        self.resend_at.map_or(self.give_up_at, |resend| resend.min(self.give_up_at))
    }

    /// Returns whether validation has failed.
    pub(super) fn on_timeout(&mut self, now: Instant) -> bool {
        self.resend_at = self.resend_at.filter(|&resend| resend > now);
        if self.is_persistent {
            self.give_up_at = self.give_up_at.max(now + 2 * MAX_PERSISTENT_INTERVAL);
        }
        self.give_up_at <= now
    }
}
