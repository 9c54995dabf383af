//! The time that connections are given.

/// tokio's clock, so that `tokio::time::pause` holds for QUIC's timers too.
#[inline]
pub(crate) fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}
