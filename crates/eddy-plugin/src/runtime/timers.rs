//! One plugin's timers.

use crate::abi::Timestamp;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timer {
    pub(super) at: Timestamp,
    pub(super) slot: u64,
    pub(super) callback: u64,
}

/// The latest comes first.
#[derive(Debug, Default)]
pub(super) struct Timers(Vec<Timer>);

impl Timers {
    /// Replaces what was in the timer's slot. Fails if there would be more than `limit`.
    pub(super) fn set(&mut self, timer: Timer, limit: usize) -> Option<()> {
        self.cancel(timer.slot);
        let place = self.0.partition_point(|other| other.at > timer.at);
        (self.0.len() < limit).then(|| self.0.insert(place, timer))
    }

    pub(super) fn cancel(&mut self, slot: u64) -> Option<Timer> {
        let place = self.0.iter().position(|timer| timer.slot == slot)?;
        Some(self.0.remove(place))
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.0.last().map(|timer| timer.at)
    }

    /// Disarms the earliest timer if it has expired, and returns its callback.
    pub(super) fn pop_expired(&mut self, now: Timestamp) -> Option<u64> {
        self.0.pop_if(|timer| timer.at <= now).map(|timer| timer.callback)
    }
}
