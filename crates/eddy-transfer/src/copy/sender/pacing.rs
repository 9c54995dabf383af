//! Keeps content to a rate.

use std::num::NonZeroU64;
use std::thread;
use std::time::{Duration, Instant};

use crate::copy::digest::BLOCK;

/// Content goes out in pieces of this much time, and a pause earns no more.
const STEP: Duration = Duration::from_millis(20);

pub(super) struct Pacer {
    /// Bytes a second.
    rate: f64,
    next: Instant,
}

impl Pacer {
    pub(super) fn new(rate: NonZeroU64) -> Self {
        Self { rate: rate.get() as f64, next: Instant::now() }
    }

    pub(super) fn piece_size(&self) -> usize {
        ((self.rate * STEP.as_secs_f64()) as usize).clamp(1, BLOCK)
    }

    /// Waits until a piece of so many `bytes` may go.
    pub(super) fn wait(&mut self, bytes: usize) {
        let now = Instant::now();
        self.next = self.next.max(now.checked_sub(STEP).unwrap_or(now));
        self.next += Duration::from_secs_f64(bytes as f64 / self.rate);
        thread::sleep(self.next.saturating_duration_since(now));
    }
}
