//! The probe timeout (RFC 9002 §6.2).

use std::time::{Duration, Instant};

use super::logs::Logs;
use crate::rtt::Rtt;
use crate::types::{Epoch, PerEpoch};

/// RFC 9002 §6.2.4.
const PROBES: u8 = 2;

/// Backoff stops here, unless the first timeout is longer. RFC 9002 §6.2.1 doubles without a limit,
/// which lets the idle timeout strike between two probes when the path has long been back.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1);
/// After so many timeouts in a row that limit doubles too, since every probe stays in the log.
const LIMITED_TIMEOUTS: u32 = 1024;
const MAX_DOUBLINGS: u32 = 16;

/// How the state of the connection bears on the probe timeout (RFC 9002 §6.2.1, §6.2.2.1).
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbeRules {
    pub(crate) confirmed: bool,
    /// A client has 1-RTT keys, and waits for HANDSHAKE_DONE.
    pub(crate) awaits_confirmation: bool,
    /// A client that the server may be waiting for probes here even with nothing in flight.
    pub(crate) unblock_server: Option<Epoch>,
    pub(crate) can_send: bool,
    /// When the connection ends if nothing is heard. It matters only after a first timeout.
    pub(crate) idle_deadline: Option<Instant>,
}

pub(super) struct ProbeTimer {
    /// How many probes are to be sent in each epoch.
    due: PerEpoch<u8>,
    /// How often it has expired since the last acknowledgement.
    pub(super) backoff: u32,
    /// When a packet was last sent or acknowledged.
    pub(super) last_activity: Instant,
}

impl ProbeTimer {
    pub(super) fn new(now: Instant) -> Self {
        Self { due: PerEpoch::default(), backoff: 0, last_activity: now }
    }

    #[inline]
    pub(super) fn due(&self, epoch: Epoch) -> u8 {
        self.due[epoch]
    }

    /// Any ack-eliciting packet counts as a probe.
    #[inline]
    pub(super) fn on_eliciting_sent(&mut self, epoch: Epoch, now: Instant) {
        (self.due[epoch], self.last_activity) = (self.due[epoch].saturating_sub(1), now);
    }

    pub(super) fn abandon(&mut self, epoch: Epoch) {
        (self.due[epoch], self.backoff) = (0, 0);
    }

    /// When it expires, and for which epoch (RFC 9002 A.8).
    #[inline]
    pub(super) fn expiry(
        &self,
        logs: &Logs,
        rtt: &Rtt,
        max_ack_delay: Duration,
        rules: ProbeRules,
    ) -> Option<(Instant, Epoch)> {
        if !rules.can_send {
            return None;
        }
        let after = |sent: Instant, epoch| {
            let delay = if epoch == Epoch::Data { max_ack_delay } else { Duration::ZERO };
            let first = rtt.probe_timeout() + delay;
            (sent + self.timeout(first, sent, rules.idle_deadline), epoch)
        };
        let armed =
            |&epoch: &Epoch| logs[epoch].awaits_ack() && (epoch != Epoch::Data || rules.confirmed);
        let expiry = |epoch| Some(after(logs[epoch].last_eliciting?, epoch));
        let in_flight = Epoch::ALL.into_iter().filter(armed).filter_map(expiry).min();
        in_flight.or_else(|| rules.unblock_server.map(|epoch| after(self.last_activity, epoch)))
    }

    /// The `first` timeout with its backoff, for a packet `sent` then. Probes come closer together
    /// towards the idle deadline, so that an outage that ends just before it is survived.
    #[inline]
    fn timeout(&self, first: Duration, sent: Instant, idle_deadline: Option<Instant>) -> Duration {
        if self.backoff == 0 {
            return first;
        }
        let doubled = |time: Duration, count: u32| time * (1 << count.min(MAX_DOUBLINGS));
        let longest = doubled(LONGEST_TIMEOUT, self.backoff.saturating_sub(LIMITED_TIMEOUTS));
        let left = idle_deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(sent));
        doubled(first, self.backoff).min(longest).min(left / 4).max(first)
    }

    /// RFC 9002 A.9.
    pub(super) fn on_expired(&mut self, epoch: Epoch, logs: &Logs, rules: ProbeRules) {
        self.backoff = self.backoff.saturating_add(1);
        self.due[epoch] = if logs[epoch].awaits_ack() { PROBES } else { 1 };
        // The peer may have the keys of only one of the two.
        if epoch == Epoch::Initial && logs[Epoch::Handshake].awaits_ack() {
            self.due[Epoch::Handshake] = PROBES;
        }
        // RFC 9002 §6.2.4. The server may have dropped its Handshake keys, and only a packet that
        // it can open tells it that a NAT has moved us.
        if rules.awaits_confirmation {
            self.due[Epoch::Data] = self.due[epoch];
        }
    }
}
