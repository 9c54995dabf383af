//! Shares the memory that a connection may earn between its window and those of its streams.

use std::time::{Duration, Instant};

use super::RecvStreams;
use crate::config::{TransportConfig, Window};
use crate::packet::record::StreamControl;
use crate::stream::queues::PendingQueues;
use crate::stream::recv_half::RecvHalf;
use crate::stream::window::RecvWindow;
use crate::types::StreamId;

#[derive(Debug)]
pub(super) struct Growth {
    /// The range of a stream's window whose initial size the transport parameters state.
    announced: Window,
    stream: Window,
    connection: Window,
    /// The sum of [`RecvHalf::earned`].
    earned: u64,
    /// The streams to tune, each at most once.
    queued: Vec<StreamId>,
}

impl Growth {
    pub(super) fn new(config: &TransportConfig) -> Self {
        let (stream, connection) = (config.stream_window, config.connection_window);
        let (stream, connection) = (stream.clamped(), connection.clamped());
        Self { announced: stream, stream, connection, earned: 0, queued: Vec::new() }
    }

    pub(super) fn new_half(&self, early: bool) -> RecvHalf {
        let mut half = RecvHalf::new(self.announced, early);
        half.window.set_range(self.stream);
        half
    }

    pub(super) fn queue(&mut self, id: StreamId) {
        self.queued.push(id);
    }

    /// The stream will hold no more data.
    pub(super) fn forget(&mut self, half: &mut RecvHalf) {
        self.earned -= std::mem::take(&mut half.earned);
    }

    /// Up to how much memory held the streams get large blocks.
    pub(super) fn block_budget(&self, window: &RecvWindow) -> usize {
        let budget = (window.commitment() + 2 * self.connection.initial).min(self.connection.max);
        budget.try_into().unwrap_or(usize::MAX)
    }

    /// The part of the connection's window that grown streams cannot take, so that one whose
    /// reader has paused does not block the others.
    fn reserve(&self) -> u64 {
        self.connection.initial / 2
    }

    /// Resizes a stream's window, so that all grown ones together stay within `total`.
    fn resize(&mut self, half: &mut RecvHalf, wanted: u64, total: u64) {
        self.forget(half);
        let ceiling = self.stream.max.min(self.connection.max - self.connection.max / 4);
        half.window.resize(wanted.min(ceiling).min(total.saturating_sub(self.earned)));
        let commitment = half.window.commitment();
        half.earned = if commitment > self.stream.initial { commitment } else { 0 };
        self.earned += half.earned;
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.queued.shrink_to_fit();
    }
}

impl RecvStreams {
    /// Replaces the range of the connection's window.
    pub(in crate::stream) fn set_window(&mut self, window: Window, queues: &mut PendingQueues) {
        self.growth.connection = window.clamped();
        self.window.set_range(self.growth.connection);
        self.allocator.budget = self.growth.block_budget(&self.window);
        self.update_window(true, queues);
    }

    /// Replaces the range of every stream's window.
    pub(in crate::stream) fn set_stream_window(
        &mut self,
        window: Window,
        queues: &mut PendingQueues,
    ) {
        self.growth.stream = window.clamped();
        for id in self.halves.ids() {
            let Some(half) = self.halves.get_mut(id).filter(|half| half.expects_credit()) else {
                continue;
            };
            self.growth.forget(half);
            half.window.set_range(self.growth.stream);
            if half.window.take_update(true) {
                queues.push_frame(StreamControl::MaxStreamData(id));
            }
        }
    }

    /// Whether [`tune`](Self::tune) must be called now.
    #[inline]
    pub(crate) fn take_tuning(&mut self) -> bool {
        self.window.take_tuning() || !self.growth.queued.is_empty()
    }

    /// The credit beyond the initial window that the peer has not turned into memory yet.
    #[inline]
    pub(crate) fn promised(&self) -> u64 {
        let counted = self.growth.connection.initial.max(self.memory() as u64);
        self.window.outstanding().saturating_sub(counted)
    }

    /// Resizes the windows that are due. The connection's may exceed its initial size by
    /// `allowance`.
    pub(in crate::stream) fn tune(
        &mut self,
        round: Duration,
        allowance: u64,
        now: Instant,
        queues: &mut PendingQueues,
    ) {
        let Window { initial, max } = self.growth.connection;
        let (ceiling, reserve) = (initial.saturating_add(allowance), self.growth.reserve());
        while let Some(id) = self.growth.queued.pop() {
            let Some(half) = self.halves.get_mut(id).filter(|half| half.expects_credit()) else {
                continue;
            };
            let wanted = half.window.measure(round, now);
            self.growth.resize(half, wanted, ceiling - reserve);
            if half.window.take_update(false) {
                queues.push_frame(StreamControl::MaxStreamData(id));
            }
        }
        if initial < max {
            // Its own measurement serves streams that are too short or too many to grow.
            let measured = self.window.measure(round, now);
            let wanted = measured.max(self.growth.stream.initial + reserve).min(ceiling);
            self.window.resize(wanted.max(self.growth.earned + reserve).min(max));
            self.allocator.budget = self.growth.block_budget(&self.window);
            self.update_window(false, queues);
        }
    }
}
