//! When a transfer that has broken off is tried again.

use std::time::Duration;

use eddy_http::ClientError;
use http::StatusCode;
use tokio::time::{Instant, sleep};

/// How long a transfer may go without progress, unless the user says otherwise.
pub const DEFAULT_RETRY_TIME: Duration = Duration::from_secs(120);
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MIN_ATTEMPT: Duration = Duration::from_secs(5);
const MAX_DELAY: Duration = Duration::from_secs(2);

/// The pauses between attempts, and their limit.
#[derive(Debug)]
pub(crate) struct Backoff {
    limit: Duration,
    progress_at: Instant,
    delay: Duration,
}

impl Backoff {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, progress_at: Instant::now(), delay: FIRST_DELAY }
    }

    pub(crate) fn on_progress(&mut self) {
        *self = Self::new(self.limit);
    }

    /// Whether another attempt would begin within the limit.
    pub(crate) fn allows_more(&self) -> bool {
        self.progress_at.elapsed() + self.delay < self.limit
    }

    /// How long the next attempt may take.
    pub(crate) fn time_for_attempt(&self) -> Duration {
        self.limit.saturating_sub(self.progress_at.elapsed()).max(MIN_ATTEMPT)
    }

    /// Whether there has been no attempt since the last progress.
    pub(crate) fn is_fresh(&self) -> bool {
        self.delay == FIRST_DELAY
    }

    pub(crate) async fn wait(&mut self) {
        sleep(self.delay).await;
        self.delay = MAX_DELAY.min(2 * self.delay);
    }
}

pub(crate) fn is_transient(error: &ClientError) -> bool {
    match error {
        ClientError::Connect(_, cause) => cause.certificate_error().is_none(),
        ClientError::Http3(eddy_http::Error::Protocol(_)) => false,
        ClientError::Http3(_) | ClientError::Tcp(_) | ClientError::TimedOut => true,
        _ => false,
    }
}

pub(crate) fn is_transient_status(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 502..=504)
}
