//! The time-out of a request and of its response's body.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::error::ClientError;
use crate::sync::lock;

#[derive(Clone, Debug, Default)]
pub(super) struct UploadClock(Arc<Mutex<UploadState>>);

#[derive(Debug, Default)]
struct UploadState {
    /// When the request last moved: it got its stream, or a part of its body was taken.
    moved: Option<Instant>,
    /// Whether the body was asked for more, and has not given it yet.
    awaits_body: bool,
}

impl UploadClock {
    pub(super) fn tick(&self) {
        lock(&self.0).moved = Some(Instant::now());
    }

    pub(super) fn on_body_polled(&self, is_ready: bool) {
        lock(&self.0).awaits_body = !is_ready;
        if is_ready {
            self.tick();
        }
    }

    /// The error for a time-out, which names the side that was waited for.
    pub(super) fn timeout_error(&self) -> ClientError {
        if lock(&self.0).awaits_body { ClientError::BodyStalled } else { ClientError::TimedOut }
    }
}

/// Runs out when a reader has waited for `limit` while the upload has not moved either.
#[derive(Debug)]
pub(super) struct ResponseTimeout {
    limit: Option<Duration>,
    pub(super) upload: UploadClock,
    waiting_since: Option<Instant>,
    /// It is left to fire early, so that progress costs no change of a timer.
    timer: Option<Pin<Box<Sleep>>>,
}

impl ResponseTimeout {
    pub(super) fn new(limit: Option<Duration>) -> Self {
        Self { limit, upload: UploadClock::default(), waiting_since: None, timer: None }
    }

    pub(super) fn renew(&mut self) {
        self.waiting_since = None;
    }

    /// Runs out, but starts anew if the request is in a queue that has moved meanwhile. `queue`
    /// gives a measure of that, or `None` once the request has left it.
    pub(super) async fn exhausted(&mut self, queue: impl Fn() -> Option<u64>) {
        loop {
            let before = queue();
            poll_fn(|cx| self.poll_exhausted(cx)).await;
            if queue().is_none_or(|now| Some(now) == before) {
                return;
            }
            self.renew();
        }
    }

    pub(super) fn poll_exhausted(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(limit) = self.limit else { return Poll::Pending };
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let Some(earliest) = since.checked_add(limit) else { return Poll::Pending };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(earliest)));
        loop {
            ready!(timer.as_mut().poll(cx));
            let deadline =
                lock(&self.upload.0).moved.map_or(since, |moved| moved.max(since)) + limit;
            if deadline <= timer.deadline() {
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline);
        }
    }
}
