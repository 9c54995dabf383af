//! What the application reads of a connection's streams, and what it leaves unread.

use std::collections::HashMap;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use h2::{FlowControl, StreamId};

use super::sizes::Sample;
use crate::sync::lock;

/// Smaller transfers never wake the tuner.
const FIRST_SAMPLE: u64 = 64 << 10;

/// Shared by a connection's bodies and its tuner.
#[derive(Debug, Default)]
pub(crate) struct Readers(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// Each with the bytes read in this round. h2's limit on streams, or the application, bounds it.
    streams: HashMap<StreamId, (FlowControl, u64)>,
    total_read: u64,
    /// The most that has been read of one stream in this round, which may have ended since.
    busiest: u64,
    next_sample: u64,
    tuner: Option<Waker>,
}

impl State {
    fn is_sample_due(&self) -> bool {
        self.total_read >= self.next_sample.max(FIRST_SAMPLE)
    }
}

impl Readers {
    pub(super) fn add(&self, flow: FlowControl) {
        lock(&self.0).streams.insert(flow.stream_id(), (flow, 0));
    }

    pub(super) fn remove(&self, id: StreamId) {
        lock(&self.0).streams.remove(&id);
    }

    pub(super) fn on_read(&self, id: StreamId, bytes: u64) {
        let state = &mut *lock(&self.0);
        state.total_read += bytes;
        if let Some((_, read)) = state.streams.get_mut(&id) {
            *read += bytes;
            state.busiest = state.busiest.max(*read);
        }
        if state.is_sample_due() {
            state.tuner.take().into_iter().for_each(Waker::wake);
        }
    }

    /// What has arrived of all bodies, and has not been read.
    pub(crate) fn unread(&self) -> usize {
        lock(&self.0).streams.values().map(|(flow, _)| flow.used_capacity()).sum()
    }

    /// Ready once enough has been read for another [`sample`](Self::sample).
    pub(super) fn poll_due(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = lock(&self.0);
        if !state.tuner.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            state.tuner = Some(cx.waker().clone());
        }
        if state.is_sample_due() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// The next is due when `step` more bytes have been read.
    pub(super) fn sample(&self, step: u64, ends_round: bool) -> Sample {
        let state = &mut *lock(&self.0);
        state.next_sample = state.total_read + step;
        let mut sample =
            Sample { total_read: state.total_read, busiest: state.busiest, ..Sample::default() };
        for (flow, read) in state.streams.values_mut() {
            let unread = flow.used_capacity() as u64;
            sample.unread += unread;
            sample.busiest_unread += if *read == sample.busiest { unread } else { 0 };
            *read = if ends_round { 0 } else { *read };
        }
        state.busiest = if ends_round { 0 } else { state.busiest };
        sample
    }
}
