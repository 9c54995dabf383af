//! The distributions that the sweep draws from.

use std::time::Duration;

pub(super) struct Dice(pub(super) fastrand::Rng);

impl Dice {
    pub(super) fn fork(&mut self) -> Self {
        Self(self.0.fork())
    }

    pub(super) fn one_in(&mut self, n: u32) -> bool {
        self.0.u32(..n) == 0
    }

    pub(super) fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.0.usize(..items.len())]
    }

    /// From `low` to `high`, with every order of magnitude as likely as another.
    pub(super) fn scale(&mut self, low: u64, high: u64) -> u64 {
        let (from, to) = ((low + 1) as f64, (high + 2) as f64);
        ((from * (to / from).powf(self.0.f64())) as u64 - 1).clamp(low, high)
    }

    /// Up to so many milliseconds.
    pub(super) fn time(&mut self, millis: u64) -> Duration {
        Duration::from_micros(self.scale(50, millis * 1000))
    }

    /// Mostly zero, and otherwise up to `high`.
    pub(super) fn share(&mut self, high: f64) -> f64 {
        if self.one_in(3) { high * self.0.f64() } else { 0.0 }
    }
}
