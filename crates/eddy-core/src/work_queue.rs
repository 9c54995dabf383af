//! Where other threads leave work for a shard, without taking the shard itself.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use crate::batch_queue::BatchQueue;
use crate::io::Batch;
use crate::types::ConnectionHandle;

#[derive(Default)]
pub(crate) struct WorkQueue(Mutex<Work>);

#[derive(Default)]
struct Work {
    /// The connections to which the application has given something to do.
    connections: Vec<ConnectionHandle>,
    /// Datagrams that other shards have received for this one.
    forwarded: BatchQueue,
    /// The shard's driver, while it waits.
    waker: Option<Waker>,
}

impl WorkQueue {
    fn lock(&self) -> MutexGuard<'_, Work> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the driver, if it must be woken.
    pub(crate) fn push(&self, connection: ConnectionHandle) -> Option<Waker> {
        let mut work = self.lock();
        work.connections.push(connection);
        work.waker.take()
    }

    /// Leaves a copy of `batch`. Returns how many datagrams had to be dropped.
    pub(crate) fn forward(&self, batch: &Batch<'_>) -> usize {
        let mut work = self.lock();
        let (dropped, waker) = (work.forwarded.push(batch), work.waker.take());
        drop(work);
        waker.into_iter().for_each(Waker::wake);
        dropped
    }

    /// Whether there is work. If not, `waker` is woken when there is.
    pub(crate) fn has_work(&self, waker: &Waker) -> bool {
        let mut work = self.lock();
        let has_work = !work.connections.is_empty() || !work.forwarded.is_empty();
        work.waker = (!has_work).then(|| waker.clone());
        has_work
    }

    /// Passes on the connections, and returns the forwarded datagrams.
    pub(crate) fn take(&self, each: impl FnMut(ConnectionHandle)) -> BatchQueue {
        let mut work = self.lock();
        work.waker = None;
        work.connections.drain(..).for_each(each);
        std::mem::take(&mut work.forwarded)
    }

    pub(crate) fn shrink_to_fit(&self) {
        self.lock().connections.shrink_to_fit();
    }
}
