//! The streams of one session.

use std::collections::VecDeque;

use eddy_core::{Connection as Quic, Dir, ReadError, StreamId};

use crate::Code;
use crate::session::wire;

/// The list of streams is not pruned while it is shorter than this.
const FEW_STREAMS: usize = 32;

#[derive(Debug, Default)]
pub(in crate::session) struct SessionStreams {
    /// The application uses them without the session, so some may have ended.
    all: Vec<StreamId>,
    /// How many were left when those that had ended were last pruned.
    pruned_to: usize,
    /// The peer's that the application has yet to accept, by [`Dir`].
    incoming: [VecDeque<StreamId>; 2],
    /// Whether the session's end has aborted a finished stream before its delivery.
    has_cut_delivery: bool,
}

/// Ends a stream that the application does not know of.
pub(super) fn reject(quic: &mut Quic, id: StreamId, code: Code) {
    quic.recv_stream(id).stop(wire(code));
    quic.send_stream(id).reset(wire(code));
}

/// Whether either end may still send on it.
fn is_active(quic: &mut Quic, id: StreamId) -> bool {
    quic.send_stream(id).stopped().is_ok()
        || quic.recv_stream(id).received_reset() == Err(ReadError::Blocked)
}

impl SessionStreams {
    pub(super) fn add(&mut self, quic: &mut Quic, id: StreamId) {
        if self.all.len() >= FEW_STREAMS.max(2 * self.pruned_to) {
            self.all.retain(|&id| is_active(quic, id));
            self.pruned_to = self.all.len();
        }
        self.all.push(id);
    }

    /// Queues one of the peer's for the application. Returns whether it is the only one of its kind.
    pub(super) fn offer(&mut self, id: StreamId) -> bool {
        let queue = &mut self.incoming[id.dir() as usize];
        queue.push_back(id);
        queue.len() == 1
    }

    pub(super) fn accept(&mut self, dir: Dir) -> Option<StreamId> {
        self.incoming[dir as usize].pop_front()
    }

    pub(super) fn is_delivering(&self, quic: &mut Quic) -> bool {
        self.has_cut_delivery || self.all.iter().any(|&id| quic.send_stream(id).is_delivering())
    }

    /// The session has ended (§6). A stream that has arrived whole can still be accepted and read.
    pub(in crate::session) fn abort(&mut self, quic: &mut Quic) {
        self.has_cut_delivery = self.is_delivering(quic);
        for id in std::mem::take(&mut self.all) {
            quic.abort_stream(id, wire(Code::WT_SESSION_GONE));
        }
        for queue in &mut self.incoming {
            queue.retain(|&id| {
                let is_whole = quic.recv_stream(id).received_reset() == Ok(None);
                if !is_whole {
                    reject(quic, id, Code::WT_SESSION_GONE);
                }
                is_whole
            });
        }
    }

    pub(in crate::session) fn release(self, quic: &mut Quic) {
        self.incoming.into_iter().flatten().for_each(|id| reject(quic, id, Code::WT_SESSION_GONE));
    }
}
