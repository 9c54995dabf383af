//! What a slow or greedy client may take.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use eddy_quic::ServerConfig;
use tokio::time::{Instant, Sleep, sleep};

/// How long the server waits for the client's part in ending a stream or a connection.
pub(super) const GRACE: Duration = Duration::from_secs(1);
/// As good as no time-out, but it can be added to an `Instant`.
pub(super) const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A server's time-outs and size limits. [`Duration::MAX`] turns a time-out off.
///
/// A service may take as long as it likes. To limit that, wrap it in a tower layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// How long the head of a request may take. On HTTP/1.1 that includes the time since the last
    /// response. On HTTP/2 an unfinished head counts as idleness. Default: 30 s.
    pub head_timeout: Duration,
    /// How long the service waits for the next piece of a request's body. Then the body fails,
    /// and the status is 408 unless the response has begun. Default: 60 s.
    pub body_timeout: Duration,
    /// How long a response waits while its connection delivers nothing. Default: 300 s.
    ///
    /// The server raises its QUIC idle time-out to this, but a client's lower one still applies.
    pub send_timeout: Duration,
    /// How long an HTTP/2 or HTTP/3 connection is kept without a request. Default: 120 s.
    pub idle_timeout: Duration,
    /// How long requests may go on after a shutdown has begun. Default: 30 s.
    pub drain_timeout: Duration,
    /// The most bytes in a request's body. Beyond them the body fails, and the status is 413
    /// unless the response has begun. Default: no limit, since the server holds no body.
    pub max_body_size: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            head_timeout: Duration::from_secs(30),
            body_timeout: Duration::from_secs(60),
            send_timeout: Duration::from_secs(300),
            idle_timeout: Duration::from_secs(120),
            drain_timeout: Duration::from_secs(30),
            max_body_size: None,
        }
    }
}

impl Limits {
    /// The same with time-outs that can be added to an `Instant`.
    pub(super) fn clamped(mut self) -> Self {
        let Self { head_timeout, body_timeout, send_timeout, idle_timeout, drain_timeout, .. } =
            &mut self;
        for timeout in [head_timeout, body_timeout, send_timeout, idle_timeout, drain_timeout] {
            *timeout = YEAR.min(*timeout);
        }
        self
    }

    /// `config` with an idle time-out that does not end a paused download before the send time-out.
    pub(super) fn fit(&self, mut config: ServerConfig) -> ServerConfig {
        let transport = Arc::make_mut(&mut config.transport);
        transport.idle_timeout = transport.idle_timeout.map(|idle| idle.max(self.send_timeout));
        config
    }

    /// Completes once `progress` has stood still for the send time-out, or up to an eighth longer.
    /// `None` means that nothing waits for the client.
    ///
    /// Progress is a whole connection's, because a response may rightly wait for more urgent ones.
    /// It is sampled, so that sending touches no timer.
    pub(super) async fn stalled(&self, progress: impl Fn() -> Option<u64>) {
        const SAMPLES: u32 = 8;
        let (mut last, mut unchanged) = (None, 0);
        while unchanged < SAMPLES {
            sleep(self.send_timeout / SAMPLES).await;
            let now = progress();
            unchanged = if now.is_some() && now == last { unchanged + 1 } else { 0 };
            last = now;
        }
    }
}

/// Limits how long one operation after another may be pending.
#[derive(Debug)]
pub(super) struct ProgressTimeout {
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

impl ProgressTimeout {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, timer: None, is_waiting: false }
    }

    /// Lets the wait begin anew at the next check.
    pub(super) fn renew(&mut self) {
        self.is_waiting = false;
    }

    /// Passes `polled` on, or gives `None` once it has been pending for too long.
    pub(super) fn check<T>(&mut self, polled: Poll<T>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let was_waiting = std::mem::replace(&mut self.is_waiting, polled.is_pending());
        if polled.is_ready() {
            return polled.map(Some);
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.limit)));
        if !was_waiting {
            timer.as_mut().reset(Instant::now() + self.limit);
        }
        timer.as_mut().poll(cx).map(|()| None)
    }
}
