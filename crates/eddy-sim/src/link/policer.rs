//! A token-bucket policer.

use std::time::Duration;

/// Drops the datagrams that exceed a rate, and delays none, so that no queue warns the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policer {
    /// The bits per second at which the bucket fills.
    pub rate: u64,
    /// The bytes that the bucket holds. It starts full. No larger packet ever passes.
    pub burst: u64,
}

impl Policer {
    /// Allows `rate` bits per second, and `burst` bytes at once.
    pub fn new(rate: u64, burst: u64) -> Self {
        Self { rate, burst }
    }
}

#[derive(Debug, Default)]
pub(super) struct TokenBucket {
    /// What the bucket lacked at `updated`, in billionths of a bit.
    deficit: u128,
    updated: Duration,
}

impl TokenBucket {
    /// Takes the tokens for `size` bytes, if there are enough.
    pub(super) fn take(&mut self, policer: Policer, now: Duration, size: u64) -> bool {
        let tokens = |bytes: u64| u128::from(bytes) * 8_000_000_000;
        let refill = (now - self.updated).as_nanos().saturating_mul(policer.rate.into());
        (self.deficit, self.updated) = (self.deficit.saturating_sub(refill), now);
        let conforms = self.deficit + tokens(size) <= tokens(policer.burst);
        if conforms {
            self.deficit += tokens(size);
        }
        conforms
    }
}
