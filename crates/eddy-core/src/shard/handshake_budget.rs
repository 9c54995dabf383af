//! Leaves established connections half of a shard's time, if they have use for it.

use std::time::{Duration, Instant};

/// How long a shard works on new clients before it looks at its connections again.
const SLICE: Duration = Duration::from_micros(500);

#[derive(Debug, Default)]
pub(super) struct HandshakeBudget {
    slice_began: Option<Instant>,
    paused_until: Option<Instant>,
}

impl HandshakeBudget {
    /// Whether another new client may be served now.
    pub(super) fn allows(&mut self, now: Instant, is_busy: bool) -> bool {
        let is_paused = is_busy && self.paused_until.is_some_and(|until| now < until);
        if self.slice_began.is_none() && !is_paused {
            self.slice_began = Some(now);
        }
        self.slice_began.is_some_and(|began| now < began + SLICE)
    }

    /// New clients then wait for as long as the slice has taken.
    pub(super) fn end_slice(&mut self, now: Instant) {
        if let Some(began) = self.slice_began.take() {
            self.paused_until = Some(now + now.saturating_duration_since(began));
        }
    }
}
