//! The probe timeout (RFC 9002 §6.2).

use std::time::{Duration, Instant};

use super::logs::Logs;
use crate::rtt::Rtt;
use crate::types::{Epoch, PerEpoch};

/// RFC 9002 §6.2.4.
const PROBES: u8 = 2;

/// Backoff stops doubling here. The idle timeout usually strikes long before.
const MAX_BACKOFF: u32 = 16;

/// A path that is only watched is probed at least this often, unless its timeout is longer.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// How the state of the handshake bears on the probe timeout (RFC 9002 §6.2.1, §6.2.2.1).
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbeRules {
    pub(crate) confirmed: bool,
    /// A client has 1-RTT keys, and waits for HANDSHAKE_DONE.
    pub(crate) awaits_confirmation: bool,
    /// A client that the server may be waiting for probes here even with nothing in flight.
    pub(crate) unblock_server: Option<Epoch>,
    pub(crate) can_send: bool,
    /// Other paths carry the data, and this one is only watched for its return.
    pub(crate) is_watched: bool,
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
        let timeout = |epoch| {
            let delay = if epoch == Epoch::Data { max_ack_delay } else { Duration::ZERO };
            let first = rtt.probe_timeout() + delay;
            let longest = if rules.is_watched { first.max(WATCH_INTERVAL) } else { Duration::MAX };
            longest.min(first * (1 << self.backoff))
        };
        let armed =
            |&epoch: &Epoch| logs[epoch].awaits_ack() && (epoch != Epoch::Data || rules.confirmed);
        let expiry = |epoch| Some((logs[epoch].last_eliciting? + timeout(epoch), epoch));
        let in_flight = Epoch::ALL.into_iter().filter(armed).filter_map(expiry).min();
        in_flight.or_else(|| {
            rules.unblock_server.map(|epoch| (self.last_activity + timeout(epoch), epoch))
        })
    }

    /// RFC 9002 A.9.
    pub(super) fn on_expired(&mut self, epoch: Epoch, logs: &Logs, rules: ProbeRules) {
        self.backoff = (self.backoff + 1).min(MAX_BACKOFF);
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
