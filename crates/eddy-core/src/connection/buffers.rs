//! Fits a connection's windows and send buffers to its paths and to the endpoint's memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::State;
use crate::error::ErrorCode;
use crate::load::Buffers;
use crate::path::Path;
use crate::rtt::{GRANULARITY, Rtt};
use crate::stream::BufferLimits;

/// A peer can make the round trip as long as it likes by holding back its acknowledgements. So no
/// more than this earns memory, which covers a geostationary satellite.
const MAX_ROUND: Duration = Duration::from_millis(750);
/// Nor does more than twice the lowest round trip and this.
const QUEUE_DELAY: Duration = Duration::from_millis(100);

/// A peer decides how many streams are open, and how many sent packets stay unacknowledged. Beyond
/// a few, the halves of streams and the records in the logs count as buffers of about these sizes.
const FEW_HALVES: usize = 32;
const HALF_SIZE: usize = 384;
const FEW_RECORDS: usize = 512;
const RECORD_SIZE: usize = 48;

/// The round-trip time as far as it earns memory.
fn credible_round(rtt: &Rtt) -> Duration {
    rtt.smoothed().min(2 * rtt.min() + QUEUE_DELAY).clamp(GRANULARITY, MAX_ROUND)
}

/// The part of a path's congestion window that is sent in a [`credible_round`].
fn credible_window(path: &Path) -> u64 {
    let (window, rtt) = (path.recovery.send_gate.window(), &path.recovery.rtt);
    let round = credible_round(rtt);
    match round < rtt.smoothed() {
        true => (window as f64 * round.div_duration_f64(rtt.smoothed())) as u64,
        false => window,
    }
}

impl State {
    #[inline]
    fn buffer_memory(&self) -> usize {
        let Self { streams, datagrams, .. } = self;
        let records: usize = self.paths.open().map(|path| path.recovery.records()).sum();
        streams.recv_streams.memory()
            + streams.send_streams.memory()
            + datagrams.buffer_memory()
            + streams.halves().saturating_sub(FEW_HALVES) * HALF_SIZE
            + records.saturating_sub(FEW_RECORDS) * RECORD_SIZE
    }

    /// Counts the buffers towards the endpoint's limit, and keeps them within their share.
    #[inline]
    pub(super) fn account_buffers(&mut self, now: Instant) {
        self.limit_send_buffers();
        if self.streams.recv_streams.take_tuning() {
            self.tune_windows(now);
        }
        let recv_streams = &self.streams.recv_streams;
        let promised = if self.lifecycle.is_open() { recv_streams.promised() } else { 0 };
        self.promise.set(promised.try_into().unwrap_or(usize::MAX));
        if self
            .registration
            .registry
            .load
            .must_shed(recv_streams.memory() + self.datagrams.unread())
        {
            self.fail(ErrorCode::INTERNAL_ERROR.because("the server is out of memory"), now);
        }
    }

    pub(super) fn set_send_buffer(&mut self, bytes: u64) {
        // The PING has the connection polled, which wakes the writers that wait for room.
        self.ping |= bytes > self.config.send_buffer;
        Arc::make_mut(&mut self.config).send_buffer = bytes;
        self.paths.iter_mut().for_each(|path| path.recovery.set_send_buffer(bytes));
        if self.lifecycle.is_open() {
            self.limit_send_buffers();
        }
    }

    #[inline]
    fn limit_send_buffers(&mut self) {
        let sending = self.streams.send_streams.memory();
        let share =
            self.registration.account(Buffers { total: self.buffer_memory(), sending }) as u64;
        let (send_streams, load) =
            (&mut self.streams.send_streams, &self.registration.registry.load);
        // With nothing buffered, the limit for any path will do until the next burst.
        let (large_share, window) = match send_streams.memory() {
            0 => (0, 0),
            held => (
                load.large_send_allowance(held) as u64,
                self.paths.open().map(credible_window).fold(0, u64::saturating_add),
            ),
        };
        let ceiling = self.config.send_buffer;
        send_streams.limit_buffer(BufferLimits { ceiling, share, large_share, window });
    }

    #[inline(never)]
    fn tune_windows(&mut self, now: Instant) {
        let round = self.paths.open().map(|path| credible_round(&path.recovery.rtt)).max();
        let own = self.streams.recv_streams.memory().saturating_add(self.promise.bytes());
        let allowance = self.registration.registry.load.window_allowance(own) as u64;
        self.streams.tune_windows(round.unwrap_or(GRANULARITY), allowance, now);
    }

    /// Whether the application has freed buffers that would go on counting, since no sweep is due
    /// to have the connection polled.
    pub(super) fn is_overcounted(&self) -> bool {
        let is_swept = self.lifecycle.is_open() && self.streams.recv_streams.deadline().is_some();
        !is_swept && self.buffer_memory() < self.registration.buffer_memory()
    }
}
