//! Datagrams that are copied out of the receive buffer, to wait for another shard or for their turn.

use std::collections::VecDeque;

use crate::io::Batch;
use crate::types::{Ecn, Route};

/// The memory that one queue may hold. Beyond it datagrams are dropped, as a full socket would.
const MAX_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct OwnedBatch {
    route: Route,
    ecn: Option<Ecn>,
    segment_size: usize,
    data: Vec<u8>,
}

impl OwnedBatch {
    pub(crate) fn batch(&mut self) -> Batch<'_> {
        Batch::new(self.route, self.ecn, &mut self.data, self.segment_size)
    }
}

#[derive(Debug, Default)]
pub(crate) struct BatchQueue {
    queue: VecDeque<OwnedBatch>,
    bytes: usize,
}

impl BatchQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Returns how many datagrams had to be dropped: all or none.
    pub(crate) fn push(&mut self, batch: &Batch<'_>) -> usize {
        self.push_within(batch, MAX_BYTES)
    }

    pub(crate) fn push_within(&mut self, batch: &Batch<'_>, limit: usize) -> usize {
        let Batch { route, ecn, segment_size, ref data, .. } = *batch;
        let bytes = self.bytes + size_of::<OwnedBatch>() + data.len();
        if bytes > limit {
            return data.len().div_ceil(segment_size.max(1));
        }
        self.bytes = bytes;
        self.queue.push_back(OwnedBatch { route, ecn, segment_size, data: data.to_vec() });
        0
    }

    pub(crate) fn next_route(&self) -> Option<Route> {
        self.queue.front().map(|owned| owned.route)
    }

    pub(crate) fn pop(&mut self) -> Option<OwnedBatch> {
        let owned = self.queue.pop_front()?;
        self.bytes -= size_of::<OwnedBatch>() + owned.data.len();
        Some(owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_and_has_room_again_when_it_is_read() {
        let address = ([192, 0, 2, 1], 1).into();
        let (mut data, mut batch_queue) = ([0; 2500], BatchQueue::default());
        let batch = Batch::new(Route { local: address, remote: address }, None, &mut data, 1000);
        let taken = (0..).take_while(|_| batch_queue.push(&batch) == 0).count();
        assert!((1500..MAX_BYTES / 2500).contains(&taken));
        assert_eq!(batch_queue.push(&batch), 3);
        assert_eq!(batch_queue.pop().unwrap().batch().data.len(), 2500);
        assert_eq!(batch_queue.push(&batch), 0);
    }
}
