//! Measures a connection's round trip with PING frames, and sets its windows (RFC 9113 §6.9).

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use h2::{Ping, PingPong};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep};

use super::budget::WindowBudget;
use super::readers::Readers;
use super::sizes::{Bounds, Sizes};

/// The least time between PINGs, which go only while content is being read.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// As for QUIC, a peer that holds back its answers earns nothing beyond these: a round trip, and
/// the part of it that exceeds twice the lowest one.
const MAX_ROUND: Duration = Duration::from_millis(750);
const QUEUE_DELAY: Duration = Duration::from_millis(100);
const MIN_ROUND: Duration = Duration::from_millis(1);
/// Grown windows are looked at this often even if nothing is read: to shrink, or to make room
/// beside unread streams.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// The readers are sampled whenever this fraction of a stream's window has been read.
const SAMPLES_PER_WINDOW: u64 = 16;

/// Either end of an h2 connection.
pub(crate) trait Connection {
    /// Returns false if the peer has yet to acknowledge the last SETTINGS.
    fn set_stream_window(&mut self, size: u32) -> bool;
    fn set_connection_window(&mut self, size: u32);
}

macro_rules! impl_connection {
    ($end:ident) => {
        impl<T: AsyncRead + AsyncWrite + Unpin, B: Buf> Connection for h2::$end::Connection<T, B> {
            fn set_stream_window(&mut self, size: u32) -> bool {
                self.set_initial_window_size(size).is_ok()
            }

            fn set_connection_window(&mut self, size: u32) {
                self.set_target_window_size(size);
            }
        }
    };
}

impl_connection!(client);
impl_connection!(server);

/// The round-trip time, as far as it earns memory.
#[derive(Debug)]
struct RoundTrip {
    pings: Option<PingPong>,
    sent: Option<Instant>,
    is_waiting: bool,
    min: Duration,
    credible: Option<Duration>,
}

impl RoundTrip {
    fn ping_if_due(&mut self, now: Instant) {
        if !self.is_waiting
            && self.sent.is_none_or(|sent| now - sent >= PING_INTERVAL)
            && self.pings.as_mut().is_some_and(|pings| pings.send_ping(Ping::opaque()).is_ok())
        {
            (self.sent, self.is_waiting) = (Some(now), true);
        }
    }

    /// Returns whether there is a new measurement.
    fn poll_answer(&mut self, cx: &mut Context<'_>) -> bool {
        let (Some(pings), Some(sent), true) = (&mut self.pings, self.sent, self.is_waiting) else {
            return false;
        };
        let Poll::Ready(Ok(_)) = pings.poll_pong(cx) else { return false };
        let latest = sent.elapsed();
        (self.min, self.is_waiting) = (self.min.min(latest), false);
        self.credible = Some(latest.min(2 * self.min + QUEUE_DELAY).clamp(MIN_ROUND, MAX_ROUND));
        true
    }
}

/// Polled by the task that drives the connection.
#[derive(Debug)]
pub(crate) struct WindowTuner {
    pub(crate) readers: Arc<Readers>,
    round_trip: RoundTrip,
    sizes: Sizes,
    /// The streams' window in the latest SETTINGS.
    announced: u64,
    review: Option<Pin<Box<Sleep>>>,
}

impl WindowTuner {
    pub(crate) fn new(bounds: Bounds, budget: &WindowBudget, pings: Option<PingPong>) -> Self {
        let Bounds { stream, connection } = bounds;
        let pings =
            pings.filter(|_| stream.initial < stream.max || connection.initial < connection.max);
        Self {
            readers: Arc::default(),
            round_trip: RoundTrip {
                pings,
                sent: None,
                is_waiting: false,
                min: MAX_ROUND,
                credible: None,
            },
            sizes: Sizes::new(bounds, budget.share(), Instant::now()),
            announced: stream.initial,
            review: None,
        }
    }

    /// Call it before polling the connection, which then sends what this has queued.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, connection: &mut impl Connection) {
        let has_read = self.readers.poll_due(cx).is_ready();
        if has_read {
            self.round_trip.ping_if_due(Instant::now());
        }
        let is_measured = self.round_trip.poll_answer(cx);
        let is_review = self.review.take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_some();
        if has_read || is_measured || is_review {
            self.resize(connection);
        }
        let is_pending = self.announce_stream_window(connection);
        if self.review.is_none() && (is_pending || self.sizes.has_grown()) {
            _ = self.review.insert(Box::pin(sleep(REVIEW_INTERVAL))).as_mut().poll(cx);
        }
    }

    fn resize(&mut self, connection: &mut impl Connection) {
        let (now, round) = (Instant::now(), self.round_trip.credible);
        let ends_round = round.is_some_and(|round| self.sizes.is_round_over(round, now));
        let sample = self.readers.sample(self.sizes.stream / SAMPLES_PER_WINDOW, ends_round);
        if let Some(round) = round {
            self.sizes.update(sample, round, now);
            connection.set_connection_window(self.sizes.connection as u32);
        }
    }

    /// Only one SETTINGS frame can be under way, so small changes are not worth one. Returns
    /// whether a change has to wait.
    fn announce_stream_window(&mut self, connection: &mut impl Connection) -> bool {
        let wanted = self.sizes.stream;
        let is_worth_it = wanted.abs_diff(self.announced) > self.announced / 4
            || (wanted < self.announced && !self.sizes.has_grown());
        if is_worth_it && connection.set_stream_window(wanted as u32) {
            self.announced = wanted;
        }
        is_worth_it && self.announced != wanted
    }
}
