//! The memory and the file descriptors that a server holds for its clients.
//!
//! A server has one [`Budget`], whose memory it shares with QUIC. Each connection has an
//! [`Account`], and whatever is held for it has a [`Reservation`] there until it is dropped.
//! As memory runs short, these happen in turn:
//!
//! | When | What |
//! |---|---|
//! | requests and content take a quarter | content is read in smaller pieces |
//! | they take five eighths | a connection with many requests gets 503 for further ones |
//! | all buffers take seven eighths | a new request waits up to 10 s, and then gets 503 |
//! | a client waits | connections that make no progress are closed |

mod account;
mod descriptors;
mod queue;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use eddy_quic::{MemoryBudget, MemoryUsage, TransportConfig};

pub(crate) use account::{Account, InFlight, Reservation, Resource};
pub(crate) use descriptors::{Descriptors, is_shortage};
use queue::Queue;

/// The sizes in which content is read.
pub(crate) const MIN_PIECE: usize = 8 << 10;
pub(crate) const MAX_PIECE: usize = 256 << 10;
/// A piece is at most this fraction of the memory that is free for pieces.
const PIECES_IN_FREE: usize = 16;

#[derive(Debug)]
pub(crate) struct Budget {
    pub(crate) memory: MemoryBudget,
    pub(crate) descriptors: Descriptors,
    /// How much of a request's body a client may send before any of it is read.
    pub(crate) first_window: usize,
    memory_queue: Queue,
    descriptor_queue: Queue,
    /// Whether a client has been kept out for lack of room since the last `take_demand`.
    is_wanted: AtomicBool,
}

/// `sixteenths` of `limit`.
pub(crate) fn part(limit: usize, sixteenths: usize) -> usize {
    limit / 16 * sixteenths
}

/// The buffers that do not shrink by themselves when memory is short, as QUIC's send buffers do.
fn inelastic(usage: MemoryUsage) -> usize {
    usage.buffers.saturating_sub(usage.sending)
}

impl Budget {
    pub(crate) fn new(memory: MemoryBudget) -> Self {
        let first_window = TransportConfig::default().stream_window.initial as usize;
        let (memory_queue, descriptor_queue, is_wanted) = Default::default();
        Self {
            memory,
            descriptors: Descriptors::new(),
            first_window,
            memory_queue,
            descriptor_queue,
            is_wanted,
        }
    }

    /// How much content a response may read ahead of its client now.
    pub(crate) fn piece_size(&self) -> usize {
        let usage = self.memory.usage();
        let free = part(usage.buffer_limit(), 4).saturating_sub(inelastic(usage));
        1 << (free / PIECES_IN_FREE).clamp(MIN_PIECE, MAX_PIECE).ilog2()
    }

    /// The memory that is left for connections with many requests.
    fn spare(&self) -> usize {
        let usage = self.memory.usage();
        part(usage.buffer_limit(), 10).saturating_sub(inelastic(usage))
    }

    /// Whether there is no memory for another request.
    pub(crate) fn is_full(&self) -> bool {
        let usage = self.memory.usage();
        usage.buffers >= part(usage.buffer_limit(), 14)
    }

    /// Whether requests that were admitted have grown to an eighth beyond the limit, apart from
    /// the `own` bytes of the connection that asks. Nothing may wait then.
    pub(crate) fn is_overrun(&self, own: usize) -> bool {
        let usage = self.memory.usage();
        (usage.connections + usage.buffers).saturating_sub(own) >= part(usage.limit, 18)
    }

    /// Whether connections take less than so many `sixteenths` of the memory and of the
    /// descriptors. Requests that wait come before a new connection.
    pub(crate) fn has_room_for_connection(&self, sixteenths: usize) -> bool {
        let (memory, descriptors) = (self.memory.usage(), &self.descriptors);
        !self.is_full()
            && !self.has_waiting()
            && memory.connections < part(memory.limit, sixteenths)
            && descriptors.used() < part(descriptors.limit(), sixteenths)
    }

    fn has_waiting(&self) -> bool {
        !self.memory_queue.is_empty() || !self.descriptor_queue.is_empty()
    }

    /// Says that a client is kept out for lack of room.
    pub(crate) fn note_demand(&self) {
        self.is_wanted.store(true, Relaxed);
    }

    /// Whether anybody has wanted room since the last call, or the memory is about to run out.
    pub(crate) fn take_demand(&self) -> bool {
        let usage = self.memory.usage();
        self.is_wanted.swap(false, Relaxed)
            || self.has_waiting()
            || usage.buffers >= part(usage.buffer_limit(), 15)
            || usage.connections >= part(usage.limit, 15)
    }
}
